"""A Messages body as a request."""

from functools import partial
from itertools import groupby
from typing import Any

from turnpipe_wire.apis.openai_server import spell_output
from turnpipe_wire.decode.decoder import Raw, member, text_or_none
from turnpipe_wire.encode.imported import has_optional_properties
from turnpipe_wire.serve.fields import (
    base64_bytes,
    each,
    need,
    refuse_rest,
    strings,
    take,
    unsupported,
)
from turnpipe_wire.serve.importer import Importer
from turnpipe_wire.values.items import Message, OpaqueItem, Part, ToolCall, ToolResult
from turnpipe_wire.values.media import File, Image
from turnpipe_wire.values.request import TOOL_MODES
from turnpipe_wire.values.tools import AnyTool, Tool

from . import blocks

_CHOICES = {"auto": "auto", "any": "required", "none": "none"}
# Another API has an effort where this one has a budget. Each effort covers the budgets below this.
_EFFORTS = {"low": 4096, "medium": 16_384, "high": float("inf")}
# This edit keeps everything. It needs a beta header, so it would fail if it were sent on alone.
_NO_EDIT = {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]}


def parse(body: Raw, importer: Importer) -> None:
    options = importer.options
    if system := take(body, "system", str, list):
        _add_system(importer, system)
        options["instructions"] = importer.items.pop(0).text
    each(need(body, "messages", list), "messages", partial(_message, importer))
    importer.note_cache_mark(body)
    config = take(body, "output_config", dict) or {}
    options.update(
        tools=each(take(body, "tools", list), "tools", partial(_tool, importer)),
        max_output_tokens=take(body, "max_tokens", int),
        temperature=take(body, "temperature", int, float),
        top_p=take(body, "top_p", int, float),
        stop=strings(take(body, "stop_sequences", list), "stop_sequences"),
        reasoning_effort=take(config, "effort", str),
    )
    if form := take(config, "format", dict) or take(body, "output_format", dict):
        importer.spell({"output_config": {"format": form}}, schema=need(dict(form), "schema", dict))
        if has_optional_properties(schema := form["schema"]):
            spell_output(importer, {"name": "output", "schema": schema, "strict": False})
    importer.keep(config, "output_config")
    _tool_choice(body, importer)
    _thinking(body, importer)
    if body.get("context_management") == _NO_EDIT:
        del body["context_management"]


def _tool_choice(body: Raw, importer: Importer) -> None:
    if not (choice := take(body, "tool_choice", dict)):
        return
    kind = need(choice, "type", str)
    name = need(choice, "name", str) if kind == "tool" else _CHOICES.get(kind)
    if name is None or (kind == "tool" and name in TOOL_MODES):
        raise unsupported(f"tool_choice: {name or kind}")
    one_at_a_time = take(choice, "disable_parallel_tool_use", bool)
    importer.options["tool_choice"] = name
    importer.options["parallel_tool_calls"] = None if one_at_a_time is None else not one_at_a_time
    refuse_rest(choice)


def _thinking(body: Raw, importer: Importer) -> None:
    thinking: Any = body.get("thinking")
    if member(thinking, "type") not in ("enabled", "adaptive"):
        return
    options: dict[str, Any] = {"show_reasoning": thinking.get("display") != "omitted"}
    budget = take(dict(thinking), "budget_tokens", int)
    if budget and not importer.options["reasoning_effort"]:
        options["reasoning_effort"] = next(e for e, limit in _EFFORTS.items() if budget < limit)
    importer.spell({"thinking": body.pop("thinking")}, **options)


def _message(importer: Importer, raw: Raw) -> None:
    role, content = need(raw, "role", str), need(raw, "content", str, list)
    refuse_rest(raw)
    if role == "system":
        _add_system(importer, content)
    elif role not in ("user", "assistant"):
        raise unsupported(f"role: {role}")
    elif type(content) is str:
        importer.items.append(Message(role, content))
    elif role == "user":
        for is_result, run in groupby(content, lambda b: member(b, "type") == "tool_result"):
            if is_result:
                importer.items += each(list(run), "content", partial(_result, importer))
            else:
                importer.items.append(importer.prompt(role, list(run), _part, {}))
    else:
        each(content, "content", partial(_assistant_block, importer))


