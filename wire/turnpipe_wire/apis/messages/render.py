"""A scripted reply as Anthropic's Messages server would send it."""

from collections.abc import Iterator, Sequence
from typing import Any

from turnpipe_wire.apis.script import Frame, Reply, frame
from turnpipe_wire.decode.decoder import Raw
from turnpipe_wire.values.items import ToolCall

# For each kind of block: its delta's type and key, and the fields that are empty at its start.
_STREAMS: dict[str, tuple[str, str, Raw]] = {
    "thinking": ("thinking_delta", "thinking", {"thinking": "", "signature": ""}),
    "text": ("text_delta", "text", {"text": ""}),
    "tool_use": ("input_json_delta", "partial_json", {"input": {}}),
}


def stream(reply: Reply, model: str) -> Iterator[Frame]:
    final = body(reply, model)
    yield frame({"type": "message_start", "message": final | {"content": [], "stop_reason": None}})
    yield frame({"type": "ping"})
    for index, (block, deltas) in enumerate(_blocks(reply)):
        kind, key, empty = _STREAMS[block["type"]]
        event = {"type": "content_block_delta", "index": index}
        yield frame({"type": "content_block_start", "index": index, "content_block": block | empty})
        for text in deltas:
            yield frame({**event, "delta": {"type": kind, key: text}}, is_delta=True)
        if signature := block.get("signature"):
            yield frame({**event, "delta": {"type": "signature_delta", "signature": signature}})
        yield frame({"type": "content_block_stop", "index": index})
    ending = {"stop_reason": final["stop_reason"], "stop_sequence": None}
    yield frame({"type": "message_delta", "delta": ending, "usage": final["usage"]})
    yield frame({"type": "message_stop"})


def body(reply: Reply, model: str) -> dict[str, Any]:
    usage = reply.usage
    counts = {
        "input_tokens": usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens,
        "cache_creation_input_tokens": usage.cache_write_tokens,
        "cache_read_input_tokens": usage.cached_tokens,
        "output_tokens": usage.output_tokens,
        "output_tokens_details": {"thinking_tokens": usage.reasoning_tokens},
    }
    reasons = {"length": "max_tokens", "refusal": "refusal", "pause": "pause_turn"}
    return {
        "id": "msg_scripted0000000000000000",
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": [block for block, _ in _blocks(reply)],
        "stop_reason": reasons.get(reply.finish, "tool_use" if reply.calls else "end_turn"),
        "stop_sequence": None,
        "usage": counts if usage.reported else None,
    }


def _blocks(reply: Reply) -> Iterator[tuple[Raw, Sequence[str]]]:
    if deltas := reply.reasoning_deltas:
        yield {"type": "thinking", "thinking": "".join(deltas), "signature": "scripted"}, deltas
    if deltas := reply.text_deltas:
        yield {"type": "text", "text": "".join(deltas)}, deltas
    for call in reply.calls:
        if not isinstance(call, ToolCall):
            raise TypeError("the messages API has no custom tool calls")
        block = {"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments}
        yield block, reply.fragments(call)
