"""The HTTP server: its routes, its socket and its end."""

import asyncio
import signal
import socket
import sys
import time
from collections.abc import Awaitable, Callable
from typing import Any

import prometheus_client
import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from .._scheduler import Scheduler
from . import protocol
from .batcher import Batcher
from .completions import Completions
from .embeddings import Embeddings
from .guard import Guard, error_response, is_loopback
from .metrics import Metrics
from .protocol import ApiError
from .tokenizer import Tokenizer

MOST_BODY_BYTES = 2 << 20
_BODY_SECONDS = 30


def listen(host: str, port: int, key: str) -> socket.socket:
    family, _, _, _, address = socket.getaddrinfo(host or None, port, type=socket.SOCK_STREAM)[0]
    if not key and not is_loopback(str(address[0])):
        raise ValueError(f"{host} is not a loopback address, so it needs --api-key or TAPE_API_KEY")
    listener = socket.create_server(address, family=family)
    # Connections inherit this. Without it, a token would wait for the last one's acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


async def _body_of(request: Request) -> bytes:
    body = bytearray()
    too_large = ApiError(413, f"the body is larger than {MOST_BODY_BYTES} bytes", "request_too_large")
    if int(request.headers.get("content-length", 0)) > MOST_BODY_BYTES:
        raise too_large
    async for chunk in request.stream():
        body += chunk
        if len(body) > MOST_BODY_BYTES:
            raise too_large
    return bytes(body)


async def _on_error(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        error = ApiError(error.status_code, f"{request.method} {request.url.path[:200]}: {error.detail}")
    elif isinstance(error, ClientDisconnect):
        error = ApiError(400, "the client has left")
    elif isinstance(error, asyncio.TimeoutError):
        error = ApiError(408, f"the body took more than {_BODY_SECONDS} seconds to arrive")
    return error_response(error if isinstance(error, ApiError) else ApiError(500, "an internal error"))


class Server:
    def __init__(self, name: str, model: Scheduler | Embeddings, tokenizer: Tokenizer) -> None:
        self._name = name
        self._card: dict[str, Any] = {"id": name, "object": "model", "created": int(time.time())}
        self._metrics = Metrics(model if isinstance(model, Scheduler) else None)
        self._batcher = Batcher(model, self._metrics) if isinstance(model, Scheduler) else None
        self._running = model.info().max_running if isinstance(model, Scheduler) else 1
        context = model.info().context if isinstance(model, Scheduler) else model.context
        self._card |= {"owned_by": "tape", "max_model_len": context}
        complete = Completions(self._batcher, tokenizer).respond if self._batcher else None
        embed = model.respond if isinstance(model, Embeddings) else None
        self._routes = [
            Route("/health", self._health),
            Route("/metrics", self._report),
            Route("/v1/models", self._models),
            Route("/v1/models/{name:path}", self._model),
            self._post("/v1/completions", protocol.CompletionRequest, complete),
            self._post("/v1/chat/completions", protocol.ChatRequest, complete),
            self._post("/v1/embeddings", protocol.EmbeddingRequest, embed),
        ]

    def _check_name(self, name: str) -> None:
        if name != self._name:
            raise ApiError(
                404, f"the model here is {self._name}, not {name[:200]}", "model_not_found", "model"
            )

    def _post(
        self,
        path: str,
        kind: type[protocol.ModelRequest],
        respond: Callable[[Request, Any], Awaitable[Response]] | None,
    ) -> Route:
        async def endpoint(request: Request) -> Response:
            asked = protocol.parse(kind, await asyncio.wait_for(_body_of(request), _BODY_SECONDS))
            self._check_name(asked.model)
            if respond is None:
                what = "a language model" if self._batcher else "an encoder"
                raise ApiError(400, f"{self._name} is {what}, and cannot answer {path}", None, "model")
            return await respond(request, asked)

        return Route(path, endpoint, methods=["POST"])

    async def _health(self, request: Request) -> Response:
        if self._batcher and self._batcher.failure:
            raise ApiError(503, "the last step failed")
        return JSONResponse({"status": "ok"})

    async def _report(self, request: Request) -> Response:
        text = prometheus_client.generate_latest(self._metrics.registry)
        return Response(text, media_type=prometheus_client.CONTENT_TYPE_LATEST)

    async def _models(self, request: Request) -> Response:
        return JSONResponse({"object": "list", "data": [self._card]})

    async def _model(self, request: Request) -> Response:
        self._check_name(request.path_params["name"])
        return JSONResponse(self._card)

    def run(self, listener: socket.socket, key: str, queue: int) -> None:
        """On SIGTERM or SIGINT it takes no more requests, and returns once it has answered the others."""
        errors = [ApiError, HTTPException, ClientDisconnect, asyncio.TimeoutError, Exception]
        app = Starlette(routes=self._routes, exception_handlers=dict.fromkeys(errors, _on_error))
        guarded = Guard(app, key, self._running + queue, self._metrics)
        server = uvicorn.Server(uvicorn.Config(guarded, lifespan="off", ws="none", log_level="warning"))
        # When it has stopped, uvicorn raises the signal again for the handler that it found.
        for number in signal.SIGTERM, signal.SIGINT:
            signal.signal(number, server.handle_exit)
        host, port = listener.getsockname()[:2]
        address = f"[{host}]" if listener.family == socket.AF_INET6 else host
        print(f"Serving {self._name} at http://{address}:{port}/v1", file=sys.stderr, flush=True)
        server.run([listener])
