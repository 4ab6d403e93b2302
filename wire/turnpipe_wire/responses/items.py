"""Responses output items, as turnpipe's."""

from binascii import a2b_base64
from typing import Any, TypeAlias

from ..decoder import malformed, member, text_or_none
from ..items import Citation, HostedToolCall, Message, Opaque
from ..media import Image, sniff
from ..openai_shared import citation

Raw: TypeAlias = dict[str, Any]

CALLS = ("function_call", "custom_tool_call")
HOSTED = (
    "web_search_call",
    "file_search_call",
    "image_generation_call",
    "code_interpreter_call",
    "mcp_call",
    "x_search_call",
)


def part_text(item: Raw, field: str, key: str = "text") -> str:
    """The text under *key* in all of the parts under *field*."""
    parts = item.get(field) or []
    if isinstance(parts, str):
        return parts if key == "text" else ""
    try:
        return "".join([text for part in parts if (text := part.get(key)) is not None])
    except (TypeError, AttributeError):
        raise malformed(f"an item's {field} is not a list of text parts") from None


def reasoning_text(item: Raw, streamed_as: str | None) -> str:
    content, summary = part_text(item, "content"), part_text(item, "summary")
    return summary or content if "summary" in (streamed_as or "") else content or summary


def picked(item: Raw, *keys: str) -> Raw:
    return {key: item[key] for key in keys if item.get(key)}


def message(item: Raw, text: str, origin: str, bound_to: str | None) -> Message:
    state = picked(item, "id", "phase")
    opaque = Opaque(origin, state, bound_to) if state or bound_to else None
    return Message("assistant", text, _citations(item, origin), opaque=opaque)


def hosted(item: Raw, origin: str) -> HostedToolCall:
    image = None
    if item["type"] == "image_generation_call" and item.get("result"):
        image = _image(item["result"], item.get("output_format"))
        item = {key: value for key, value in item.items() if key != "result"}
    inputs = ("arguments", "revised_prompt", "action", "queries", "code")
    return HostedToolCall(
        id=text_or_none(item.get("id")) or "",
        name=item["type"].removesuffix("_call"),
        status=text_or_none(item.get("status")) or "completed",
        input=next(iter(picked(item, *inputs).values()), None),
        image=image,
        opaque=Opaque(origin, item),
    )


def _image(encoded: Any, output_format: Any) -> Image:
    try:
        data = a2b_base64(encoded)
    except (ValueError, TypeError):
        data = b""
    if not data:
        raise malformed("a generated image is not base64")
    return Image(data, sniff(data) or ("image/svg+xml" if output_format == "svg" else "image/png"))


def _citations(item: Raw, origin: str) -> tuple[Citation, ...]:
    if not isinstance(parts := item.get("content"), list):
        return ()
    found = []
    offset = 0
    for part in parts:
        notes = member(part, "annotations")
        for note in notes if isinstance(notes, list) else ():
            if isinstance(note, dict):
                # The parts go back as one, so the positions move.
                moved = {k: v + offset for k, v in note.items() if "index" in k and type(v) is int}
                found.append(citation(note, offset, Opaque(origin, note | moved)))
        offset += len(text_or_none(member(part, "text")) or "")
    return tuple(found)
