"""Gives tools names that every API accepts, and gives the application its own names back."""

import hashlib
import re
from collections.abc import AsyncIterator
from functools import lru_cache
from typing import Any, TypeVar

from msgspec.structs import replace

from turnpipe_stages.chain import Flow, Send
from turnpipe_wire.decode.signals import BrokenCall, ReplyEnd, WireEvent
from turnpipe_wire.errors import RequestError
from turnpipe_wire.values.events import ToolCallDelta
from turnpipe_wire.values.items import CustomToolCall, ToolCall
from turnpipe_wire.values.request import LLMRequest
from turnpipe_wire.values.tools import AnyTool, CustomTool, Tool

T = TypeVar("T")

_NAMED: frozenset[type] = frozenset(
    {Tool, CustomTool, ToolCall, CustomToolCall, ToolCallDelta, BrokenCall}
)


def decode_wire_names(request: LLMRequest, send: Send) -> AsyncIterator[WireEvent]:
    """Send the request with safe names. If any was changed, change it back in the reply."""
    request, own_names = encode_wire_names(request)
    return _with_own_names(send(request), own_names) if own_names else send(request)


async def _with_own_names(events: Flow, own_names: dict[str, str]) -> AsyncIterator[WireEvent]:
    async for event in events:
        if type(event) is ReplyEnd:
            yield replace(event, output=[_renamed(item, own_names) for item in event.output])
        else:
            yield _renamed(event, own_names)


def encode_wire_names(request: LLMRequest) -> tuple[LLMRequest, dict[str, str]]:
    """Return the request with safe names, and the application's name for each changed one."""
    if not request.tools and _NAMED.isdisjoint(map(type, request.input)):
        return request, {}
    if not all(issubclass(kind, AnyTool) for kind in set(map(type, request.tools))):
        raise RequestError("`tools` takes Tool values: for a function, use Tool.from_function(f)")
    offered = [tool.name for tool in request.tools]
    names = set(offered)
    if len(names) < len(offered):
        raise RequestError(f"two tools are named {max(offered, key=offered.count)!r}")
    items: Any = request.input
    names.update([item.name for item in items if type(item) in _NAMED])
    to_wire = {name: safe for name in names if (safe := wire_name(name)) != name}
    if not to_wire:
        return request, {}
    from_wire: dict[str, str] = {}
    for name, safe in to_wire.items():
        if safe in names or from_wire.setdefault(safe, name) != name:
            raise RequestError(
                f"the tool {name!r} goes out as {safe!r}, as another does: rename it"
            )
    request = request.replace(
        input=tuple([_renamed(item, to_wire) for item in request.input]),
        tools=tuple([_renamed(tool, to_wire) for tool in request.tools]),
        tool_choice=request.tool_choice and to_wire.get(request.tool_choice, request.tool_choice),
    )
    return request, from_wire


@lru_cache(maxsize=4096)
def wire_name(name: str) -> str:
    """It depends on this name alone, so that adding a tool does not spoil the prompt cache."""
    if re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        return name
    digest = hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()
    return f"{re.sub(r'[^A-Za-z0-9_-]', '_', name)[:55]}_{digest[:8]}"


def _renamed(value: T, names: dict[str, str]) -> T:
    named: Any = value
    if type(value) in _NAMED and named.name in names:
        named = replace(named, name=names[named.name])
    return named  # type: ignore[no-any-return]
