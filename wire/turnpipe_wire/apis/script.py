"""A scripted reply, written by an API's renderer as its vendor's server would send it."""

import re
from collections.abc import Sequence
from typing import Any, Literal, get_args

from msgspec import Struct

from turnpipe_wire.jsonio import encode
from turnpipe_wire.serve.renderer import Block, Labels, Renderer
from turnpipe_wire.values.items import Call, ToolCall
from turnpipe_wire.values.response import Finish, LLMResponse, Usage

from .server_roles import role_for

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


class Frame(Struct):
    data: bytes
    is_delta: bool = False


def stream_frames(api: str, reply: Reply, model: str) -> list[Frame]:
    """Return the events of the reply's stream."""
    renderer = _renderer(api, model, streaming=True)
    renderer.start(reply.usage)
    deltas = _write(reply, renderer)
    renderer.finish(_ending(reply, renderer))
    return [Frame(data, position in deltas) for position, data in enumerate(renderer.frames)]


def plain_body(api: str, reply: Reply, model: str) -> dict[str, Any]:
    renderer = _renderer(api, model, streaming=False)
    _write(reply, renderer)
    return renderer.body(_ending(reply, renderer))


def _renderer(api: str, model: str, streaming: bool) -> Renderer:
    labels = Labels("scripted" + "0" * 24, model, 1_800_000_000, scripted=True)
    return role_for(api).renderer(labels, streaming)


def _write(reply: Reply, renderer: Renderer) -> set[int]:
    """Write the reply's blocks, and return the positions of the frames that are deltas."""
    blocks = [(Block("reasoning"), _deltas(reply.reasoning)), (Block("text"), _deltas(reply.text))]
    for call in reply.calls:
        if isinstance(call, ToolCall):
            block, text = Block("call", call.id, call.name, call), encode(call.arguments).decode()
        elif renderer.has_custom_calls:
            block, text = Block("custom_call", call.id, call.name), call.input
        else:
            raise TypeError(f"the {renderer.api} API has no custom tool calls")
        size = reply.fragment_size
        blocks.append((block, [text[start : start + size] for start in range(0, len(text), size)]))
    positions = set()
    for block, deltas in blocks:
        if deltas or block.name:
            renderer.open(block)
            for delta in deltas:
                positions.add(len(renderer.frames))
                renderer.write(block, delta)
            block.seal = "scripted" if block.kind == "reasoning" else ""
    renderer.close()
    return positions


def _ending(reply: Reply, renderer: Renderer) -> LLMResponse:
    finish = Finish(reply.finish)
    if finish in (Finish.STOP, Finish.TOOL_CALLS) or (
        finish is Finish.PAUSE and not renderer.has_pauses
    ):
        finish = Finish.TOOL_CALLS if reply.calls else Finish.STOP
    return LLMResponse(usage=reply.usage, finish=finish)


def _deltas(text: str | Sequence[str]) -> Sequence[str]:
    return re.findall(r"\s*\S+|\s+", text) if isinstance(text, str) else text
