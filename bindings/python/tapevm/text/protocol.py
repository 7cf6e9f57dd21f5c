"""The requests of OpenAI's API, as far as they are honoured, and its form of an error."""

import secrets
from typing import Annotated, Any, Literal, TypeVar

import pydantic
import pydantic_core
from pydantic import Field

Token = Annotated[int, Field(ge=0, lt=2**31)]
# Some clients write every number with a point.
Count = Annotated[int, Field(ge=1, lt=2**31, strict=False)]
Stop = Annotated[str, Field(min_length=1, max_length=256)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Penalty = Annotated[float, Field(ge=-2, le=2)]
# Each error in a list would otherwise be described.
Tokens = Annotated[list[Token], Field(fail_fast=True)]
Texts = Annotated[list[str | Tokens], Field(max_length=2048, fail_fast=True)]

_MOST_CHARACTERS_FOR_A_TOKEN = 32
_TYPES = {401: "authentication_error", 429: "rate_limit_error", 500: "server_error", 503: "server_error"}


class ApiError(Exception):
    def __init__(self, status: int, message: str, code: str | None = None, param: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        kind = _TYPES.get(status, "invalid_request_error")
        self.body = {"error": {"message": message, "type": kind, "param": param, "code": code}}


class _Strict(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: Any) -> Any:
        return {key: v for key, v in given.items() if v is not None} if isinstance(given, dict) else given


class ModelRequest(_Strict):
    model: str
    user: str = ""


class _StreamOptions(_Strict):
    include_usage: bool = False


class GenerationRequest(ModelRequest):
    max_tokens: Count | None = None
    temperature: Annotated[float, Field(ge=0, le=2)] = 1.0
    top_p: Fraction = 1.0
    seed: Annotated[int, Field(ge=-(2**63), lt=2**64, strict=False)] = Field(
        default_factory=lambda: secrets.randbits(64)
    )
    presence_penalty: Penalty = 0.0
    frequency_penalty: Penalty = 0.0
    logit_bias: dict[
        Annotated[str, Field(pattern="^[0-9]{1,9}$")], Annotated[float, Field(ge=-100, le=100)]
    ] = {}
    stop: Stop | Annotated[list[Stop], Field(max_length=16)] = []
    stream: bool = False
    stream_options: _StreamOptions = _StreamOptions()
    n: Literal[1] = 1
    # These are not OpenAI's, and are named as other servers name them.
    top_k: Annotated[int, Field(ge=-1, lt=2**31, strict=False)] = 0
    min_p: Fraction = 0.0
    repetition_penalty: Annotated[float, Field(gt=0)] = 1.0
    stop_token_ids: Tokens = []
    ignore_eos: bool = False

    def stops(self) -> list[str]:
        return [self.stop] if isinstance(self.stop, str) else self.stop

    def settings(self) -> dict[str, Any]:
        """For `Scheduler.submit`."""
        penalties = {"repetition_penalty", "presence_penalty", "frequency_penalty"}
        return self.model_dump(
            include={"seed", "temperature", "top_p", "min_p", "ignore_eos", *penalties}
        ) | {
            "top_k": max(self.top_k, 0),
            "logit_bias": {int(token): bias for token, bias in self.logit_bias.items()},
        }


class CompletionRequest(GenerationRequest):
    prompt: str | Tokens | Texts
    logprobs: Annotated[int, Field(ge=0, le=20)] | None = None
    best_of: Literal[1] = 1
    echo: Literal[False] = False


class _TextPart(_Strict):
    type: Literal["text"]
    text: str


class _Message(_Strict):
    role: Literal["system", "developer", "user", "assistant"]
    content: str | Annotated[list[_TextPart], Field(fail_fast=True)]

    def plain(self) -> dict[str, str]:
        text = self.content if isinstance(self.content, str) else "\n".join(p.text for p in self.content)
        return {"role": "system" if self.role == "developer" else self.role, "content": text}


class _TextFormat(_Strict):
    type: Literal["text"]


class ChatRequest(GenerationRequest):
    messages: Annotated[list[_Message], Field(min_length=1, fail_fast=True)]
    max_completion_tokens: Count | None = None
    logprobs: bool = False
    top_logprobs: Annotated[int, Field(ge=0, le=20)] = 0
    # These are taken only with the value that asks for nothing.
    response_format: _TextFormat | None = None
    tools: Annotated[list[Any], Field(max_length=0)] = []
    tool_choice: Literal["none", "auto"] = "none"
    store: Literal[False] = False

    @pydantic.model_validator(mode="after")
    def _agrees(self) -> "ChatRequest":
        if self.top_logprobs and not self.logprobs:
            raise ValueError("top_logprobs needs logprobs to be true")
        if len({self.max_tokens, self.max_completion_tokens} - {None}) > 1:
            raise ValueError("max_tokens and max_completion_tokens differ")
        self.max_tokens = self.max_tokens or self.max_completion_tokens
        return self


class EmbeddingRequest(ModelRequest):
    input: str | Tokens | Texts
    encoding_format: Literal["float", "base64"] = "float"


def texts_of(given: str | list[int] | list[str | list[int]]) -> list[str | list[int]]:
    """A prompt or an input is text or tokens, or a list of those."""
    if isinstance(given, str):
        return [given]
    tokens = [item for item in given if isinstance(item, int)]
    return [item for item in given if not isinstance(item, int)] or [tokens]


def check_length(characters: int, context: int) -> None:
    """Refuses text that is far too long, before time and memory are spent on its tokens."""
    if characters > (most := context * _MOST_CHARACTERS_FOR_A_TOKEN):
        message = f"the text has {characters} characters, and a context of {context} tokens takes {most}"
        raise ApiError(400, message, "context_length_exceeded")


Request = TypeVar("Request", bound=ModelRequest)


def parse(kind: type[Request], body: bytes) -> Request:
    try:
        return kind.model_validate(pydantic_core.from_json(body.removeprefix(b"\xef\xbb\xbf")))
    except pydantic.ValidationError as error:
        # Of the forms that a field may take, the one that was followed furthest is likely the one meant.
        fault = max(error.errors(include_input=False), key=lambda each: len(each["loc"]))
        names = [str(part)[:80] for part in fault["loc"]]
        param = ".".join(name for name in names if "[" not in name and name not in ("str", "constrained-str"))
        if fault["type"] == "extra_forbidden":
            raise ApiError(400, f"{param} is not supported", "unsupported_parameter", param) from error
        raise ApiError(400, f"{param or 'the request'}: {fault['msg']}", None, param or None) from error
    except ValueError as error:
        raise ApiError(400, f"the body is not JSON in UTF-8: {error}") from error
