"""Responses output items, as turnpipe's."""

from binascii import a2b_base64
from typing import Any

from turnpipe_wire.apis.openai_shared import citation
from turnpipe_wire.decode.decoder import Raw, member, text_or_none
from turnpipe_wire.errors.classify import malformed
from turnpipe_wire.values.items import Citation, HostedToolCall, Message, Opaque
from turnpipe_wire.values.media import Image, sniff

CALLS = ("function_call", "custom_tool_call")
HOSTED = (
    "web_search_call",
    "file_search_call",
    "image_generation_call",
    "code_interpreter_call",
    "mcp_call",
    "x_search_call",
    "mcp_list_tools",
    "shell_call",
    "shell_call_output",
    "tool_search_call",
    "tool_search_output",
)
TEXT = ("output_text", "text", None)
_THOUGHT = ("reasoning_text", "summary_text", *TEXT)


def read_parts(parts: Any, kinds: tuple[str | None, ...]) -> tuple[str, str, list[Any]]:
    """Return the text in the parts of these kinds, the words of any refusal, and the logprobs."""
    if not parts or isinstance(parts, str):
        return parts or "", "", []
    texts, refusals, logprobs = [], [], []
    try:
        for part in parts:
            kind = part.get("type")
            if kind in kinds and (text := part.get("text")) is not None:
                texts.append(text)
            if kind in ("refusal", None) and (refusal := part.get("refusal")) is not None:
                refusals.append(refusal)
            if type(entries := part.get("logprobs")) is list:
                logprobs += entries
        return "".join(texts), "".join(refusals), logprobs
    except (TypeError, AttributeError):
        raise malformed("an item's content is not a list of text parts") from None


def reasoning_text(item: Raw, streamed_as: str | None) -> str:
    content, summary = (read_parts(item.get(key), _THOUGHT)[0] for key in ("content", "summary"))
    return summary or content if "summary" in (streamed_as or "") else content or summary


def picked(item: Raw, *keys: str) -> Raw:
    found = {}
    for key in keys:
        if value := item.get(key):
            found[key] = value
    return found


def message(item: Raw, text: str, issuer: str, bound_to: str | None) -> Message:
    state = picked(item, "id", "phase")
    opaque = Opaque(issuer, state, bound_to) if state or bound_to else None
    parts: Any = item.get("content")
    for part in parts if type(parts) is list else ():
        if type(part) is dict and part.get("annotations"):
            return Message("assistant", text, _citations(parts, issuer), False, opaque)
    return Message("assistant", text, (), False, opaque)


def hosted(item: Raw, issuer: str) -> HostedToolCall:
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
        opaque=Opaque(issuer, item),
        container_id=text_or_none(
            item.get("container_id") or member(item.get("environment"), "container_id")
        ),
    )


def _image(encoded: Any, output_format: Any) -> Image:
    try:
        data = a2b_base64(encoded)
    except (ValueError, TypeError):
        data = b""
    if not data:
        raise malformed("a generated image is not base64")
    return Image(data, sniff(data) or ("image/svg+xml" if output_format == "svg" else "image/png"))


def _citations(parts: list[Any], issuer: str) -> tuple[Citation, ...]:
    found = []
    offset = 0
    for part in parts:
        notes = member(part, "annotations")
        for note in notes if isinstance(notes, list) else ():
            if isinstance(note, dict):
                # The parts go back as one, so the positions move.
                moved = {k: v + offset for k, v in note.items() if "index" in k and type(v) is int}
                found.append(citation(note, offset, Opaque(issuer, note | moved)))
        offset += len(text_or_none(member(part, "text")) or "")
    return tuple(found)
