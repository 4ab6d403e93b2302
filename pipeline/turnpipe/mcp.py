"""An MCP server's tools, for `run_tools`. Needs the `mcp` extra, which is the official package."""

import base64
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from turnpipe_wire.errors import ConfigError, TurnpipeError
from turnpipe_wire.jsonio import encode
from turnpipe_wire.values.items import Part, ToolResult
from turnpipe_wire.values.tools import Tool

from .tools.results import part_from_bytes

try:
    from mcp import Client, ClientSession, types
except ImportError:
    raise ConfigError("MCP needs an extra: install turnpipe with [mcp]") from None

__all__ = ["tools"]


async def tools(
    session: ClientSession | Client, *, prefix: str = ""
) -> list[tuple[Tool, Callable[[dict[str, Any]], Awaitable[ToolResult]]]]:
    """Return a `(Tool, handler)` pair for each tool of a connected MCP client or session.

    The handlers work while the session is open. *prefix* goes before each name that the model
    sees, which keeps the tools of two servers apart.
    """
    lister = session.session if isinstance(session, Client) else session
    page = await lister.list_tools()
    listed, cursors = list(page.tools), set()
    while cursor := page.next_cursor:
        if cursor in cursors:
            raise TurnpipeError("the MCP server's list of tools never ends: it repeats a cursor")
        cursors.add(cursor)
        page = await lister.list_tools(params=types.PaginatedRequestParams(cursor=cursor))
        listed += page.tools
    return [
        (
            Tool(prefix + tool.name, tool.description or tool.title or "", tool.input_schema),
            partial(_call, session, tool.name),
        )
        for tool in listed
    ]


async def _call(
    session: ClientSession | Client, name: str, arguments: dict[str, Any]
) -> ToolResult:
    result = await session.call_tool(name, arguments)
    parts = [part for block in result.content for part in _parts(block)]
    # A server should repeat its structured result as text, but need not.
    has_text = any(isinstance(block, types.TextContent) for block in result.content)
    if result.structured_content is not None and not has_text:
        parts.insert(0, encode(result.structured_content).decode())
    texts = [part for part in parts if isinstance(part, str)]
    if len(texts) == len(parts):
        return ToolResult("", "\n".join(texts), result.is_error)
    return ToolResult("", parts, result.is_error)


def _parts(block: types.ContentBlock) -> list[Part]:
    match block:
        case types.TextContent():
            return [block.text]
        case types.ImageContent() | types.AudioContent():
            return [_decoded(block.data, block.mime_type)]
        case types.EmbeddedResource(resource=types.TextResourceContents() as resource):
            return [f"Resource {resource.uri}:\n{resource.text}"]
        case types.EmbeddedResource(resource=types.BlobResourceContents() as blob):
            return [f"Resource {blob.uri}:", _decoded(blob.blob, blob.mime_type)]
    return [block.model_dump_json(by_alias=True, exclude_none=True)]  # Such as a resource's link.


def _decoded(encoded: str, media_type: str | None) -> Part:
    data = base64.b64decode(encoded)
    try:
        return part_from_bytes(data)
    except TypeError:  # No API takes it in a result, and the rest of the result is still of use.
        return f"[{len(data):,} bytes of {media_type or 'binary data'}, which cannot be shown]"
