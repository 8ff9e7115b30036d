"""The bodies that OpenAI's clients send, and the errors that they understand."""

import secrets
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import Field

from longloom.common.base.errors import require_choice
from longloom.common.language.sampling import Sampling
from longloom.datasets.qa.chats import ROLES, Turn, read_turns

_MOST_LOGPROBS = 20
_Penalty = Annotated[float, Field(ge=-2, le=2)]
_Stop = Annotated[str, Field(min_length=1, max_length=1000)]
# Ignoring one of these would give another answer than was asked for. Each has its harmless values.
_UNSUPPORTED: dict[str, tuple[Any, ...]] = {
    "audio": (),
    "best_of": (1,),
    "functions": ([],),
    "response_format": ({"type": "text"},),
    "suffix": ("",),
    "tools": ([],),
}


class ApiError(Exception):
    def __init__(
        self, status: int, message: str, code: str | None = None, param: str | None = None
    ):
        super().__init__(message)
        self.status = status
        kind = "server_error" if status >= 500 else "invalid_request_error"
        self.body = {"error": {"message": message, "type": kind, "param": param, "code": code}}


class _StreamOptions(pydantic.BaseModel):
    include_usage: bool = False


class Body(pydantic.BaseModel, strict=True, allow_inf_nan=False):
    """Other fields, such as `model` and `user`, are ignored. A null is the default."""

    max_tokens: Annotated[int, Field(ge=0)] | None = None
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    top_p: Annotated[float, Field(ge=0, le=1)] | None = None
    top_k: Annotated[int, Field(ge=0)] | None = None
    seed: int | None = None
    n: Annotated[int, Field(ge=1, le=128)] | None = None
    stop: _Stop | Annotated[list[_Stop], Field(max_length=16)] | Literal[""] | None = None
    stream: bool | None = None
    stream_options: _StreamOptions | None = None
    presence_penalty: _Penalty | None = None
    frequency_penalty: _Penalty | None = None
    logit_bias: dict[int, Annotated[float, Field(ge=-100, le=100)]] | None = None

    model_config = pydantic.ConfigDict(extra="allow")

    @classmethod
    def parse(cls, content: bytes) -> Self:
        try:
            body = cls.model_validate_json(content)
        except pydantic.ValidationError as errors:
            error = errors.errors()[0]
            param = str(error["loc"][0]) if error["loc"] else None
            raise ApiError(400, f"{param or 'The body'}: {error['msg']}.", param=param) from None
        for name, harmless in _UNSUPPORTED.items():
            if (body.model_extra or {}).get(name) not in (None, *harmless):
                raise ApiError(400, f"{name} is not supported.", "unsupported_parameter", name)
        return body

    @property
    def stops(self) -> list[str]:
        return [self.stop] if self.stop and isinstance(self.stop, str) else list(self.stop or [])

    def sampling(self, usual: Sampling) -> Sampling:
        temperature = usual.temperature if self.temperature is None else self.temperature
        return Sampling(
            temperature=0 if self.top_p == 0 else temperature,
            top_k=usual.top_k if self.top_k is None else self.top_k,
            top_p=self.top_p or usual.top_p,
            seed=secrets.randbits(31) if self.seed is None else self.seed % 2**31,
        )


class CompletionBody(Body):
    prompt: str | Annotated[list[str] | list[int] | list[list[int]], Field(min_length=1)]
    echo: bool | None = None
    logprobs: Annotated[int, Field(ge=0, le=_MOST_LOGPROBS)] | None = None

    @property
    def prompts(self) -> list[Any]:
        """Each is a text or a list of ids."""
        is_one = isinstance(self.prompt, str) or isinstance(self.prompt[0], int)
        return [self.prompt] if is_one else list(self.prompt)

    @property
    def likeliest(self) -> int | None:
        return self.logprobs


class _Part(pydantic.BaseModel):
    type: Literal["text"]
    text: str


class _Message(pydantic.BaseModel):
    role: str
    content: str | list[_Part]


class ChatBody(Body):
    messages: Annotated[list[_Message], Field(min_length=1)]
    max_completion_tokens: Annotated[int, Field(ge=0)] | None = None
    logprobs: bool | None = None
    top_logprobs: Annotated[int, Field(ge=0, le=_MOST_LOGPROBS)] | None = None

    def model_post_init(self, context: Any) -> None:
        if self.max_completion_tokens is not None:
            self.max_tokens = self.max_completion_tokens

    @property
    def prompts(self) -> list[list[Turn]]:
        turns = read_turns([message.model_dump() for message in self.messages], "", "messages")
        for turn in turns:
            require_choice("messages: the role", turn.role, ROLES)
        return [turns]

    @property
    def likeliest(self) -> int | None:
        return (self.top_logprobs or 0) if self.logprobs else None