def _add_system(importer: Importer, given: str | list[Any]) -> None:
    content = importer.content(given, _part)
    parts: Any = [content] if isinstance(content, str) else content
    importer.items += [Message("system", part) for part in parts]


def _result(importer: Importer, raw: Raw) -> ToolResult:
    del raw["type"]
    content = importer.content(take(raw, "content", str, list) or "", _part)
    result = ToolResult(need(raw, "tool_use_id", str), content, bool(take(raw, "is_error", bool)))
    if raw:
        importer.note_cache_mark(raw)
        raw.pop("toolset_name", None)  # The call has it.
        refuse_rest(raw)
    return result


def _assistant_block(importer: Importer, raw: Raw) -> None:
    importer.note_cache_mark(raw)
    kind, items = need(raw, "type", str), importer.items
    if kind == "tool_use":
        call = need(raw, "id", str), need(raw, "name", str), need(raw, "input", dict)
        items.append(ToolCall(*call, importer.rest_as_state(raw, kind)))
        return
    if kind == "text":
        text, cited = need(raw, "text", str), take(raw, "citations", list)
        raw.pop("parsed_output", None)  # The SDK adds it.
        if cited:
            importer.guard_references(cited)
            block = blocks.Block(kind, 0, {"citations": cited}, [text])
            items.append(blocks.message([block], importer.api))
        else:
            items.append(Message("assistant", text))
    elif kind == "thinking":
        text, signature = need(raw, "thinking", str), take(raw, "signature", str)
        if not importer.add_seal(signature):
            state = {"type": kind, "thinking": text, "signature": signature}
            importer.add_reasoning(text, state if signature else None)
    elif kind == "redacted_thinking":
        if not importer.add_seal(data := need(raw, "data", str)):
            importer.add_reasoning("", {"type": kind, "data": data})
    else:
        raw = {"type": kind, **raw}
        tool = text_or_none(raw.get("name")) if kind == "server_tool_use" else None
        importer.note_provider_item(raw, tool or kind)
        is_hosted, opaque = kind.endswith(("_tool_use", "_tool_result")), importer.state(raw)
        items.append(blocks.hosted(raw, opaque) if is_hosted else OpaqueItem(kind, opaque))
        return
    refuse_rest(raw)


def _part(kind: str, raw: Raw) -> Part | None:
    if kind == "text":
        text: str = need(raw, "text", str)
        return text
    if kind not in ("image", "document"):
        return None
    source = need(raw, "source", dict)
    form, media_type = need(source, "type", str), take(source, "media_type", str)
    given: dict[str, Any]
    if form == "base64":
        given = {"data": base64_bytes(need(source, "data", str)), "media_type": media_type}
    elif form == "text":
        given = {"data": need(source, "data", str).encode(), "media_type": "text/plain"}
    elif form in ("url", "file"):
        key = "url" if form == "url" else "file_id"
        given = {key: need(source, key, str)}
    else:
        raise unsupported(f"source: {form}")
    refuse_rest(source)
    return Image(**given) if kind == "image" else File(**given, filename=take(raw, "title", str))


def _tool(importer: Importer, raw: Raw) -> AnyTool:
    importer.note_cache_mark(raw)
    if (kind := take(raw, "type", str)) not in (None, "custom"):
        return importer.native_tool({"type": kind, **raw})
    raw.pop("eager_input_streaming", None)  # It changes only how soon the arguments arrive.
    if raw.get("strict") and has_optional_properties(raw.get("input_schema")):
        importer.needs_translation = True
    return Tool(
        need(raw, "name", str),
        take(raw, "description", str) or "",
        need(raw, "input_schema", dict),
        bool(take(raw, "strict", bool)),
        importer.note(raw, "tools"),
    )
