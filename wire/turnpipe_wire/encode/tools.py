"""A request's tools in their wire form, which is kept, as each turn sends the same ones again."""

from collections.abc import Callable
from typing import Any

import msgspec

from turnpipe_wire.jsonio import encode
from turnpipe_wire.servers.target import Target
from turnpipe_wire.values.request import LLMRequest
from turnpipe_wire.values.tools import NativeTool

_MAX_LISTS = 16


class WireTools(msgspec.Struct):
    definitions: list[dict[str, Any]]
    json: msgspec.Raw
    source: bytes  # This is the JSON of the tools as the request has them.
    # Whether any definition is strict or has a cache mark, so that a codec has more to check.
    has_settings: bool

    def for_body(self, request: LLMRequest) -> object:
        """`extra` may add to the list, so then it cannot be JSON yet."""
        return self.definitions if request.extra else self.json


def wire_tools(
    request: LLMRequest, target: Target, define: Callable[[Any, Target], dict[str, Any]]
) -> WireTools:
    """A schema is a dict that may have been changed, so the tools are known again by their JSON."""
    source = encode(request.tools)
    # Comparing bytes costs less than hashing them, so only the length and the end are the key.
    key = b"%d %b" % (len(source), source[-64:])
    known: WireTools | None = target.recent_tools.get(key)
    if known is None or known.source != source:
        definitions = [
            tool.definition if type(tool) is NativeTool else define(tool, target)
            for tool in request.tools
        ]
        content = encode(definitions)
        has_settings = any(tool.get("strict") or "cache_control" in tool for tool in definitions)
        # Decoding makes a copy, which the owner of a definition cannot change afterwards.
        known = WireTools(msgspec.json.decode(content), msgspec.Raw(content), source, has_settings)
        if len(target.recent_tools) >= _MAX_LISTS:
            target.recent_tools.clear()
        target.recent_tools[key] = known
    return known
