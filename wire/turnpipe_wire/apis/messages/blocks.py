"""Messages content blocks, as turnpipe's items."""

from typing import Any

from msgspec import Struct

from turnpipe_wire.decode.decoder import Raw, member, text_or_none
from turnpipe_wire.values.items import Citation, HostedToolCall, Message, Opaque, OutputItem


class Block(Struct):
    kind: str
    label: int
    raw: Raw
    pieces: list[str] = []
    more: dict[str, list[Any]] = {}  # Other fields that stream.
    stopped: bool = False
    item: OutputItem | None = None  # Hosted work or an unknown block, once it is whole.


def message(blocks: list[Block], issuer: str) -> Message:
    """A cited answer is many small blocks, which are one message."""
    texts, citations, start = [], [], 0
    for block in blocks:
        texts.append(text := "".join(block.pieces))
        given, streamed = block.raw.get("citations"), block.more.get("citations", ())
        for source in [*given, *streamed] if type(given) is list else streamed:
            if isinstance(source, dict):
                url = text_or_none(source.get("url"))
                title = text_or_none(source.get("title") or source.get("document_title"))
                opaque = Opaque(issuer, source)
                citations.append(Citation(start, start + len(text), url, title, opaque))
        start += len(text)
    return Message("assistant", "".join(texts), tuple(citations))


def hosted(raw: Raw, opaque: Opaque) -> HostedToolCall:
    """The request for hosted work and its result are two blocks, which share an id."""
    if raw["type"].endswith("_tool_use"):
        work_id, name = text_or_none(raw.get("id")), text_or_none(raw.get("name"))
        return HostedToolCall(work_id or "", name or "", "started", raw.get("input"), opaque=opaque)
    failed = raw.get("is_error") or member(raw.get("content"), "error_code")
    return HostedToolCall(
        text_or_none(raw.get("tool_use_id")) or "",
        raw["type"].removesuffix("_tool_result"),
        "failed" if failed else "completed",
        opaque=opaque,
    )
