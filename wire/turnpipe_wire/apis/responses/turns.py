"""A history as Responses input items."""

from collections.abc import Sequence
from itertools import dropwhile, groupby, takewhile
from typing import Any

from turnpipe_wire.apis.openai_shared import (
    data_url,
    inline_file,
    joined_content,
    result_content,
)
from turnpipe_wire.encode.imported import imported_state, with_imported_parts
from turnpipe_wire.encode.post import JsonObject
from turnpipe_wire.errors import RequestError
from turnpipe_wire.jsonio import encode as to_json
from turnpipe_wire.servers.target import Target
from turnpipe_wire.values.items import (
    Call,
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
from turnpipe_wire.values.media import Image

from . import native


def input_items(history: Sequence[Item], target: Target) -> list[JsonObject]:
    """Reasoning goes back only with what followed it, and item ids only with their reasoning."""
    wire: list[JsonObject] = []
    custom_calls = set()
    issuer, takes_custom_calls = target.issuer, "custom" in target.profile.tool_kinds
    answers: dict[str, JsonObject] = {}  # These answer calls of the provider's own tools.
    results: dict[str, ToolResult] | None = None
    reasoning: list[JsonObject] = []  # Waits for an item to follow it.
    reasoning_id = None
    item: Any
    for item in history:
        kind = type(item)
        if kind is ToolResult or (kind is Message and item.role != "assistant"):
            if kind is Message:
                content = item.content if type(item.content) is str else _content(item.content)
                wire.append({"type": "message", "role": item.role, "content": content})
                if item.opaque and (state := imported_state(item, target)):
                    if "content" in state:
                        wire[-1]["content"] = with_imported_parts(item, state, _part)
                    wire[-1] |= state
            elif answers and item.call_id in answers:
                wire.append(answers[item.call_id])
            else:
                output = item.content
                if item.is_error or type(output) is not str:
                    output = _output(item)
                is_custom = item.call_id in custom_calls
                name = "custom_tool_call_output" if is_custom else "function_call_output"
                wire.append({"type": name, "call_id": item.call_id, "output": output})
            if reasoning_id or reasoning:
                reasoning, reasoning_id = [], None
            continue
        own = item.opaque
        if own and own.origin != issuer and not target.issued(own):
            own = None
        if kind is Reasoning:
            if own and _can_replay(own, target):
                reasoning.append({"summary": [], **own.data})
                reasoning_id = own.data.get("id")
            continue
        intact = own is not None and own.bound_to in (None, reasoning_id)
        entry: JsonObject | None
        if kind is Message:
            text = item.content if type(item.content) is str else item.text
            if intact and "id" in own.data:
                entry = _issued_message(item, text, own)
            else:
                entry = {"type": "message", "role": "assistant", "content": text} if text else None
        elif kind is ToolCall and own and "type" in own.data:  # It is a provider's own tool.
            results = results or {r.call_id: r for r in history if type(r) is ToolResult}
            if answer := native.answer(own.data, results[item.id]):
                entry, answers[item.id] = native.replayed(own.data, item.id, intact), answer
            else:  # As a function's call it takes any result, such as an error with no screenshot.
                entry, intact = _function_call(item), False
            own = None
        elif kind is ToolCall or (kind is CustomToolCall and not (own or takes_custom_calls)):
            entry = _function_call(item)
        elif kind is CustomToolCall:
            custom_calls.add(item.id)
            call = {"call_id": item.id, "name": item.name, "input": item.input}
            entry = {"type": "custom_tool_call", **call}
        else:
            entry = _provider_item(item, own, intact)
        if own and entry:
            entry |= own.data if intact else {k: v for k, v in own.data.items() if k != "id"}
        if reasoning:
            if entry and intact:
                wire += reasoning
            else:
                reasoning_id = None
            reasoning = []
        if kind is Message and own is None and entry and wire and "name" in wire[-1]:
            wire.insert(_before_calls(wire), entry)
        elif entry:
            wire.append(entry)
    return wire


def alternating(
    instructions: str | None, items: list[JsonObject]
) -> tuple[str | None, list[JsonObject]]:
    """Join neighbours of one role, and make the leading system messages part of *instructions*."""
    leading = list(takewhile(lambda item: item.get("role") in ("system", "developer"), items))
    texts = [
        content if isinstance(content, str) else "".join(p.get("text", "") for p in content)
        for content in (instructions or "", *(item["content"] for item in leading))
    ]
    joined: list[JsonObject] = []
    for role, group in groupby(items[len(leading) :], lambda item: item.get("role")):
        run = list(group)
        if role and len(run) > 1:
            text_type = "output_text" if role == "assistant" else "input_text"
            run = [run[0] | {"content": joined_content([i["content"] for i in run], text_type)}]
        joined += run
    return "\n\n".join(dropwhile(lambda text: not text, texts)) or None, joined


def _function_call(call: Call) -> JsonObject:
    arguments = to_json(call.arguments).decode()
    return {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": arguments}


def _before_calls(wire: list[JsonObject]) -> int:
    """Some servers refuse text between a call and its result."""
    position = len(wire)
    while position and "name" in (last := wire[position - 1]):
        if "call_id" not in last or "id" in last:
            break
        position -= 1
    return position


def _can_replay(reasoning: Opaque, target: Target) -> bool:
    """With `store: false` an id alone cannot be resolved, so the item must carry its state.

    An imported item goes back as it came, since its response may have been stored.
    """
    policy, data = target.profile.replay_reasoning, reasoning.data
    in_the_clear = policy == "always" and data.get("content")
    is_imported = reasoning.origin == "responses"
    return policy != "never" and bool(data.get("encrypted_content") or in_the_clear or is_imported)


def _issued_message(message: Message, text: str, own: Opaque) -> JsonObject | None:
    """Return an assistant's message in the form that goes with its id."""
    if not (text or own.bound_to):
        return None
    annotations = [citation.opaque.data for citation in message.citations if citation.opaque]
    part: JsonObject = {"type": "output_text", "text": text, "annotations": annotations}
    if message.refusal:
        part = {"type": "refusal", "refusal": text}
    return {"type": "message", "role": "assistant", "status": "completed", "content": [part]}


def _provider_item(
    item: HostedToolCall | OpaqueItem, own: Opaque | None, intact: bool
) -> JsonObject | None:
    if own is None:
        return None
    # Without its reasoning an item must lose its id, which only these can do.
    if not (intact or _stands_without_id(own.data)):
        return None
    entry = {"type": own.data.get("type")}
    if isinstance(item, HostedToolCall) and item.image:
        if item.image.data is None:
            raise RequestError("the history holds a generated image: give the LLM `artifacts=`")
        entry["result"] = item.image.data
    return entry


def _stands_without_id(data: JsonObject) -> bool:
    return "encrypted_content" in data or data.get("type") in (
        "apply_patch_call",
        "shell_call",
        "shell_call_output",
        "tool_search_call",
        "tool_search_output",
    )


def _output(result: ToolResult) -> str | list[JsonObject]:
    content = result_content(result)
    only_text = isinstance(content, str) or all(isinstance(part, str) for part in content)
    return text_of(content) if only_text else _content(content)


def _content(content: Content) -> list[JsonObject]:
    return [_part(part) for part in content if part]


def _part(part: Part) -> JsonObject:
    if isinstance(part, str):
        return {"type": "input_text", "text": part}
    source: JsonObject
    if part.file_id:
        source = {"file_id": part.file_id}
    elif isinstance(part, Image):
        source = {"image_url": part.url or data_url(part)}
    else:
        source = {"file_url": part.url} if part.url else inline_file(part)
    if isinstance(part, Image):
        return {"type": "input_image", **source, "detail": part.detail or "auto"}
    return {"type": "input_file", **source}
