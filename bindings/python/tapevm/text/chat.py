"""A conversation in the terminal."""

import itertools
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from .._native import Error
from .._scheduler import Scheduler
from .reply_text import ReplyText
from .tokenizer import Tokenizer


def _lines() -> Iterator[str]:
    if not sys.stdin.isatty():
        yield from (line.removeprefix("\ufeff").rstrip("\r\n") for line in sys.stdin)
        return
    import readline  # noqa: F401 (importing it gives input() its line editing)

    print("Ctrl-C stops a reply, and Ctrl-D ends the conversation.", file=sys.stderr)
    try:
        yield from map(input, itertools.repeat("> "))
    except EOFError:
        print()


def _reply(scheduler: Scheduler, request: int, text: ReplyText) -> str:
    pieces = []
    try:
        while not text.finish:
            for event in scheduler.step():
                if event.request == request:
                    pieces.append(text.add(event))
                    print(pieces[-1], end="", flush=True)
    except KeyboardInterrupt:
        scheduler.cancel(request)
        if not sys.stdin.isatty():
            raise
    print(flush=True)
    return "".join(pieces)


def chat(scheduler: Scheduler, tokenizer: Tokenizer, system: str | None, settings: Mapping[str, Any]) -> None:
    """Each line of the input is a turn."""
    messages = [] if system is None else [{"role": "system", "content": system}]
    for line in filter(str.strip, _lines()):
        asked = [*messages, {"role": "user", "content": line}]
        try:
            line.encode()
            prompt = tokenizer.encode_chat(asked)
            limit = min(settings["max_tokens"], max(scheduler.info().context - len(prompt), 0))
            # Turns that shared a seed would share their noise.
            turn = {"max_tokens": limit, "seed": settings["seed"] + len(messages)}
            request = scheduler.submit(prompt, stop_tokens=tokenizer.stop_tokens, **{**settings, **turn})
        except (Error, ValueError) as error:
            if not sys.stdin.isatty():
                raise
            print(f"error: {error}", file=sys.stderr)
            continue
        reply = _reply(scheduler, request, ReplyText(tokenizer))
        messages = [*asked, {"role": "assistant", "content": reply}]
