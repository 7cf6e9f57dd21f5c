"""/v1/embeddings."""

import asyncio
import base64
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response

from .._engine import Engine
from .._native import Error
from .._tape import Tape
from .protocol import ApiError, EmbeddingRequest, check_length, texts_of
from .tokenizer import Tokenizer

# Lengths are rounded up to this, so that few plans are needed.
_GRAIN = 16


class Embeddings:
    """Each text runs alone, so its vector does not depend on the others."""

    def __init__(
        self, engine: Engine, tape: Tape, tokenizer: Tokenizer, context: int, vocabulary: int
    ) -> None:
        engine.load(tape)
        self._engine, self._tape, self._tokenizer = engine, tape, tokenizer
        self.context, self._vocabulary = context, vocabulary
        self._thread = ThreadPoolExecutor(1)

    def _tokens_of(self, text: str | list[int]) -> list[int]:
        check_length(len(text) if isinstance(text, str) else 0, self.context)
        tokens = self._tokenizer.encode(text) if isinstance(text, str) else text
        if not text or not tokens:
            raise ApiError(400, "an input is empty", None, "input")
        if len(tokens) > self.context:
            message = f"an input has {len(tokens)} tokens, and the model takes {self.context}"
            raise ApiError(400, message, "context_length_exceeded", "input")
        if max(tokens) >= self._vocabulary:
            raise ApiError(400, f"the token {max(tokens)} is not below {self._vocabulary}", None, "input")
        return tokens

    def _embed(self, tokens: list[int]) -> NDArray[np.float32]:
        ids, mask, types = np.zeros((3, 1, min(-(-len(tokens) // _GRAIN) * _GRAIN, self.context)), np.int64)
        ids[0, : len(tokens)], mask[0, : len(tokens)] = tokens, 1
        try:
            got = self._engine.run(
                self._tape, "encode", input_ids=ids, attention_mask=mask, token_type_ids=types
            )
        except Error as error:
            raise ApiError(500, f"the run failed: {error}") from error
        return np.array(got["embedding"].numpy()[0], "<f4")

    async def respond(self, request: Request, asked: EmbeddingRequest) -> Response:
        inputs = await asyncio.to_thread(list, map(self._tokens_of, texts_of(asked.input)))
        data = []
        for index, tokens in enumerate(inputs):
            if await request.is_disconnected():
                raise ClientDisconnect
            vector = await asyncio.get_running_loop().run_in_executor(self._thread, self._embed, tokens)
            is_packed = asked.encoding_format == "base64"
            embedding = base64.b64encode(vector.tobytes()).decode() if is_packed else vector.tolist()
            data.append({"object": "embedding", "index": index, "embedding": embedding})
        usage = dict.fromkeys(["prompt_tokens", "total_tokens"], sum(map(len, inputs)))
        return JSONResponse({"object": "list", "data": data, "model": asked.model, "usage": usage})
