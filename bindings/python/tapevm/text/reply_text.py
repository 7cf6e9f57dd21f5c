"""A reply's text, as its tokens come."""

from collections.abc import Sequence

from .._scheduler import Event
from .tokenizer import Tokenizer


class ReplyText:
    """Holds back the bytes of an unfinished character, and what may be the start of a stop string."""

    def __init__(self, tokenizer: Tokenizer, stops: Sequence[str] = (), *, continues: bool = False) -> None:
        self._tokenizer, self._stops, self._continues = tokenizer, stops, continues
        self._tokens: list[int] = []
        self._held = ""
        self.finish: str | None = None

    def add(self, event: Event) -> str:
        """The text that is now certain. A stop token or a stop string is no part of it."""
        self.finish = event.finish
        if event.finish in (None, "length"):
            self._tokens.append(event.token)
        new = self._tokenizer.decode(self._tokens, continues=self._continues)
        text = self._held + (new if self.finish else new.rstrip("\ufffd"))
        # The stop string that ends first wins, however the text was cut into tokens.
        if found := [(at + len(stop), at) for stop in self._stops if (at := text.find(stop)) >= 0]:
            self.finish = "stop"
            return text[: min(found)[1]]
        if self.finish:
            return text
        if not new or new.endswith("\ufffd"):
            return ""
        self._tokens, self._continues = [], True
        certain = next(
            (at for at in range(len(text)) if any(stop.startswith(text[at:]) for stop in self._stops)),
            len(text),
        )
        self._held = text[certain:]
        return text[:certain]
