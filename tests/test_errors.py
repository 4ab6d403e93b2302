import email.utils
import json
import logging
import pickle
import socket
import time
import traceback

import httpx
import pytest

import turnpipe as tp
from support import answering, chunk, respond, sse
from turnpipe.testing import RawReply, ScriptedServer

KEY = "sk-live/0123456789+abcdef"
TOKEN = "gateway-token-42"


async def failure(body, status=400, headers=None, api="chat_completions", **options):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    with pytest.raises(tp.ProviderError) as caught:
        await respond(answering(api, body, status, headers, **options))
    return caught.value


@pytest.mark.parametrize(
    ("body", "words", "code"),
    [
        ({"error": {"message": "Words.", "type": "t", "param": None, "code": "c"}}, "Words.", "c"),
        (
            {
                "type": "error",
                "error": {"type": "t", "message": "Words.", "details": {"error_code": "c"}},
            },
            "Words.",
            "c",
        ),
        (
            {"error": {"code": 400, "message": "Failed", "metadata": {"raw": "Real words."}}},
            "Failed: Real words.",
            "400",
        ),
        ({"error": {"code": 400, "message": "Words.", "type": "t"}}, "Words.", "t"),
        ({"error": "Words."}, "Words.", None),
        ({"object": "error", "message": "Words.", "type": "t", "code": "3051"}, "Words.", "3051"),
        (
            {"message": {"detail": [{"loc": ["body", 0], "msg": "Words.", "input": "PROMPT"}]}},
            "body.0: Words.",
            None,
        ),
        (
            [{"error": {"code": 400, "message": "Words.", "status": "INVALID_ARGUMENT"}}],
            "Words.",
            "INVALID_ARGUMENT",
        ),
        (
            {"detail": {"error_type": "api_usage_error", "message": "Words."}},
            "Words.",
            "api_usage_error",
        ),
        (
            b"<html><head><title>Bad\n Gateway</title><style>p {}</style></html>",
            "Bad Gateway",
            None,
        ),
        (b"plain \x1b[2J words", "plain  [2J words", None),
        (b"", "no message", None),
    ],
)
async def test_every_shape_gives_the_servers_words(body, words, code):
    error = await failure(body, headers={"request-id": "req_1"})
    assert str(error) == f"HTTP 400 from http://127.0.0.1:9: {words}"
    assert (error.code, error.request_id) == (code, "req_1")


@pytest.mark.parametrize(
    "body", [b"[" * 99_999, b"\xff" * 9999, b'{"error": ' + b"9" * 5000 + b"}"], ids=range(3)
)
async def test_no_error_body_is_too_odd(body):
    error = await failure(body, 500)
    assert error.status == 500 and len(str(error)) < 900


@pytest.mark.parametrize(
    "fields",
    [
        {"code": "context_length_exceeded"},
        {"message": "prompt is too long: 9 tokens > 8 maximum"},
        {"message": "This model's Maximum Context Length is 8"},
        {"message": "Please reduce the length of the messages"},
        {"type": "exceed_context_size_error"},
        {"type": "invalid_request_prompt_too_long", "code": "3059"},
        {"message": "The input exceeds the maximum number of tokens allowed"},
        {"message": "This model's maximum prompt length is 8"},
        {"message": "exceeded max context length by 1"},
    ],
)
async def test_context_overflow(fields, api):
    assert type(await failure({"error": fields}, api=api)) is tp.ContextOverflowError
    inside = await failure(sse({"type": "error", "error": fields}), 200, api=api)
    assert (type(inside), inside.status) == (tp.ContextOverflowError, 200)


async def test_one_oversized_field_is_no_overflow():
    assert type(await failure({"error": {"code": "string_above_max_length"}})) is tp.ProviderError


@pytest.mark.parametrize(
    ("status", "fields", "exhausted"),
    [
        (429, {"type": "insufficient_quota"}, True),
        (429, {"code": "project_spend_limit_exceeded"}, True),
        (
            429,
            {"type": "rate_limit_error", "details": {"error_code": "enforced_spend_limit_reached"}},
            True,
        ),
        (400, {"message": "Your credit balance is too low"}, True),
        (400, {"message": "You have reached your specified workspace API usage limits."}, True),
        (402, {"message": "Pay."}, True),
        (200, {"code": "insufficient_quota"}, True),
        (429, {"code": "rate_limit_exceeded"}, False),
    ],
)
async def test_quota(status, fields, exhausted):
    assert (await failure({"error": fields}, status)).quota_exhausted is exhausted


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after": "1.5"}, 1.5),
        ({"retry-after": "9", "Retry-After-Ms": "250"}, 0.25),
        ({"retry-after": "Mon, 01 Jan 2001 00:00:00 GMT"}, 0),
        *(({"retry-after": text}, None) for text in ("-1", "nan", "inf", "soon", "")),
    ],
)
async def test_retry_after(headers, seconds):
    assert (await failure({}, 429, headers)).retry_after == seconds


