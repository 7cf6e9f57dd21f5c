"""What every HTTP request must pass before it is read."""

import ipaddress
import re
import secrets

from starlette.datastructures import Headers
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .metrics import Metrics
from .protocol import ApiError


def error_response(error: ApiError) -> Response:
    headers = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}
    return JSONResponse(error.body, error.status, headers.get(error.status))


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class Guard:
    """A POST holds one of `places` from its first byte to its last, which bounds the server's memory."""

    def __init__(self, app: ASGIApp, key: str, places: int, metrics: Metrics) -> None:
        self._app, self._key, self._metrics = app, key.encode(), metrics
        self._places, self._taken = places, 0

    def _refusal(self, scope: Scope) -> ApiError | None:
        headers = Headers(scope=scope)
        scheme, _, key = headers.get("authorization", "").partition(" ")
        has_key = scheme.lower() == "bearer" and secrets.compare_digest(key.encode("latin-1"), self._key)
        if self._key and not has_key and scope["path"] != "/health":
            return ApiError(401, "the API key is missing or wrong", "invalid_api_key")
        # A web page can reach loopback under a name of its own, or by posting a form.
        if not self._key and not is_loopback(re.sub(r":\d*$", "", headers.get("host", "")).strip("[]")):
            return ApiError(403, "without an API key, the Host must be localhost or a loopback address")
        if scope["method"] != "POST":
            return None
        if headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
            return ApiError(415, "the Content-Type must be application/json")
        if self._taken >= self._places:
            return ApiError(429, f"the server has its limit of {self._places} requests", "queue_full")
        return None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(scope)
        app = error_response(refusal) if refusal else self._app
        if scope["method"] != "POST":
            await app(scope, receive, send)
            return

        async def counting(message: Message) -> None:
            if message["type"] == "http.response.start":
                self._metrics.responses.labels(message["status"]).inc()
            await send(message)

        self._taken += 1
        try:
            await app(scope, receive, counting)
        finally:
            self._taken -= 1
