"""A request as a Chat Completions body."""

from collections.abc import Sequence
from typing import Any

from turnpipe_wire.apis.openai_shared import (
    STRICT,
    instructions_for,
    schema_format,
    wants_json_object,
)
from turnpipe_wire.encode.post import JsonObject
from turnpipe_wire.schema.strict import strict_if_possible
from turnpipe_wire.servers.target import Target
from turnpipe_wire.values.items import Item
from turnpipe_wire.values.request import TOOL_MODES, LLMRequest
from turnpipe_wire.values.tools import NativeTool

from .turns import Turns


def encode(
    request: LLMRequest, history: Sequence[Item], target: Target, streaming: bool
) -> JsonObject:
    profile = target.profile
    messages = Turns(target).build(instructions_for(request, target), history)
    body: JsonObject = {"model": request.model, "messages": messages}
    if request.tools:
        body["tools"] = [_tool(tool) for tool in request.tools]
        if choice := request.tool_choice:
            named = {"type": "function", "function": {"name": choice}}
            body["tool_choice"] = choice if choice in TOOL_MODES else named
        if request.parallel_tool_calls is not None:
            body["parallel_tool_calls"] = request.parallel_tool_calls
    if wants_json_object(request, target):
        body["response_format"] = {"type": "json_object"}
    elif request.schema is not None:
        schema = schema_format(request.schema)
        body["response_format"] = {"type": "json_schema", "json_schema": schema}
    for path, value in (
        (profile.max_tokens_field, request.max_output_tokens),
        (profile.effort_field, request.reasoning_effort),
        (profile.show_reasoning_field, request.show_reasoning or None),
        ("temperature", request.temperature),
        ("top_p", request.top_p),
        ("stop", request.stop or None),
        ("seed", request.seed),
        ("logprobs", None if request.logprobs is None else True),
        ("top_logprobs", request.logprobs or None),
    ):
        if value is not None and path:
            _set(body, path, value)
    if streaming:
        body["stream_options"] = {"include_usage": True}
    return body


def _tool(tool: Any) -> JsonObject:
    if isinstance(tool, NativeTool):
        return tool.definition
    function: JsonObject = {"name": tool.name}
    if tool.description:
        function["description"] = tool.description
    function["parameters"] = tool.parameters
    if tool.strict:
        function["parameters"], function["strict"] = strict_if_possible(tool.parameters, STRICT)
    return {"type": "function", "function": function, **tool.options}


def _set(body: JsonObject, dotted_path: str, value: object) -> None:
    *parents, key = dotted_path.split(".")
    for parent in parents:
        body = body.setdefault(parent, {})
    body[key] = value