async def test_retry_after_as_a_date():
    date = email.utils.formatdate(time.time() + 1000, usegmt=True)
    assert 900 < (await failure({}, 503, {"retry-after": date})).retry_after <= 1000


async def test_hints_for_the_usual_mistakes():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        async with tp.LLM(base_url=f"http://127.0.0.1:{unused.getsockname()[1]}/v1") as llm:
            with pytest.raises(tp.RetryableProviderError, match="listening"):
                await llm.invoke("Hi")
    assert "/v1" in str(await failure(b"not found", 404, base_url="http://127.0.0.1:9"))
    assert "lack this API" in str(await failure(b"not found", 404))
    assert "lack" not in str(await failure({"error": "model 'x' not found"}, 404))
    assert "OPENAI_API_KEY is not set" in str(await failure(b"", 401))


async def test_errors_can_be_pickled():
    call = {"id": "c", "function": {"name": "f", "arguments": "{"}}
    error = await failure(
        sse(chunk("stop", content="Hi", tool_calls=[call])), 200, {"x-request-id": "r"}
    )
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy), vars(copy)) == (tp.InvalidOutputError, str(error), vars(error))
    assert (copy.raw, copy.partial.text, copy.request_id) == ("{", "Hi", "r")


ECHO = f"got Bearer {KEY} and {TOKEN}"


@pytest.mark.parametrize(
    "reply",
    [
        RawReply(
            json.dumps({"error": {"message": ECHO, "code": KEY}}).encode(),
            401,
            {"x-request-id": KEY},
        ),
        RawReply(b"x" * 790 + ECHO.encode(), 500),
        RawReply(json.dumps({"headers": ECHO}).replace("/", "\\/").encode()),
        RawReply(ECHO.encode()),
        RawReply(b"", 200, {"content-encoding": KEY}),
        RawReply(sse(chunk(content=ECHO), {"error": ECHO})),
        RawReply(sse(chunk("stop", tool_calls=[{"function": {"name": KEY, "arguments": ECHO}}]))),
    ],
    ids=range(7),
)
async def test_an_echoed_secret_appears_nowhere(reply, monkeypatch, caplog):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    caplog.set_level(logging.DEBUG, "turnpipe")
    with ScriptedServer(lambda _: reply) as server:
        llm = tp.LLM(
            api="chat_completions",
            base_url=server.base_url,
            headers={"x-gateway": TOKEN},
            stages=[tp.Retry(2, initial_wait=0)],
        )
        async with llm:
            with pytest.raises(tp.ProviderError) as caught:
                await llm.invoke("Hi")
    error = caught.value
    places = [
        repr(error),
        repr(vars(error)),
        "".join(traceback.format_exception(error)),
        repr((error.__cause__, error.__context__)),
        repr(pickle.dumps(error)),
        repr((llm, vars(llm))),
        "".join(record.getMessage() for record in caplog.records if record.name == "turnpipe"),
    ]
    for text in places:
        assert "sk-l" not in text and "0123456789" not in text and TOKEN not in text
    with pytest.raises((TypeError, AttributeError, pickle.PicklingError)):
        pickle.dumps(llm)


async def test_a_short_header_value_does_not_garble_a_message():
    with ScriptedServer([tp.ProviderError("limit 1000 for gpt-4.1, tier 1")]) as server:
        async with tp.LLM(base_url=server.base_url, headers={"x-tier": "1"}) as llm:
            with pytest.raises(tp.ProviderError, match=r"limit 1000 for gpt-4\.1, tier \[redacted"):
                await llm.invoke("Hi")


@pytest.mark.parametrize(
    ("path", "hint"),
    [("", "ends in /v1"), ("/v1", "lack this API"), ("/v1/chat/completions", "must not end in")],
)
async def test_a_404_says_what_may_be_wrong_with_base_url(path, hint):
    transport = httpx.MockTransport(lambda _: httpx.Response(404))
    with pytest.raises(tp.ProviderError, match=hint):
        await tp.LLM(base_url=f"https://llm.test{path}", transport=transport).invoke("Hi")
