"""A request as a Responses body."""

import hashlib
from collections.abc import Sequence
from typing import Any

from ..codec import Body, Target
from ..errors import RequestError
from ..items import (
    Content,
    CustomToolCall,
    HostedToolCall,
    Item,
    Message,
    Opaque,
    OpaqueItem,
    Part,
    Reasoning,
    ToolCall,
    ToolResult,
    text_of,
)
from ..jsonio import encode as to_json
from ..media import Image
from ..openai_shared import (
    STRICT,
    data_url,
    inline_file,
    instructions_for,
    result_content,
    schema_format,
    text_files_as_text,
    wants_json_object,
)
from ..request import TOOL_MODES, LLMRequest
from ..strict import strict_if_possible
from ..tools import AnyTool, CustomTool, Tool, WebSearch

_MAX_CACHE_KEY = 64
_PLAIN_CALL = {"call_id", "name"}


def encode(request: LLMRequest, history: Sequence[Item], target: Target) -> Body:
    body: Body = {"model": request.model}
    if instructions := instructions_for(request, target):
        body["instructions"] = instructions
    body["input"] = _input(history, target)
    body["store"] = False
    body["include"] = ("reasoning.encrypted_content",)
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


def _input(history: Sequence[Item], target: Target) -> list[Body]:
    """Reasoning goes back only with what followed it, and item ids only with their reasoning."""
    wire: list[Body] = []
    custom_calls = set()
    reasoning: list[Body] = []  # Waits for an item to follow it.
    reasoning_id = None
    origin = target.origin
    item: Any
    for item in history:
        kind = type(item)
        if kind is ToolResult or (kind is Message and item.role != "assistant"):
            if kind is Message:
                content = item.content if type(item.content) is str else _content(item.content)
                wire.append({"type": "message", "role": item.role, "content": content})
            else:
                wire.append(_result(item, item.call_id in custom_calls))
            if reasoning_id or reasoning:
                reasoning, reasoning_id = [], None
            continue
        own = item.opaque if item.opaque and item.opaque.origin == origin else None
        if kind is Reasoning:
            if own and _can_replay(own.data, target):
                reasoning.append({"summary": [], **own.data})
                reasoning_id = own.data.get("id")
            continue
        intact = own is not None and own.bound_to in (None, reasoning_id)
        if kind is ToolCall:
            arguments = to_json(item.arguments).decode()
            entry: Body | None = {
                "type": "function_call",
                "call_id": item.id,
                "name": item.name,
                "arguments": arguments,
            }
        elif kind is CustomToolCall:
            custom_calls.add(item.id)
            call = {"call_id": item.id, "name": item.name, "input": item.input}
            entry = {"type": "custom_tool_call", **call}
        elif kind is Message:
            entry = _assistant_message(item, own if intact else None)
        else:
            entry = _provider_item(item, own, intact)
        if entry and own:
            entry |= own.data if intact else {k: v for k, v in own.data.items() if k != "id"}
        if reasoning:
            if entry and intact:
                wire += reasoning
            else:
                reasoning_id = None
            reasoning = []
        if entry and kind is Message and own is None:
            # Some servers refuse text between a call and its result.
            position = len(wire)
            while (
                position
                and wire[position - 1].keys() >= _PLAIN_CALL
                and "id" not in wire[position - 1]
            ):
                position -= 1
            wire.insert(position, entry)
        elif entry:
            wire.append(entry)
    return wire


def _can_replay(reasoning: Body, target: Target) -> bool:
    """With `store: false` an id alone cannot be resolved, so the item must carry its state."""
    policy = target.profile.replay_reasoning
    in_the_clear = policy == "always" and reasoning.get("content")
    return policy != "never" and bool(reasoning.get("encrypted_content") or in_the_clear)


def _assistant_message(message: Message, own: Opaque | None) -> Body | None:
    text = message.text
    if not (own and "id" in own.data):
        return {"type": "message", "role": "assistant", "content": text} if text else None
    if not (text or own.bound_to):
        return None
    annotations = [citation.opaque.data for citation in message.citations if citation.opaque]
    part: Body = {"type": "output_text", "text": text, "annotations": annotations}
    if message.refusal:
        part = {"type": "refusal", "refusal": text}
    return {"type": "message", "role": "assistant", "status": "completed", "content": [part]}


def _provider_item(
    item: HostedToolCall | OpaqueItem, own: Opaque | None, intact: bool
) -> Body | None:
    if own is None:
        return None
    # Without its reasoning an item must lose its id, which only these can do.
    if not intact and (isinstance(item, HostedToolCall) or not _stands_without_id(own.data)):
        return None
    entry = {"type": own.data.get("type")}
    if isinstance(item, HostedToolCall) and item.image:
        if item.image.data is None:
            raise RequestError("the history holds a generated image: give the LLM `artifacts=`")
        entry["result"] = item.image.data
    return entry


def _stands_without_id(data: Body) -> bool:
    return "encrypted_content" in data or data.get("type") in (
        "apply_patch_call",
        "shell_call",
        "shell_call_output",
        "tool_search_call",
        "tool_search_output",
    )


def _result(result: ToolResult, custom: bool) -> Body:
    output: Any = result.content
    if result.is_error or type(output) is not str:
        content = result_content(result)
        only_text = isinstance(content, str) or all(isinstance(part, str) for part in content)
        output = text_of(content) if only_text else _content(content)
    kind = "custom_tool_call_output" if custom else "function_call_output"
    return {"type": kind, "call_id": result.call_id, "output": output}


def _content(content: Content) -> list[Body]:
    return [_part(part) for part in text_files_as_text(content) if part]


def _part(part: Part) -> Body:
    if isinstance(part, str):
        return {"type": "input_text", "text": part}
    source: Body
    if part.file_id:
        source = {"file_id": part.file_id}
    elif isinstance(part, Image):
        source = {"image_url": part.url or data_url(part)}
    else:
        source = {"file_url": part.url} if part.url else inline_file(part)
    if isinstance(part, Image):
        return {"type": "input_image", **source, "detail": part.detail or "auto"}
    return {"type": "input_file", **source}


def _tool(tool: AnyTool) -> Body:
    wire: Body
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
    return wire


def _tool_choice(choice: str, tools: Sequence[AnyTool]) -> str | Body:
    if choice in TOOL_MODES:
        return choice
    tool = next(tool for tool in tools if tool.name == choice)
    if isinstance(tool, Tool | CustomTool):
        return {"type": "function" if isinstance(tool, Tool) else "custom", "name": choice}
    if isinstance(tool, WebSearch):  # The API's list of hosted choices lacks web_search.
        return {"type": "allowed_tools", "mode": "required", "tools": [{"type": choice}]}
    return {"type": choice}
