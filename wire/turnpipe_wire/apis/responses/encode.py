"""A request as a Responses body."""

import hashlib
from collections.abc import Sequence

from turnpipe_wire.apis.openai_shared import (
    STRICT,
    instructions_for,
    schema_format,
    wants_json_object,
)
from turnpipe_wire.encode.post import JsonObject
from turnpipe_wire.jsonio import encode as to_json
from turnpipe_wire.schema.strict import strict_if_possible
from turnpipe_wire.servers.target import Target
from turnpipe_wire.values.items import Item
from turnpipe_wire.values.request import TOOL_MODES, LLMRequest
from turnpipe_wire.values.tools import AnyTool, CustomTool, NativeTool, Tool, WebSearch

from .turns import input_items

_MAX_CACHE_KEY = 64


def encode(request: LLMRequest, history: Sequence[Item], target: Target) -> JsonObject:
    body: JsonObject = {"model": request.model}
    if instructions := instructions_for(request, target):
        body["instructions"] = instructions
    body["input"] = input_items(history, target)
    body["store"] = False
    body["include"] = ("reasoning.encrypted_content",)
    if request.logprobs is not None:
        body["include"] += ("message.output_text.logprobs",)
        body["top_logprobs"] = request.logprobs
    if request.tools:
        body["tools"] = [_tool(tool) for tool in request.tools]
        if request.tool_choice:
            body["tool_choice"] = _tool_choice(request.tool_choice, request.tools)
        if request.parallel_tool_calls is not None:
            body["parallel_tool_calls"] = request.parallel_tool_calls
    if wants_json_object(request, target):
        body["text"] = {"format": {"type": "json_object"}}
    elif request.schema is not None:
        body["text"] = {"format": {"type": "json_schema", **schema_format(request.schema)}}
    if request.reasoning_effort:
        body["reasoning"] = {"effort": request.reasoning_effort}
    if request.show_reasoning:
        body.setdefault("reasoning", {})["summary"] = "auto"
    if key := request.cache_key:
        too_long = len(key) > _MAX_CACHE_KEY
        body["prompt_cache_key"] = hashlib.sha256(to_json(key)).hexdigest() if too_long else key
    for option in "max_output_tokens", "temperature", "top_p":
        if (value := getattr(request, option)) is not None:
            body[option] = value
    return body


def _tool(tool: AnyTool) -> JsonObject:
    wire: JsonObject
    if isinstance(tool, NativeTool):
        return tool.definition
    if isinstance(tool, Tool):
        schema, strict = (
            strict_if_possible(tool.parameters, STRICT) if tool.strict else (tool.parameters, False)
        )
        wire = {"type": "function", "name": tool.name, "parameters": schema, "strict": strict}
    elif isinstance(tool, CustomTool):
        wire = {"type": "custom", "name": tool.name}
        if tool.grammar:
            wire["format"] = {"type": "grammar", "syntax": tool.syntax, "definition": tool.grammar}
    elif isinstance(tool, WebSearch):
        domains = tool.allowed_domains
        filters = {"filters": {"allowed_domains": domains}} if domains else {}
        return {"type": tool.name, **filters, **tool.options}
    else:
        settings = {"size": tool.size, "quality": tool.quality, "output_format": tool.output_format}
        return {"type": tool.name, **{k: v for k, v in settings.items() if v}, **tool.options}
    if tool.description:
        wire["description"] = tool.description
    return wire | tool.options if isinstance(tool, Tool) and tool.options else wire


def _tool_choice(choice: str, tools: Sequence[AnyTool]) -> str | JsonObject:
    if choice in TOOL_MODES:
        return choice
    tool = next(tool for tool in tools if tool.name == choice)
    if isinstance(tool, Tool | CustomTool):
        return {"type": "function" if isinstance(tool, Tool) else "custom", "name": choice}
    if isinstance(tool, WebSearch):  # The API's list of hosted choices lacks web_search.
        return {"type": "allowed_tools", "mode": "required", "tools": [{"type": choice}]}
    if isinstance(tool, NativeTool):
        return {k: v for k, v in tool.definition.items() if k in ("type", "server_label", "name")}
    return {"type": choice}
