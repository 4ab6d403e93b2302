"""A Responses body as a request."""

import re
from functools import partial
from typing import Any

from turnpipe_wire.apis import openai_server
from turnpipe_wire.apis.openai_shared import citation
from turnpipe_wire.decode.decoder import Raw, member
from turnpipe_wire.errors import RequestError
from turnpipe_wire.jsonio import encode
from turnpipe_wire.serve.fields import each, filled, need, refuse_rest, strings, take, unsupported
from turnpipe_wire.serve.importer import Importer
from turnpipe_wire.serve.renderer import OWN_ID_MARK
from turnpipe_wire.values.items import (
    CustomToolCall,
    HostedToolCall,
    Message,
    Opaque,
    OpaqueItem,
    Part,
    ToolCall,
    ToolResult,
)
from turnpipe_wire.values.tools import AnyTool

from . import native
from .items import HOSTED

# An id that a renderer made up means nothing to a provider.
_OWN_ID = re.compile(rf"[a-z]+_{OWN_ID_MARK}[0-9a-f]{{24}}")
_STATE = "reasoning.encrypted_content"
_LOGPROBS = "message.output_text.logprobs"
# These are in a reply's text part, or an SDK adds them to it. A server does not read them.
_ECHOED = ("annotations", "logprobs", "parsed")
_KNOWN_FROM_THE_CALL = ("id", "status", "name", "namespace")


def parse(body: Raw, importer: Importer) -> None:
    given = take(body, "input", str, list)
    if type(given) is str:
        importer.items.append(Message("user", given))
    else:
        each(given, "input", _History(importer).read)
    options = importer.options
    options["tools"] = each(take(body, "tools", list), "tools", partial(_tool, importer))
    openai_server.read_tool_choice(body, importer)
    openai_server.read_options(body, importer)
    options["instructions"] = take(body, "instructions", str)
    options["max_output_tokens"] = take(body, "max_output_tokens", int)
    take(body, "stream_options", dict)
    include = strings(take(body, "include", list), "include")
    if _LOGPROBS in include:
        options["logprobs"] = take(body, "top_logprobs", int) or 0
    body["include"] = [entry for entry in include if entry not in (_STATE, _LOGPROBS)]
    if reasoning := take(body, "reasoning", dict):
        options["reasoning_effort"] = take(reasoning, "effort", str)
        older = take(reasoning, "generate_summary", str)
        if summary := take(reasoning, "summary", str) or older:
            importer.spell({"reasoning": {"summary": summary}}, show_reasoning=True)
        importer.keep(reasoning, "reasoning")
    if text := take(body, "text", dict):
        openai_server.spell_output(importer, text.get("format"), text.get("verbosity"))
        if type(schema := member(text.get("format"), "schema")) is dict:
            importer.spell({"text": {"format": text.pop("format")}}, schema=schema)
        importer.keep(text, "text")


