"""A request as a Chat Completions body."""

from collections.abc import Sequence

from turnpipe_wire.apis.openai_shared import (
    add_cache_mark,
    instructions_for,
    parameters_of,
    schema_format,
    short_cache_key,
)
from turnpipe_wire.encode.post import JsonObject
from turnpipe_wire.encode.tools import wire_tools
from turnpipe_wire.errors import RequestError
from turnpipe_wire.schema.hints import Schema
from turnpipe_wire.servers.target import Target
from turnpipe_wire.values.items import Item
from turnpipe_wire.values.request import TOOL_MODES, LLMRequest
from turnpipe_wire.values.tools import CustomTool, Tool

from .turns import Turns


def encode(
    request: LLMRequest, history: Sequence[Item], target: Target, streaming: bool
) -> JsonObject:
    profile = target.profile
    messages = Turns(target).build(instructions_for(request, target), history)
    body: JsonObject = {"model": request.model, "messages": messages}
    if request.tools:
        if target.model.chat_tools != "always":
            _check_reasoning_is_off(request, target.model.chat_tools)
        body["tools"] = wire_tools(request, target, _tool).for_body(request)
        if choice := request.tool_choice:
            body["tool_choice"] = choice if choice in TOOL_MODES else _named(choice, request)
        if request.parallel_tool_calls is not None:
            body["parallel_tool_calls"] = request.parallel_tool_calls
    if request.schema is not None:
        body["response_format"] = _response_format(request.schema, target)
    if request.max_output_tokens is not None:
        _set(body, profile.max_tokens_field, request.max_output_tokens)
    if request.reasoning_effort is not None:
        _set(body, profile.effort_field, request.reasoning_effort)
    if request.show_reasoning:
        _set(body, profile.show_reasoning_field, True)
    if request.temperature is not None:
        body["temperature"] = request.temperature
    if request.top_p is not None:
        body["top_p"] = request.top_p
    if request.stop:
        body["stop"] = request.stop
    if request.seed is not None:
        _set(body, profile.seed_field, request.seed)
    if request.cache_key:
        _set(body, profile.cache_key_field, short_cache_key(request.cache_key))
    if request.logprobs is not None:
        body["logprobs"] = True
        if request.logprobs:
            body["top_logprobs"] = request.logprobs
    if target.model.caches_when_asked:
        add_cache_mark(body, request, target)
    if streaming:
        body["stream_options"] = {"include_usage": True}
    return body


def _response_format(schema: Schema, target: Target) -> JsonObject:
    if target.profile.structured_output == "json_object":
        return {"type": "json_object"}
    return {"type": "json_schema", "json_schema": schema_format(schema, target)}


def _check_reasoning_is_off(request: LLMRequest, rule: str) -> None:
    effort = (request.extra or {}).get("reasoning_effort", request.reasoning_effort)
    if rule == "never" or (effort != "none" and (effort or rule == "with_effort_none")):
        other_way = "" if rule == "never" else ', or reasoning_effort="none"'
        raise RequestError(
            f"{request.model} cannot call tools on chat_completions while it reasons: "
            f'use api="responses"{other_way}'
        )


def _tool(tool: Tool | CustomTool, target: Target) -> JsonObject:
    inner: JsonObject = {"name": tool.name}
    if tool.description:
        inner["description"] = tool.description
    if isinstance(tool, CustomTool):
        if tool.grammar:
            grammar = {"syntax": tool.syntax, "definition": tool.grammar}
            inner["format"] = {"type": "grammar", "grammar": grammar}
        return {"type": "custom", "custom": inner}
    inner["parameters"], strict = parameters_of(tool, target)
    if tool.strict:
        inner["strict"] = strict
    return {"type": "function", "function": inner, **tool.options}


def _named(name: str, request: LLMRequest) -> JsonObject:
    is_custom = any(type(tool) is CustomTool and tool.name == name for tool in request.tools)
    kind = "custom" if is_custom else "function"
    return {"type": kind, kind: {"name": name}}


def _set(body: JsonObject, dotted_path: str | None, value: object) -> None:
    """A profile gives no path for an option that its server does not need."""
    if not dotted_path:
        return
    *parents, key = dotted_path.split(".")
    for parent in parents:
        body = body.setdefault(parent, {})
    body[key] = value
