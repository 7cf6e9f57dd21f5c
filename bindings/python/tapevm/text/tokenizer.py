"""Text to tokens and back. Only a chat template can give a control token: a user's text never does."""

import datetime
import json
import re
import secrets
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

import jinja2
import jinja2.sandbox
import tokenizers

from .files import read_json


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _template_in(folder: Path, config: Mapping[str, Any]) -> str:
    if (file := folder / "chat_template.jinja").is_file():
        return file.read_text(encoding="utf-8-sig")
    given = config.get("chat_template") or ""
    return given if isinstance(given, str) else {t["name"]: t["template"] for t in given}.get("default", "")


def _parsed(template: str) -> jinja2.Template:
    """With the settings and names that transformers gives its templates."""
    environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = lambda value, **more: json.dumps(value, **{"ensure_ascii": False} | more)
    environment.globals["raise_exception"] = _refuse
    environment.globals["strftime_now"] = lambda form: datetime.datetime.now().strftime(form)
    # A `generation` block only marks text for training.
    template = re.sub(r"(\{%-?\s*)generation\b", r"\1if true", template)
    return environment.from_string(re.sub(r"(\{%-?\s*)endgeneration\b", r"\1endif", template))


def _any_of(texts: Iterable[str]) -> str:
    return "|".join(map(re.escape, sorted(texts, key=len, reverse=True))) or "(?!)"


class Tokenizer:
    """A control token is a special one, or an added one that the chat template writes.

    The encoder takes their text as plain text, and knows each by a secret alias instead. Before a template
    runs, each character of a message that could start one is hidden. What the template itself wrote is
    then replaced by aliases, the characters come back, and the whole is encoded at once.
    """

    def __init__(self, folder: Path) -> None:
        described = read_json(folder / "tokenizer.json")
        if not described:
            raise ValueError(f"{folder} has no tokenizer.json; name a folder or model with --tokenizer")
        config = read_json(folder / "special_tokens_map.json") | read_json(folder / "tokenizer_config.json")
        self._template_text = _template_in(folder, config)
        self._template: jinja2.Template | None = None
        named = {key: v.get("content") if isinstance(v, dict) else v for key, v in config.items()}
        self._names = {key: v for key, v in named.items() if key.endswith("_token") and isinstance(v, str)}
        try:
            self._decoder = tokenizers.Tokenizer.from_str(json.dumps(described))
        except Exception as error:  # The library raises no narrower one.
            raise ValueError(f"{folder / 'tokenizer.json'} cannot be read: {error}") from error

        def is_written(text: str) -> bool:
            return text in self._names.values() or (bool(text.strip()) and text in self._template_text)

        controls = [t for t in described.get("added_tokens", []) if t["special"] or is_written(t["content"])]
        starts = _any_of({token["content"][0] for token in controls})
        # A template may look for a token such as </think> in an earlier reply.
        self._starts = re.compile(starts)
        self._starts_in_reply = re.compile(
            f"(?!{_any_of(t['content'] for t in controls if not t['special'])})(?:{starts})"
        )
        self._make_encoder(described, controls)
        self._anchor = self.encode("a", framed=False)
        end = self._decoder.token_to_id(self._names.get("eos_token", ""))
        self.stop_tokens: list[int] = [] if end is None else [end]

    def _make_encoder(self, described: dict[str, Any], controls: list[dict[str, Any]]) -> None:
        for token in controls:
            token["special"] = True
        self._encoder = tokenizers.Tokenizer.from_str(json.dumps(described))
        self._encoder.encode_special_tokens = True
        self._encoder.no_padding()
        self._encoder.no_truncation()
        self._secret = secrets.token_hex(10)
        self._aliases = {token["content"]: f"{self._secret}t{token['id']}z" for token in controls}
        self._written = re.compile(_any_of(self._aliases))
        self._encoder.add_tokens(
            [
                tokenizers.AddedToken(
                    self._aliases[t["content"]], **{key: t[key] for key in ("lstrip", "rstrip", "normalized")}
                )
                for t in controls
            ]
        )
        self._real = {
            self._encoder.token_to_id(alias): self._decoder.token_to_id(text)
            for text, alias in self._aliases.items()
        }
        model = described["model"]
        unknown = {model.get("unk_id"), self._decoder.token_to_id(model.get("unk_token") or "")}
        self._controls = set(self._real.values()) - unknown

    def _encoding(self, text: str, framed: bool) -> Any:
        # Only the batch form lets other threads run.
        return self._encoder.encode_batch([text], add_special_tokens=framed)[0]

    def encode(self, text: str, framed: bool = True) -> list[int]:
        """If it is `framed`, it has what the tokenizer adds to any text, such as a first token."""
        encoding = self._encoding(text, framed)
        tokens = []
        for token, is_frame in zip(encoding.ids, encoding.special_tokens_mask, strict=True):
            if token in self._controls and not is_frame:
                # The vocabulary proper may spell a control token too.
                parts = (self._encoding(each, False).ids for each in self._decoder.id_to_token(token))
                tokens += [each for part in parts for each in part if each not in self._controls]
            else:
                tokens.append(self._real.get(token, token))
        return tokens

    @property
    def can_chat(self) -> bool:
        return bool(self._template_text)

    def encode_chat(self, messages: Sequence[Mapping[str, str]]) -> list[int]:
        """The prompt that asks for the next reply. Each message has a role, which is trusted, and content."""
        if not self.can_chat:
            raise ValueError("this model has no chat template, so it can only complete a prompt")

        def hidden(message: Mapping[str, str]) -> dict[str, str]:
            starts = self._starts_in_reply if message["role"] == "assistant" else self._starts
            content = starts.sub(lambda found: f"{self._secret}c{ord(found[0])}z", message["content"])
            return {"role": message["role"], "content": content}

        def shown(text: str) -> str:
            return re.sub(rf"{self._secret}c(\d+)z", lambda found: chr(int(found[1])), text)

        try:
            self._template = self._template or _parsed(self._template_text)
            text = self._template.render(
                messages=list(map(hidden, messages)), add_generation_prompt=True, tools=None, **self._names
            )
        except (jinja2.TemplateError, TypeError) as error:
            raise ValueError(f"the chat template failed: {shown(str(error))}") from error
        return self.encode(shown(self._written.sub(lambda found: self._aliases[found[0]], text)), False)

    def decode(self, tokens: list[int], *, continues: bool, specials: bool = False) -> str:
        """Text that `continues` other text keeps the leading space that some decoders drop."""
        before = self._anchor if continues else []
        whole: str = self._decoder.decode(before + tokens, skip_special_tokens=not specials)
        return whole[len(self._decoder.decode(before, skip_special_tokens=not specials)) :]
