"""The fields that are read, of a chunk and of a plain body alike."""

from typing import Any, Literal

from msgspec import Struct


class Function(Struct, gc=False):
    name: str | None = None
    arguments: Any = None
    input: str | None = None


class Call(Struct, gc=False):
    index: int | None = None
    id: str | None = None
    function: Function | None = None
    custom: Function | None = None
    extra_content: Any = None


class Delta(Struct, gc=False):
    content: str | list[dict[str, Any]] | None = None
    reasoning_content: str | None = None
    reasoning: str | dict[str, Any] | None = None
    reasoning_details: list[dict[str, Any]] | None = None
    tool_calls: list[Call] | None = None
    function_call: Function | None = None
    refusal: str | None = None
    annotations: Any = None
    extra_content: Any = None


class Choice(Struct, gc=False):
    index: int | None = None
    delta: Delta | None = None
    message: Delta | None = None
    finish_reason: str | None = None
    native_finish_reason: Any = None
    logprobs: Any = None
    error: Any = None


class Chunk(Struct, gc=False):
    choices: list[Choice] | None = None
    id: Any = None
    model: Any = None
    usage: Any = None
    x_groq: Any = None
    error: Any = None
    object: Any = None
    type: Any = None
    service_tier: Any = None
    system_fingerprint: Any = None


class _Closed(Struct, gc=False, forbid_unknown_fields=True):
    pass


class PlainArguments(_Closed):
    arguments: str


class PlainCall(_Closed):
    index: int
    function: PlainArguments


class PlainDelta(_Closed):
    content: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    tool_calls: tuple[PlainCall] | None = None
    role: str | None = None
    refusal: None = None


class PlainChoice(_Closed):
    delta: PlainDelta
    index: int | None = None
    finish_reason: None = None
    native_finish_reason: None = None
    logprobs: None = None
    token_ids: None = None


class PlainChunk(_Closed):
    """A chunk that holds the next piece of text, reasoning or arguments, and nothing else."""

    choices: tuple[PlainChoice]
    id: str | None = None
    model: str | None = None
    object: Literal["chat.completion.chunk"] | None = None
    created: int | None = None
    service_tier: str | None = None
    system_fingerprint: str | None = None
    provider: str | None = None
    obfuscation: str | None = None
    usage: None = None
