"""A Chat Completions body as a request."""

from functools import partial
from typing import Any

from turnpipe_wire.apis import openai_server
from turnpipe_wire.decode.decoder import Raw, member, text_or_none
from turnpipe_wire.serve.fields import (
    each,
    need,
    refuse_rest,
    strings,
    take,
    unsupported,
)
from turnpipe_wire.serve.importer import Importer
from turnpipe_wire.values.items import Call, CustomToolCall, Message, Part, ToolCall, ToolResult
from turnpipe_wire.values.tools import AnyTool

# These are in a reply's message, or an SDK adds them to it. A server does not read them.
_ECHOED = ("annotations", "parsed")


def parse(body: Raw, importer: Importer) -> None:
    each(need(body, "messages", list), "messages", partial(_message, importer))
    items, options = importer.items, importer.options
    if items and type(first := items[0]) is Message and first.role == "system" and not first.opaque:
        options["instructions"] = items.pop(0).text
    tools = take(body, "tools", list)
    options["tools"] = each(tools, "tools", partial(_tool, importer)) if tools else ()
    limit, older_limit = take(body, "max_completion_tokens", int), take(body, "max_tokens", int)
    options["max_output_tokens"] = older_limit if limit is None else limit
    importer.with_usage = bool(member(take(body, "stream_options", dict), "include_usage"))
    if body:  # Most requests have nothing more.
        _options(body, importer)


def _options(body: Raw, importer: Importer) -> None:
    options = importer.options
    openai_server.read_tool_choice(body, importer)
    openai_server.read_options(body, importer)
    options.update(
        reasoning_effort=take(body, "reasoning_effort", str),
        stop=strings(take(body, "stop", str, list), "stop"),
        seed=take(body, "seed", int),
    )
    if type(body.get("logprobs")) is bool:
        top = take(body, "top_logprobs", int)
        options["logprobs"] = top or 0 if body.pop("logprobs") else None
    form = body.get("response_format")
    openai_server.spell_output(importer, member(form, "json_schema") or form, body.get("verbosity"))
    if type(schema := member(member(form, "json_schema"), "schema")) is dict:
        importer.spell({"response_format": body.pop("response_format")}, schema=schema)


def _message(importer: Importer, raw: Raw) -> None:
    role = need(raw, "role", str)
    if len(raw) == 1 and role in ("user", "assistant") and type(raw.get("content")) is str:
        importer.items.append(Message(role, raw["content"]))  # Most messages are only this.
        return
    if role == "assistant":
        _assistant_turn(importer, raw)
        return
    given = need(raw, "content", str, list)
    if role == "tool":
        raw.pop("name", None)  # The call has it.
        importer.items.append(
            ToolResult(need(raw, "tool_call_id", str), importer.content(given, _part))
        )
        refuse_rest(raw)
    elif role == "user":
        importer.items.append(importer.prompt(role, given, _part, importer.note(raw, "messages")))
    elif role in ("system", "developer"):
        state = importer.rest_as_state(raw, "messages")
        content = importer.content(given, _part)
        parts = [content] if isinstance(content, str) else content
        importer.items += [Message(role, part, opaque=state) for part in parts]  # type: ignore[arg-type]
    else:
        raise unsupported(f"role: {role}")


def _assistant_turn(importer: Importer, raw: Raw) -> None:
    content, calls = take(raw, "content", str, list), take(raw, "tool_calls", list)
    refusal = state = None
    if type(content) is list:
        thoughts = [part for part in content if member(part, "type") == "thinking"]
        each(thoughts, "content", partial(_thinking_part, importer))
        content = importer.content([part for part in content if part != {}], _part)
    if raw:
        _reasoning(importer, raw)
        refusal = take(raw, "refusal", str)
        for key in _ECHOED:
            raw.pop(key, None)
        name = take(raw, "name", str)  # Frameworks name their agents, and no answer depends on it.
        rest = importer.note(raw, "messages") | ({"name": name} if name else {})
        state = importer.state(rest) if rest else None
    if content or state:
        importer.items.append(Message("assistant", content or "", opaque=state))
    if refusal:
        importer.items.append(Message("assistant", refusal, refusal=True))
    if calls:
        importer.items += each(calls, "tool_calls", partial(_call, importer))


def _thinking_part(importer: Importer, raw: Raw) -> None:
    thinking = need(raw, "thinking", str, list)
    texts = [thinking] if type(thinking) is str else each(thinking, "thinking", _text)
    importer.add_reasoning("".join(texts), {"field": "content"})
    raw.clear()


def _reasoning(importer: Importer, raw: Raw) -> None:
    state: dict[str, Any] = {}
    text = ""
    for field in "reasoning", "reasoning_content":
        if (given := take(raw, field, str)) is not None and (given or not text):
            state |= {state["field"]: text} if state else {}  # Some clients send both.
            state["field"], text = field, given
    details = take(raw, "reasoning_details", list) or ()
    if details := [d for d in details if not importer.add_seal(text_or_none(member(d, "data")))]:
        state["reasoning_details"] = details
    if extra_content := take(raw, "extra_content", dict):
        state["extra_content"] = extra_content
    if state:
        importer.add_reasoning(text, state)


def _call(importer: Importer, raw: Raw) -> Call:
    call_id, kind = need(raw, "id", str), take(raw, "type", str)
    raw.pop("index", None)
    if kind == "custom":
        custom = need(raw, "custom", dict)
        refuse_rest(raw)
        name, text = need(custom, "name", str), need(custom, "input", str)
        return CustomToolCall(call_id, name, text, importer.state({}))
    function = need(raw, "function", dict)
    name = need(function, "name", str)
    arguments = openai_server.arguments_of(take(function, "arguments", str, dict))
    if function:
        function.pop("parsed_arguments", None)  # The SDK adds it.
        refuse_rest(function)
    state = importer.rest_as_state(raw, "tool_calls") if raw else None
    return ToolCall(call_id, name, arguments, state)


def _text(raw: Raw) -> str:
    text: str = need(raw, "text", str)
    return text


def _part(kind: str, raw: Raw) -> Part | None:
    if kind in ("text", "refusal"):
        text: str = need(raw, kind, str)
        return text
    if kind not in ("image_url", "file"):
        return None
    source = need(raw, kind, dict, str)
    source = source if type(source) is dict else {"url": source}
    part: Part
    if kind == "file":
        part = openai_server.file(source)
    else:
        part = openai_server.image(need(source, "url", str), None, take(source, "detail", str))
    refuse_rest(source)
    return part


def _tool(importer: Importer, raw: Raw) -> AnyTool:
    kind = take(raw, "type", str) or "function"
    if kind not in ("function", "custom"):
        return importer.native_tool({"type": kind, **raw})
    definition = need(raw, kind, dict)
    if raw:
        importer.note_cache_mark(raw)
        refuse_rest(raw)
    if kind == "custom":
        return openai_server.custom_tool(definition)
    return openai_server.function_tool(definition, importer)
