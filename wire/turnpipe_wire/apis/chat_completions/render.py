"""A scripted reply as OpenAI's Chat Completions server would send it."""

from collections.abc import Iterator
from typing import Any

from turnpipe_wire.apis.script import Frame, Reply, arguments_text, frame
from turnpipe_wire.values.items import Call, ToolCall


def stream(reply: Reply, model: str) -> Iterator[Frame]:
    head = _head("chat.completion.chunk", model) | {"usage": None, "obfuscation": "h3JqTz"}

    def chunk(delta: dict[str, Any], finish: str | None = None, is_delta: bool = True) -> Frame:
        choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish}
        return frame({**head, "choices": [choice]}, is_delta=is_delta)

    yield chunk({"role": "assistant", "content": "", "refusal": None}, is_delta=False)
    for text in reply.reasoning_deltas:
        yield chunk({"reasoning_content": text})
    for text in reply.text_deltas:
        yield chunk({"content": text})
    for index, call in enumerate(reply.calls):
        yield chunk({"tool_calls": [{"index": index, **_call(call, "")}]}, is_delta=False)
        kind, key = _spelling(call)
        for text in reply.fragments(call):
            yield chunk({"tool_calls": [{"index": index, kind: {key: text}}]})
    yield chunk({}, _finish(reply), is_delta=False)
    if reply.usage.reported:
        yield frame({**head, "choices": [], "usage": _usage(reply)})
    yield Frame(b"data: [DONE]\n\n")


def body(reply: Reply, model: str) -> dict[str, Any]:
    message: dict[str, Any] = {"role": "assistant", "content": "".join(reply.text_deltas) or None}
    if reply.reasoning:
        message["reasoning_content"] = "".join(reply.reasoning_deltas)
    if reply.calls:
        message["tool_calls"] = [_call(call, arguments_text(call)) for call in reply.calls]
    choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": _finish(reply)}
    usage = _usage(reply) if reply.usage.reported else None
    return _head("chat.completion", model) | {"choices": [choice], "usage": usage}


def _head(kind: str, model: str) -> dict[str, Any]:
    return {
        "id": "chatcmpl-scripted000000000000000000000",
        "object": kind,
        "created": 1_800_000_000,
        "model": model,
        "service_tier": "default",
        "system_fingerprint": "fp_0000000000",
    }


def _spelling(call: Call) -> tuple[str, str]:
    return ("function", "arguments") if isinstance(call, ToolCall) else ("custom", "input")


def _call(call: Call, text: str) -> dict[str, Any]:
    kind, key = _spelling(call)
    return {"id": call.id, "type": kind, kind: {"name": call.name, key: text}}


def _finish(reply: Reply) -> str:
    usual = "tool_calls" if reply.calls else "stop"
    return {"length": "length", "refusal": "content_filter"}.get(reply.finish, usual)


def _usage(reply: Reply) -> dict[str, Any]:
    usage = reply.usage
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.input_tokens + usage.output_tokens,
        "prompt_tokens_details": {
            "cached_tokens": usage.cached_tokens,
            "cache_write_tokens": usage.cache_write_tokens,
        },
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
    }
