"""Steps a scheduler for an event loop. Only the step itself runs on another thread."""

import asyncio
import logging
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

from .._native import Error
from .._scheduler import Event, Scheduler
from .metrics import Metrics
from .protocol import ApiError


@dataclass
class _Listener:
    watcher: asyncio.Task[None]
    events: asyncio.Queue[Event | ApiError] = field(default_factory=asyncio.Queue)
    last_time: float = field(default_factory=time.monotonic)
    has_token: bool = False


async def _events_of(listener: _Listener) -> AsyncIterator[Event]:
    while True:
        event = await listener.events.get()
        if isinstance(event, ApiError):
            raise event
        if math.isnan(event.logprob):
            raise ApiError(500, "the model's logits are not finite; a wider --precision may mend that")
        yield event
        if event.finish:
            return


class Batcher:
    def __init__(self, scheduler: Scheduler, metrics: Metrics) -> None:
        self.scheduler, self._metrics = scheduler, metrics
        # A request stays here until its last event, even if nobody listens any more.
        self._listeners: dict[int, _Listener] = {}
        self._thread = ThreadPoolExecutor(1)
        self._stepping: asyncio.Task[None] | None = None
        self.failure: str | None = None

    def submit(
        self, prompt: list[int], settings: dict[str, Any], gone: Callable[[], Awaitable[None]]
    ) -> tuple[int, AsyncIterator[Event]]:
        """Gives the request's number and its events. It is cancelled once `gone()` returns."""
        try:
            request = self.scheduler.submit(prompt, **settings)
        except Error as error:
            raise ApiError(400, str(error)) from error

        async def watch() -> None:
            await gone()
            self.scheduler.cancel(request)

        listener = self._listeners[request] = _Listener(asyncio.create_task(watch()))
        if self._stepping is None or self._stepping.done():
            self._stepping = asyncio.create_task(self._run())
        return request, _events_of(listener)

    async def _run(self) -> None:
        while self._listeners:
            try:
                events = await asyncio.get_running_loop().run_in_executor(self._thread, self.scheduler.step)
            except Error as error:
                logging.getLogger("tapevm").error("a step failed: %s", error)
                self.failure, events = str(error), []
                for request, listener in self._listeners.items():
                    listener.events.put_nowait(ApiError(500, f"a step failed: {error}"))
                    self.scheduler.cancel(request)
            for event in events:
                self._deliver(event)

    def _deliver(self, event: Event) -> None:
        listener = self._listeners[event.request]
        listener.events.put_nowait(event)
        if event.finish != "cancelled":
            now = time.monotonic()
            times = self._metrics.between_tokens if listener.has_token else self._metrics.first_token
            times.observe(now - listener.last_time)
            listener.last_time, listener.has_token, self.failure = now, True, None
        if event.finish:
            self._listeners.pop(event.request).watcher.cancel()
