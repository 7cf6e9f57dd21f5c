"""Many requests to one language model at once, with tokens in and out."""

import sys
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from . import _native

_FINISHES = [None, "stop", "length", "cancelled"]


class Event(NamedTuple):
    """One token of a request. `finish` is "stop", "length" or "cancelled" in its last event.

    A cancelled request's last event has the token -1. `top` has the likeliest tokens and their log
    probabilities.
    """

    request: int
    token: int
    logprob: float
    finish: str | None
    reused_tokens: int
    top: list[tuple[int, float]]


class SchedulerInfo(NamedTuple):
    """As in `tape_scheduler_info`."""

    context: int
    vocabulary: int
    max_top_logprobs: int
    step_tokens: int
    max_running: int
    page_size: int
    pages: int
    used_pages: int
    cached_pages: int
    waiting: int
    running: int
    steps: int
    computed_tokens: int
    reused_tokens: int
    generated_tokens: int
    preemptions: int


class Scheduler:
    """`Engine.scheduler` makes one. Other threads may submit and cancel while one is in `step`."""

    def __init__(self, native: _native.Scheduler, engine: object) -> None:
        self._native, self._engine = native, engine

    def submit(
        self,
        prompt: Iterable[int],
        *,
        max_tokens: int = 0,
        seed: int = 0,
        temperature: float = 0.0,
        top_k: int = 0,
        top_p: float = 1.0,
        min_p: float = 0.0,
        repetition_penalty: float = 1.0,
        presence_penalty: float = 0.0,
        frequency_penalty: float = 0.0,
        logit_bias: Mapping[int, float] | None = None,
        stop_tokens: Iterable[int] = (),
        ignore_eos: bool = False,
        top_logprobs: int = 0,
    ) -> int:
        """Queues a request, and gives its number. With a `max_tokens` of 0 it may fill the context."""
        # In C, a 0 for either of these means that it is off.
        top_p, repetition_penalty = top_p or sys.float_info.min, repetition_penalty or sys.float_info.min
        return self._native.submit(
            list(prompt),
            max_tokens,
            seed % 2**64,
            temperature,
            top_k,
            top_p,
            min_p,
            repetition_penalty,
            presence_penalty,
            frequency_penalty,
            dict(logit_bias or {}),
            list(stop_tokens),
            ignore_eos,
            top_logprobs,
        )

    def cancel(self, request: int) -> None:
        """The next step ends the request, unless it has ended."""
        self._native.cancel(request)

    def step(self) -> list[Event]:
        """Runs one step, and gives at most one event for each request."""
        return [
            Event(request, token, logprob, _FINISHES[finish], reused, top)
            for request, token, logprob, finish, reused, top in self._native.step()
        ]

    def info(self) -> SchedulerInfo:
        return SchedulerInfo(*self._native.info())

    @property
    def busy(self) -> bool:
        """Whether any request has not ended."""
        info = self.info()
        return info.waiting + info.running > 0

    def close(self) -> None:
        self._native.destroy()

    def __enter__(self) -> "Scheduler":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
