"""Replies that fuzzing, property tests and review found to be misread."""

import json

import pytest

import turnpipe as tp
from strategies import outcome
from support import chunk, sse, text_of

CHAT, R = "chat_completions", "responses"


@pytest.fixture
def anyio_backend():
    return "asyncio"


def piece(index, call_id, name, arguments):
    function = {"name": name, "arguments": arguments}
    return chunk(tool_calls=[{"index": index, "id": call_id, "function": function}])


def call(arguments, **fields):
    return {
        "type": "function_call",
        "id": "fc",
        "call_id": "c",
        "name": "f",
        "arguments": arguments,
    } | fields


def message(*parts):
    parts = [{"type": "output_text", "text": p} if isinstance(p, str) else p for p in parts]
    return {"type": "message", "id": "msg", "content": parts}


def event(name, **fields):
    return {"type": f"response.{name}", "output_index": 0} | fields


def added(item):
    return event("output_item.added", item=item)


def done(item):
    return event("output_item.done", item=item)


def ending(*output, status="completed"):
    return event(status, response={"status": status, "output": list(output)})


def arguments(text):
    return event("function_call_arguments.delta", delta=text)


def messages(block, *events):
    return sse(
        {"type": "content_block_start", "index": 0, "content_block": block},
        *events,
        {"type": "message_stop"},
    )


def stop(reason):
    return {"type": "message_delta", "delta": {"stop_reason": reason}}


STOP = chunk("stop")
TOOL_USE = {"type": "tool_use", "id": "c", "name": "f", "input": {}}
SEARCH = {"type": "web_search_call", "id": "ws", "action": float("nan")}
FUTURE = {"type": "content_block_delta", "index": 0, "delta": {"type": "future", "text": {}}}
A = {"a": 1}
# Each is the API, the body, and the right text, calls and finish.
READINGS = {
    "an empty call entry": (
        CHAT,
        sse(chunk("stop", content="Hi", tool_calls=[{}])),
        "Hi",
        [],
        "stop",
    ),
    "a filter after a cut": (
        CHAT,
        sse(piece(0, "c", "f", "{}"), chunk("length"), chunk("content_filter")),
        "",
        [],
        "refusal",
    ),
    "two tools with no ids": (
        CHAT,
        sse(piece(0, None, "f", ""), piece(0, None, "g", '{"a":1}'), STOP),
        "",
        [("f", {}), ("g", A)],
        "tool_calls",
    ),
    "two tools with one id": (
        CHAT,
        sse(piece(0, "c", "f", "{}"), piece(0, "c", "g", "{}"), STOP),
        "",
        [("f", {}), ("g", {})],
        "tool_calls",
    ),
    "an index that comes late": (
        CHAT,
        sse(piece(None, "c", "f", ""), piece(0, None, None, '{"a":1}'), STOP),
        "",
        [("f", A)],
        "tool_calls",
    ),
    "a message after empty deltas": (
        CHAT,
        sse(chunk(), {"choices": [{"delta": {}, "message": {"content": "Hi"}}]}, STOP),
        "Hi",
        [],
        "stop",
    ),
    "a routine reason after a cut": (
        "messages",
        messages(TOOL_USE, stop("max_tokens"), stop("end_turn")),
        "",
        [],
        "length",
    ),
    "a routine reason after a refusal": (
        "messages",
        messages(TOOL_USE, stop("refusal"), stop("end_turn")),
        "",
        [],
        "refusal",
    ),
    "an unknown delta with a known field": (
        "messages",
        messages({"type": "text", "text": "Hi"}, FUTURE),
        "Hi",
        [],
        "stop",
    ),
    "an empty message after a cut call": (
        R,
        sse(ending(call(""), message(""), status="incomplete")),
        "",
        [],
        "length",
    ),
    "a call marked cut only at the end": (
        R,
        sse(done(call("{}")), ending(call("{}", status="incomplete"), status="incomplete")),
        "",
        [],
        "length",
    ),
    "a placeholder after the arguments": (
        R,
        sse(added(call("")), arguments('{"a":1}'), done(call("{}")), ending()),
        "",
        [("f", A)],
        "tool_calls",
    ),
    "a repeated call id": (
        R,
        sse(done(call("{}")), added(call("", id="2")), done(call('{"a":1}', id="2")), ending()),
        "",
        [("f", {}), ("f", A)],
        "tool_calls",
    ),
    "a delta with no place": (
        R,
        sse({"type": "response.output_text.delta", "delta": "Hi"}, done(message("Hi")), ending()),
        "Hi",
        [],
        "stop",
    ),
    "an unannounced second message": (
        R,
        sse(done(message("a")), event("output_text.delta", item_id="2", delta="b"), ending()),
        "ab",
        [],
        "stop",
    ),
    "text only in its done event": (
        R,
        sse(event("output_text.delta", delta="a"), event("output_text.done", text="ab"), ending()),
        "ab",
        [],
        "stop",
    ),
    "a refusal only in its done event": (
        R,
        sse(event("refusal.done", refusal="No."), ending()),
        "",
        [],
        "refusal",
    ),
    "parts that are not text": (
        R,
        sse(
            ending(
                message({"type": "reasoning_text", "text": "Hm"}, {"type": "x", "text": {}}, "Hi")
            )
        ),
        "Hi",
        [],
        "stop",
    ),
    "NaN in hosted work": (R, sse(ending(SEARCH)), "", [], "stop"),
}


@pytest.mark.parametrize("name", READINGS)
async def test_reading(name):
    api, body, *expected = READINGS[name]
    events, error = await outcome(
        api, body, True, tp.LLMRequest("Hi", tools=[tp.Tool("f"), tp.Tool("g")])
    )
    assert error is None
    response = events[-1].response
    calls = [(call.name, call.arguments) for call in response.tool_calls]
    assert [response.text, calls, response.finish] == expected
    assert text_of(events) == response.text


@pytest.mark.parametrize(
    ("payload", "retryable"),
    [
        ({"type": "error", "message": "SAYS overloaded"}, True),
        ({"type": "server_error", "error": {"message": "SAYS"}}, True),
        (
            {
                "error": {
                    "message": "SAYS",
                    "code": "rate_limit_exceeded",
                    "type": "invalid_request_error",
                }
            },
            True,
        ),
        ({"error": {"message": "SAYS The server had an error"}}, True),
        ({"error": {"message": "SAYS download timed out", "type": "invalid_request_error"}}, False),
    ],
)
async def test_an_error_in_any_shape(api, payload, retryable):
    for body in sse(payload), json.dumps(payload).encode():
        _, error = await outcome(api, body, streaming=True)
        assert "SAYS" in str(error) and isinstance(error, tp.RetryableProviderError) == retryable


async def test_json_that_is_no_reply(api):
    for body in b'{"status": "ok"}', b'{"status": "error", "message": "no"}', b"[]":
        assert type((await outcome(api, body, streaming=False))[1]) is tp.ProviderError
    _, error = await outcome(api, b'{"object": "error", "code": 503, "message": "no"}', False)
    assert type(error) is tp.RetryableProviderError