class _History:
    """Reads the input items. Each of the model's is bound to the reasoning before it."""

    def __init__(self, importer: Importer) -> None:
        self._importer = importer
        self._after_reasoning = False
        self._reasoning_id: str | None = None
        self._native_calls: set[str] = set()

    def read(self, raw: Raw) -> None:
        kind = take(raw, "type", str) or ("message" if "role" in raw else "item_reference")
        item: Any
        if kind == "message":
            item = self._message(raw)
        elif kind in ("function_call", "custom_tool_call"):
            item = self._call(raw, kind)
        elif kind in ("function_call_output", "custom_tool_call_output"):
            content = self._importer.content(need(raw, "output", str, list), _part)
            item = ToolResult(need(raw, "call_id", str), content)
            if raw.get("caller") == {"type": "direct"}:
                del raw["caller"]
            refuse_rest({k: v for k, v in raw.items() if k not in _KNOWN_FROM_THE_CALL})
        elif kind == "reasoning":
            self._reasoning(raw)
            return
        else:
            item = self._provider_item({"type": kind, **raw})
        self._importer.items.append(item)
        if type(item) is ToolResult or (type(item) is Message and item.role != "assistant"):
            self._after_reasoning, self._reasoning_id = False, None

    def _state(self, raw: Raw) -> Opaque | None:
        """Reasoning is replayed only with an item that has state, so that may have to be empty."""
        raw.pop("status", None)
        item_id = _foreign_id(raw)
        data = self._importer.note(raw, "input") | ({"id": item_id} if item_id else {})
        needed = data or self._after_reasoning
        return self._importer.state(data, self._reasoning_id) if needed else None

    def _message(self, raw: Raw) -> Message:
        importer = self._importer
        role, given = need(raw, "role", str), need(raw, "content", str, list)
        if role != "assistant":
            for key in "id", "status":
                raw.pop(key, None)
            return importer.prompt(role, given, _part, importer.note(raw, "input"))
        if type(given) is str:
            return Message(role, given, opaque=self._state(raw))
        refusal = bool(given) and all(member(part, "type") == "refusal" for part in given)
        notes = member(given[0], "annotations") if len(given) == 1 else None
        importer.guard_references(notes)
        citations = each(
            notes if type(notes) is list else None,
            "annotations",
            lambda note: citation(note, 0, importer.state(note)),
        )
        return Message(role, importer.content(given, _part), citations, refusal, self._state(raw))

    def _call(self, raw: Raw, kind: str) -> ToolCall | CustomToolCall:
        call_id, name = need(raw, "call_id", str), need(raw, "name", str)
        if kind == "custom_tool_call":
            return CustomToolCall(call_id, name, need(raw, "input", str), self._state(raw))
        raw.pop("parsed_arguments", None)  # The SDK adds it.
        text = take(raw, "arguments", str, dict)
        try:
            arguments = openai_server.arguments_of(text)
        except RequestError:
            if raw.get("status") != "incomplete":
                raise
            # The token limit cut this call, and that must not block the rest of the conversation.
            arguments = {"unfinished_json": text}
        return ToolCall(call_id, name, arguments, self._state(raw))

    def _reasoning(self, raw: Raw) -> None:
        importer = self._importer
        item_id, encrypted = _foreign_id(raw), take(raw, "encrypted_content", str)
        if importer.add_seal(encrypted):
            return
        summary, content = take(raw, "summary", list), take(raw, "content", list)
        parts = each(content or summary, "reasoning", lambda part: need(dict(part), "text", str))
        raw.pop("status", None)
        state = {"id": item_id, "content": content, "encrypted_content": encrypted}
        state = filled(state) | importer.note(raw, "input")
        if item_id and not encrypted:  # The provider would look it up in its store.
            importer.guarded["item_reference"] = None
        head = {"type": "reasoning", "summary": summary or []}
        importer.add_reasoning("".join(parts), head | state if state else None)
        self._after_reasoning, self._reasoning_id = bool(state), item_id

    def _provider_item(self, raw: Raw) -> Any:
        kind, importer = raw["type"], self._importer
        importer.note_provider_item(raw, kind)
        answered = raw.get("approval_request_id") or raw.get("call_id")
        if type(answered) is str and answered in self._native_calls and not kind.endswith("_call"):
            return _native_result(answered, raw)
        opaque = importer.state(raw, self._reasoning_id)
        if native.awaits_client(raw):
            call_id, name, arguments = native.as_call(raw)
            if call_id is None:
                raise unsupported(f"{kind} with no id")
            self._native_calls.add(call_id)
            return ToolCall(call_id, name, arguments, opaque)
        if kind in HOSTED:
            work_id, name = take(dict(raw), "id", str) or "", kind.removesuffix("_call")
            return HostedToolCall(work_id, name, opaque=opaque)
        return OpaqueItem(kind, opaque)


def _foreign_id(raw: Raw) -> str | None:
    item_id: str | None = take(raw, "id", str)
    return None if item_id is None or _OWN_ID.match(item_id) else item_id


def _native_result(call_id: str, raw: Raw) -> ToolResult:
    """Return the result that `native.answer` turns into this item again."""
    output = raw.get("output")
    if type(output) is str or raw["type"] == "apply_patch_call_output":
        return ToolResult(call_id, output or "", raw.get("status") == "failed")
    fields = {key: raw.get(key) for key in ("tools", "approve", "reason")}
    if type(output) is not dict:
        return ToolResult(call_id, encode(filled(fields | {"output": output})).decode())
    image = openai_server.image(take(output, "image_url", str), take(output, "file_id", str), None)
    checks = filled({"acknowledged_safety_checks": raw.get("acknowledged_safety_checks")})
    return ToolResult(call_id, [image, encode(checks).decode()] if checks else [image])


def _part(kind: str, raw: Raw) -> Part | None:
    if kind == "input_image":
        url, file_id = take(raw, "image_url", str), take(raw, "file_id", str)
        return openai_server.image(url, file_id, take(raw, "detail", str))
    if kind == "input_file":
        return openai_server.file(raw)
    if kind not in ("input_text", "output_text", "text", "refusal"):
        return None
    text: str = need(raw, "refusal" if kind == "refusal" else "text", str)
    for key in _ECHOED if raw else ():
        raw.pop(key, None)
    return text


def _tool(importer: Importer, raw: Raw) -> AnyTool:
    kind = need(raw, "type", str)
    if kind == "function":
        return openai_server.function_tool(raw, importer)
    if kind == "custom":
        return openai_server.custom_tool(raw)
    return importer.native_tool({"type": kind, **raw})
