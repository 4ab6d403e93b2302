"""A request as a Chat Completions body."""

from collections.abc import Sequence

from turnpipe_wire.apis.openai_shared import (
    add_cache_mark,
    instructions_for,
    parameters_of,
    schema_format,
    short_cache_key,
    wants_json_object,
)
from turnpipe_wire.encode.post import JsonObject
from turnpipe_wire.encode.tools import wire_tools
from turnpipe_wire.errors import RequestError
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
    if wants_json_object(request, target):
        body["response_format"] = {"type": "json_object"}
    elif request.schema is not None:
        schema = schema_format(request.schema, target)
        body["response_format"] = {"type": "json_schema", "json_schema": schema}
    for path, value in (
        (profile.max_tokens_field, request.max_output_tokens),
        (profile.effort_field, request.reasoning_effort),
        (profile.show_reasoning_field, request.show_reasoning or None),
        ("temperature", request.temperature),
        ("top_p", request.top_p),
        ("stop", request.stop or None),
        (profile.seed_field, request.seed),
        (
            profile.cache_key_field,
            short_cache_key(request.cache_key) if request.cache_key else None,
        ),
    ):
        if value is not None and path:
            _set(body, path, value)
    if request.logprobs is not None:
        body["logprobs"] = True
        if request.logprobs:
            body["top_logprobs"] = request.logprobs
    if target.model.caches_when_asked:
        add_cache_mark(body, request, target)
    if streaming:
        body["stream_options"] = {"include_usage": True}
    return body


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


def _set(body: JsonObject, dotted_path: str, value: object) -> None:
    *parents, key = dotted_path.split(".")
    for parent in parents:
        body = body.setdefault(parent, {})
    body[key] = value
