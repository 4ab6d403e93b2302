"""A scripted reply, which each API's `render` module writes as its server would."""

import re
from collections.abc import Iterator, Sequence
from importlib import import_module
from typing import Any, Literal, Protocol, cast, get_args

import msgspec
from msgspec import Struct

from turnpipe_wire.values.items import Call, ToolCall
from turnpipe_wire.values.response import Usage

_Finish = Literal["stop", "tool_calls", "length", "refusal", "pause"]


class _Text(Struct, frozen=True):
    text: str | Sequence[str] = ""


class Reply(_Text, frozen=True, kw_only=True):
    """What a model says, and how it is delivered.

    Text that is a str streams a word at a time, and a list gives the exact deltas.
    `stall_after` and `cut_after` count deltas: of reasoning, text and arguments alike.
    """

    calls: Sequence[Call] = ()
    reasoning: str | Sequence[str] = ""
    usage: Usage = Usage()
    finish: _Finish = "stop"

    fragment_size: int = 16  # Characters in each delta of a call's arguments.
    pace: float = 0  # Seconds before each delta.
    split: int | None = None  # At most this many bytes in each write.
    stall: float = 0  # Seconds of silence, after `stall_after` deltas.
    stall_after: int = 0
    cut_after: int | None = None  # End the body here, or at the last delta if that comes first.
    reset: bool = False  # End a cut body by dropping the connection.

    def __post_init__(self) -> None:
        if self.finish not in get_args(_Finish):
            raise ValueError(f"finish is one of {get_args(_Finish)}, not {self.finish!r}")

    @property
    def text_deltas(self) -> Sequence[str]:
        return _deltas(self.text)

    @property
    def reasoning_deltas(self) -> Sequence[str]:
        return _deltas(self.reasoning)

    def fragments(self, call: Call) -> list[str]:
        text, size = arguments_text(call), self.fragment_size
        return [text[start : start + size] for start in range(0, len(text), size)]


class Frame(Struct):
    data: bytes
    is_delta: bool = False


class Renderer(Protocol):
    def stream(self, reply: Reply, model: str) -> Iterator[Frame]: ...

    def body(self, reply: Reply, model: str) -> dict[str, Any]: ...


def renderer_for(api: str) -> Renderer:
    return cast(Renderer, import_module(f"{__package__}.{api}.render"))


def frame(payload: dict[str, Any], *, is_delta: bool = False) -> Frame:
    name = b"event: %b\n" % payload["type"].encode() if "type" in payload else b""
    return Frame(b"%bdata: %b\n\n" % (name, msgspec.json.encode(payload)), is_delta)


def arguments_text(call: Call) -> str:
    return (
        msgspec.json.encode(call.arguments).decode() if isinstance(call, ToolCall) else call.input
    )


def _deltas(text: str | Sequence[str]) -> Sequence[str]:
    return re.findall(r"\s*\S+|\s+", text) if isinstance(text, str) else text
