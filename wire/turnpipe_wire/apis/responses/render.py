"""A scripted reply as OpenAI's Responses server would send it."""

from collections.abc import Iterator, Sequence
from typing import Any

from turnpipe_wire.apis.script import Frame, Reply, arguments_text, frame
from turnpipe_wire.decode.decoder import Raw
from turnpipe_wire.values.items import ToolCall

_ID = "scripted" + "0" * 42
# For each kind of item: what streams in it, and the fields that are empty when it is announced.
_STREAMS: dict[str, tuple[str, str, Raw]] = {
    "reasoning": ("reasoning_summary_text", "text", {"summary": []}),
    "message": ("output_text", "text", {"content": [], "status": "in_progress"}),
    "function_call": ("function_call_arguments", "arguments", {"arguments": ""}),
    "custom_tool_call": ("custom_tool_call_input", "input", {"input": ""}),
}
_PARTS: dict[str, tuple[str, str, Raw]] = {
    "reasoning": ("reasoning_summary_part", "summary", {"summary_index": 0}),
    "message": ("content_part", "content", {"content_index": 0, "logprobs": []}),
}


def stream(reply: Reply, model: str) -> Iterator[Frame]:
    for number, (name, fields) in enumerate(_events(reply, model)):
        event = {"type": f"response.{name}", **fields, "sequence_number": number}
        yield frame(event, is_delta="delta" in fields)


def body(reply: Reply, model: str) -> dict[str, Any]:
    reason = {"length": "max_output_tokens", "refusal": "content_filter"}.get(reply.finish)
    usage = reply.usage
    counts = {
        "input_tokens": usage.input_tokens,
        "input_tokens_details": {
            "cached_tokens": usage.cached_tokens,
            "cache_write_tokens": usage.cache_write_tokens,
        },
        "output_tokens": usage.output_tokens,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        "total_tokens": usage.input_tokens + usage.output_tokens,
    }
    return {
        "id": f"resp_{_ID}",
        "object": "response",
        "created_at": 1_800_000_000,
        "status": "incomplete" if reason else "completed",
        "error": None,
        "incomplete_details": {"reason": reason} if reason else None,
        "model": model,
        "output": [item for item, _ in _items(reply)],
        "parallel_tool_calls": True,
        "store": False,
        "tool_choice": "auto",
        "tools": [],
        "usage": counts if usage.reported else None,
    }


def _events(reply: Reply, model: str) -> Iterator[tuple[str, Raw]]:
    final = body(reply, model)
    pending: Raw = {
        "status": "in_progress",
        "output": [],
        "usage": None,
        "incomplete_details": None,
    }
    yield "created", {"response": final | pending}
    yield "in_progress", {"response": final | pending}
    for index, (item, deltas) in enumerate(_items(reply)):
        name, key, empty = _STREAMS[item["type"]]
        part_name, parts, position = _PARTS.get(item["type"], ("", "", {}))
        place = {"item_id": item["id"], "output_index": index, **position}
        yield "output_item.added", {"output_index": index, "item": item | empty}
        if parts:
            yield f"{part_name}.added", {**place, "part": item[parts][0] | {"text": ""}}
        for delta in deltas:
            yield f"{name}.delta", {**place, "delta": delta, "obfuscation": "h3JqTzK0wYb1"}
        yield f"{name}.done", {**place, key: "".join(deltas)}
        if parts:
            yield f"{part_name}.done", {**place, "part": item[parts][0]}
        yield "output_item.done", {"output_index": index, "item": item}
    yield final["status"], {"response": final}


def _items(reply: Reply) -> Iterator[tuple[Raw, Sequence[str]]]:
    item: Raw
    if deltas := reply.reasoning_deltas:
        item = {"type": "reasoning", "id": f"rs_{_ID}", "encrypted_content": "scripted"}
        yield item | {"summary": [{"type": "summary_text", "text": "".join(deltas)}]}, deltas
    if deltas := reply.text_deltas:
        item = {"type": "message", "id": f"msg_{_ID}", "role": "assistant", "status": "completed"}
        part = {"type": "output_text", "annotations": [], "logprobs": [], "text": "".join(deltas)}
        yield item | {"content": [part]}, deltas
    for number, call in enumerate(reply.calls):
        kind = "function_call" if isinstance(call, ToolCall) else "custom_tool_call"
        item = {"type": kind, "id": f"fc_{_ID}{number}", "call_id": call.id, "name": call.name}
        yield item | {_STREAMS[kind][1]: arguments_text(call)}, reply.fragments(call)
