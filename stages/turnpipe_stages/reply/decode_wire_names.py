"""Gives tools names that every API accepts, and gives the application its own names back."""

import hashlib
import re
from functools import lru_cache
from typing import Any, TypeVar

from msgspec.structs import replace

from turnpipe_wire.decode.signals import BrokenCall
from turnpipe_wire.errors import RequestError
from turnpipe_wire.values.events import ToolCallDelta
from turnpipe_wire.values.items import CustomToolCall, ToolCall
from turnpipe_wire.values.request import LLMRequest
from turnpipe_wire.values.tools import AnyTool, CustomTool, Tool

T = TypeVar("T")

_NAMED: frozenset[type] = frozenset(
    {Tool, CustomTool, ToolCall, CustomToolCall, ToolCallDelta, BrokenCall}
)
_TOOL_TYPES = frozenset(AnyTool.__args__)


def encode_wire_names(request: LLMRequest) -> tuple[LLMRequest, dict[str, str]]:
    """The request with safe names, and the application's name for each one that was changed."""
    if not request.tools and _NAMED.isdisjoint(map(type, request.input)):
        return request, {}
    if not _TOOL_TYPES.issuperset(map(type, request.tools)):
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
        input=tuple([renamed(item, to_wire) for item in request.input]),
        tools=tuple([renamed(tool, to_wire) for tool in request.tools]),
        tool_choice=request.tool_choice and to_wire.get(request.tool_choice, request.tool_choice),
    )
    return request, from_wire


@lru_cache(maxsize=4096)
def wire_name(name: str) -> str:
    """Depends on this name alone, so that adding a tool does not spoil the prompt cache."""
    if re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        return name
    digest = hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()
    return f"{re.sub(r'[^A-Za-z0-9_-]', '_', name)[:55]}_{digest[:8]}"


def renamed(value: T, names: dict[str, str]) -> T:
    named: Any = value
    if type(value) in _NAMED and named.name in names:
        named = replace(named, name=names[named.name])
    return named  # type: ignore[no-any-return]
