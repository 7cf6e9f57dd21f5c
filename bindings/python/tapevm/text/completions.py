"""/v1/completions and /v1/chat/completions."""

import asyncio
import json
import time
import uuid
from collections.abc import AsyncIterator
from typing import Any, NamedTuple

from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse

from .._scheduler import Event
from .batcher import Batcher
from .protocol import ApiError, ChatRequest, CompletionRequest, check_length, texts_of
from .reply_text import ReplyText
from .tokenizer import Tokenizer

Json = dict[str, Any]
# OpenAI's stand-in for minus infinity, and its default length of a completion.
_LEAST_LOGPROB = -9999.0
_COMPLETION_TOKENS = 16


class _Piece(NamedTuple):
    event: Event
    text: str
    offset: int
    finish: str | None


def _server_sent(data: Json) -> str:
    return f"data: {json.dumps(data, separators=(',', ':'))}\n\n"


class _Reply:
    """Puts a request's pieces in OpenAI's forms."""

    def __init__(
        self, asked: ChatRequest | CompletionRequest, tokenizer: Tokenizer, prompt: list[int]
    ) -> None:
        self._asked, self._tokenizer, self._prompt_tokens = asked, tokenizer, len(prompt)
        self._is_chat = isinstance(asked, ChatRequest)
        self._id = f"{'chatcmpl' if self._is_chat else 'cmpl'}-{uuid.uuid4().hex}"
        self._created = int(time.time())

    def _envelope(self, choices: list[Json]) -> Json:
        chat = "chat.completion.chunk" if self._asked.stream else "chat.completion"
        return {
            "id": self._id,
            "object": chat if self._is_chat else "text_completion",
            "created": self._created,
            "model": self._asked.model,
            "choices": choices,
        }

    def _usage(self, count: int, last: _Piece) -> Json:
        return {
            "prompt_tokens": self._prompt_tokens,
            "completion_tokens": count,
            "total_tokens": self._prompt_tokens + count,
            "prompt_tokens_details": {"cached_tokens": last.event.reused_tokens},
        }

    def _described(self, token: int, logprob: float) -> Json:
        text = self._tokenizer.decode([token], continues=True, specials=True)
        data = None if "\ufffd" in text else list(text.encode())
        return {"token": text, "logprob": max(logprob, _LEAST_LOGPROB), "bytes": data}

    def _logprobs(self, pieces: list[_Piece]) -> Json | None:
        if self._asked.logprobs is None or self._asked.logprobs is False:
            return None
        pieces = [piece for piece in pieces if piece.finish != "cancelled"]
        chosen = [self._described(piece.event.token, piece.event.logprob) for piece in pieces]
        tops = [[self._described(*each) for each in piece.event.top] for piece in pieces]
        if self._is_chat:
            return {"content": [own | {"top_logprobs": top} for own, top in zip(chosen, tops, strict=True)]}
        return {
            "tokens": [each["token"] for each in chosen],
            "token_logprobs": [each["logprob"] for each in chosen],
            # Of tokens with one text, the likeliest is given.
            "top_logprobs": [{each["token"]: each["logprob"] for each in reversed(top)} for top in tops],
            "text_offset": [piece.offset for piece in pieces],
        }

    def _choice(self, pieces: list[_Piece], is_first: bool = True) -> Json:
        text = "".join(piece.text for piece in pieces)
        message = ({"role": "assistant"} if is_first else {}) | {"content": text}
        said: Json = (
            {"delta" if self._asked.stream else "message": message} if self._is_chat else {"text": text}
        )
        return {"index": 0, **said, "logprobs": self._logprobs(pieces), "finish_reason": pieces[-1].finish}

    def whole(self, pieces: list[_Piece]) -> Response:
        usage = self._usage(len(pieces), pieces[-1])
        return JSONResponse(self._envelope([self._choice(pieces)]) | {"usage": usage})

    async def chunks(self, pieces: AsyncIterator[_Piece]) -> AsyncIterator[str]:
        count = 0
        try:
            async for piece in pieces:
                count += 1
                yield _server_sent(self._envelope([self._choice([piece], count == 1)]))
                if piece.finish and self._asked.stream_options.include_usage:
                    yield _server_sent(self._envelope([]) | {"usage": self._usage(count, piece)})
        except ApiError as error:
            yield _server_sent(error.body)
        yield "data: [DONE]\n\n"


class Completions:
    def __init__(self, batcher: Batcher, tokenizer: Tokenizer) -> None:
        self._batcher, self._tokenizer = batcher, tokenizer
        self._context = batcher.scheduler.info().context

    def _prompt_of(self, asked: ChatRequest | CompletionRequest) -> list[int]:
        if isinstance(asked, CompletionRequest):
            prompt, *others = texts_of(asked.prompt)
            if others:
                raise ApiError(400, "several prompts are not supported; send each by itself", None, "prompt")
            if not isinstance(prompt, str):
                return prompt
            check_length(len(prompt), self._context)
            return self._tokenizer.encode(prompt)
        messages = [message.plain() for message in asked.messages]
        check_length(sum(len(each["role"]) + len(each["content"]) for each in messages), self._context)
        try:
            return self._tokenizer.encode_chat(messages)
        except ValueError as error:
            raise ApiError(400, str(error), None, "messages") from error

    def _settings_of(self, asked: ChatRequest | CompletionRequest, prompt: list[int]) -> dict[str, Any]:
        room = self._context - len(prompt)
        if (asked.max_tokens or 1) > room:
            raise ApiError(
                400,
                f"the prompt's {len(prompt)} tokens and {asked.max_tokens or 1} more do not fit in the "
                f"context of {self._context}",
                "context_length_exceeded",
            )
        is_chat = isinstance(asked, ChatRequest)
        ends = self._tokenizer.stop_tokens if is_chat and not asked.ignore_eos else []
        return asked.settings() | {
            "max_tokens": asked.max_tokens or (room if is_chat else min(room, _COMPLETION_TOKENS)),
            "stop_tokens": asked.stop_token_ids + ends,
            "top_logprobs": asked.top_logprobs if isinstance(asked, ChatRequest) else asked.logprobs or 0,
        }

    async def _pieces(
        self, number: int, events: AsyncIterator[Event], text: ReplyText
    ) -> AsyncIterator[_Piece]:
        offset = 0
        async for event in events:
            new = text.add(event)
            if text.finish and not event.finish:
                self._batcher.scheduler.cancel(number)
            yield _Piece(event, new, offset, text.finish)
            offset += len(new)
            if text.finish:
                return

    async def respond(self, request: Request, asked: ChatRequest | CompletionRequest) -> Response:
        prompt = await asyncio.to_thread(self._prompt_of, asked)

        async def gone() -> None:
            """A server also says this once the response has ended, however it did."""
            while (await request.receive())["type"] != "http.disconnect":
                pass

        number, events = self._batcher.submit(prompt, self._settings_of(asked, prompt), gone)
        text = ReplyText(self._tokenizer, asked.stops(), continues=isinstance(asked, CompletionRequest))
        pieces, reply = self._pieces(number, events, text), _Reply(asked, self._tokenizer, prompt)
        if asked.stream:
            return StreamingResponse(
                reply.chunks(pieces), 200, {"Cache-Control": "no-cache"}, "text/event-stream"
            )
        return await asyncio.to_thread(reply.whole, [piece async for piece in pieces])
