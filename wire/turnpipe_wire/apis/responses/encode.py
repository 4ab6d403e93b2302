"""A request as a Responses body."""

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
from turnpipe_wire.schema.hints import Schema
from turnpipe_wire.servers.target import Target
from turnpipe_wire.values.items import Item
from turnpipe_wire.values.request import TOOL_MODES, LLMRequest
from turnpipe_wire.values.tools import (
    AnyTool,
    CustomTool,
    ImageGeneration,
    NativeTool,
    Tool,
    WebSearch,
)

from .turns import alternating, input_items


def encode(request: LLMRequest, history: Sequence[Item], target: Target) -> JsonObject:
    body: JsonObject = {"model": request.model}
    instructions, items = instructions_for(request, target), input_items(history, target)
    if target.profile.alternating_roles:
        instructions, items = alternating(instructions, items)
    if instructions and target.model.caches_instructions:
        body["instructions"] = instructions
    elif instructions:
        items.insert(0, {"type": "message", "role": "developer", "content": instructions})
    body["input"] = items
    body["store"] = False
    if target.model.reasons:
        body["include"] = ("reasoning.encrypted_content",)
    if request.logprobs is not None:
        body["include"] = (*body.get("include", ()), "message.output_text.logprobs")
        body["top_logprobs"] = request.logprobs
    if request.tools:
        body["tools"] = wire_tools(request, target, _tool).for_body(request)
        if request.tool_choice:
            body["tool_choice"] = _tool_choice(request.tool_choice, request.tools)
        if request.parallel_tool_calls is not None:
            body["parallel_tool_calls"] = request.parallel_tool_calls
    if request.schema is not None:
        body["text"] = {"format": _text_format(request.schema, target)}
    if request.reasoning_effort:
        body["reasoning"] = {"effort": request.reasoning_effort}
    if request.show_reasoning and target.model.reasons:
        body.setdefault("reasoning", {})["summary"] = "auto"
    if request.cache_key:
        body["prompt_cache_key"] = short_cache_key(request.cache_key)
    if target.model.caches_when_asked:
        add_cache_mark(body, request, target)
    if request.max_output_tokens is not None:
        body["max_output_tokens"] = request.max_output_tokens
    if request.temperature is not None:
        body["temperature"] = request.temperature
    if request.top_p is not None:
        body["top_p"] = request.top_p
    return body


def _text_format(schema: Schema, target: Target) -> JsonObject:
    if target.profile.structured_output == "json_object":
        return {"type": "json_object"}
    return {"type": "json_schema", **schema_format(schema, target)}


def _tool(tool: Tool | CustomTool | WebSearch | ImageGeneration, target: Target) -> JsonObject:
    wire: JsonObject
    if isinstance(tool, Tool):
        schema, strict = parameters_of(tool, target)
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
