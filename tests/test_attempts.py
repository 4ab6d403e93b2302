"""No usage that a server reported is lost, however its attempt ended."""

import asyncio
import itertools
import random
import socket
from contextlib import suppress
from dataclasses import dataclass

import anyio
import msgspec
import pytest

import turnpipe as tp
from support import answering, chunk, eventually, failure_of, respond, sse
from turnpipe.testing import FakeLLM, RawReply, Reply, ScriptedServer

SPENT = tp.Usage(50_000, 40)


@dataclass
class Answer:
    answer: int


async def test_an_attempt_says_what_happened(streaming):
    headers = {
        "X-Request-Id": "r1",
        "X-Left": "9",
        "Set-Cookie": "a=b",
        "X-Echo": "Bearer my-key-12345",
    }
    body = sse(
        chunk("stop", content="Hi") | {"model": "served", "usage": {"prompt_tokens": 3}}, "[DONE]"
    )
    attempts = []
    with ScriptedServer(
        [RawReply(b"", 429, {"retry-after": "0"}), RawReply(body, 200, headers)]
    ) as server:
        options = {"api_key": "my-key-12345", "on_attempt": attempts.append, "stages": [tp.Retry()]}
        async with tp.LLM("m", api="chat_completions", base_url=server.base_url, **options) as llm:
            response = await respond(llm, streaming=streaming)
    refused, good = attempts
    assert (refused.outcome, refused.model, refused.headers["retry-after"]) == ("error", "m", "0")
    assert (good.outcome, good.model, good.request_id) == ("done", "served", "r1")
    assert good.headers == {"x-request-id": "r1", "x-left": "9", "transfer-encoding": "chunked"}
    assert (good.usage, good.endpoint) == (response.usage, llm.info.endpoint) and good.seconds > 0
    assert response.discarded == (refused,)
    assert msgspec.json.decode(msgspec.json.encode(response), type=tp.LLMResponse) == response


@pytest.mark.parametrize("reset", [False, True])
async def test_usage_survives_a_cut(reset):
    llm = FakeLLM([Reply("a b c", usage=SPENT, cut_after=2, reset=reset)], api="messages")
    assert (await failure_of(respond(llm))).partial.usage.input_tokens == 50_000


@pytest.mark.parametrize(
    ("api", "event"),
    [
        ("responses", {"type": "response.failed", "response": {"usage": {"input_tokens": 7}}}),
        ("chat_completions", {"error": "No.", "usage": {"prompt_tokens": 7}}),
        (
            "chat_completions",
            chunk("stop", tool_calls=[{"function": {"name": "f", "arguments": "{oops"}}])
            | {"usage": {"prompt_tokens": 7}},
        ),
        (
            "messages",
            {
                "type": "message_delta",
                "delta": {"stop_reason": "error"},
                "usage": {"input_tokens": 7},
            },
        ),
    ],
)
async def test_usage_survives_the_event_that_fails_a_reply(api, event):
    attempts = []
    error = await failure_of(respond(answering(api, sse(event), on_attempt=attempts.append)))
    assert [(a.outcome, a.usage) for a in attempts] == [("error", tp.Usage(7))]
    assert error.partial.usage == tp.Usage(7)


@pytest.mark.parametrize("how", ["break", "cancel"])
async def test_usage_survives_leaving_and_an_async_listener_finishes(how):
    attempts = []

    async def bill(attempt):
        await anyio.sleep(0.01)
        attempts.append(attempt)

    llm = FakeLLM(
        [Reply("a b", usage=SPENT, stall=60, stall_after=1)], api="messages", on_attempt=bill
    )
    with anyio.CancelScope() as scope:
        async with llm.stream("Hi") as events:
            async for _ in events:
                if how == "break":
                    break
                scope.cancel()
    assert [(a.outcome, a.usage.input_tokens) for a in attempts] == [("cancelled", 50_000)]
    assert events.partial.usage.input_tokens == 50_000


def test_usage_survives_leaving_a_blocking_stream():
    llm = FakeLLM([Reply("a b", usage=SPENT, stall=60, stall_after=1)], api="messages")
    with tp.BlockingLLM(llm).stream("Hi") as events:
        next(events)
    assert events.partial.usage.input_tokens == 50_000


async def test_a_listeners_error_is_logged_and_fails_nothing(caplog):
    assert (await FakeLLM(["Hi"], on_attempt=lambda _: 1 / 0).invoke("Hi")).text == "Hi"
    assert "ZeroDivisionError" in caplog.text


async def test_a_request_that_never_went_out_is_no_attempt():
    attempts = []
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}/v1"
        async with tp.LLM(base_url=url, on_attempt=attempts.append) as llm:
            await failure_of(llm.invoke("Hi"))
            await failure_of(llm.invoke(tp.LLMRequest([])), tp.RequestError)
    assert attempts == []


async def test_a_backups_attempts_reach_both_listeners_once():
    first, second = [], []
    for listener in second.append, first.append:
        backup = FakeLLM(["Hi"], model="spare", on_attempt=listener)
        stages = [tp.Fallback(backup)]
        await FakeLLM(
            [RawReply(b"", 503)], model="m", stages=stages, on_attempt=first.append
        ).invoke("Hi")
    assert [[a.model for a in seen] for seen in (first, second)] == [["m", "spare"] * 2, ["spare"]]


async def test_a_hedges_loser_is_discarded(streaming):
    script = [Reply("slow", usage=SPENT, stall=60), Reply("fast", usage=tp.Usage(1, 1))]
    response = await respond(FakeLLM(script, stages=[tp.Hedge(0.05)]), streaming=streaming)
    assert (response.text, [a.outcome for a in response.discarded]) == ("fast", ["cancelled"])


async def test_what_a_stage_of_your_own_throws_away_is_discarded(streaming):
    async def best_of_three(request, send):
        replies = [[event async for event in send(request)] for _ in range(3)]
        for event in replies[1]:
            yield event

    llm = FakeLLM([Reply("Hi", usage=tp.Usage(n)) for n in (1, 2, 3)], stages=[best_of_three])
    response = await respond(llm, streaming=streaming)
    assert [a.usage.input_tokens for a in (response, *response.discarded)] == [2, 1, 3]


async def test_a_call_that_fails_in_the_end_lists_its_earlier_attempts(streaming):
    llm = FakeLLM([Reply("No.", usage=tp.Usage(n)) for n in (1, 2)], stages=[tp.Validate(Answer)])
    partial = (await failure_of(respond(llm, streaming=streaming))).partial
    assert [a.usage.input_tokens for a in (partial, *partial.discarded)] == [2, 1]


async def test_the_attempts_add_up_to_the_bill_of_a_flaky_server():
    rng, numbers, billed, attempts, answers = random.Random(1), itertools.count(1), [], [], []

    def script(_):
        fate = rng.choice(["good", "good", "invalid", "cut", "reset", "503"])
        if fate == "503":
            return RawReply(b"", 503)
        billed.append(next(numbers))
        faults = {"cut": {"cut_after": 1}, "reset": {"cut_after": 1, "reset": True, "pace": 0.01}}
        text = "no JSON here" if fate == "invalid" else '{"answer": 5}'
        return Reply(text, usage=tp.Usage(billed[-1]), **faults.get(fate, {}))

    async def work(llm):
        for _ in range(25):
            with suppress(tp.ProviderError):
                own = []
                answers.append((await respond(llm.with_options(on_attempt=own.append)), own))
            attempts.extend(own)

    with ScriptedServer(script) as server:
        options = {"api": "messages", "base_url": server.base_url}
        backup = tp.LLM(**options)
        stages = [
            tp.Validate(Answer),
            tp.Fallback(backup, restart=True),
            tp.Retry(2, initial_wait=0, restart=True),
            tp.Limit(4),
        ]
        async with (
            backup,
            tp.LLM(stages=stages, **options) as llm,
            anyio.create_task_group() as group,
        ):
            for _ in range(8):
                group.start_soon(work, llm)
        await eventually(lambda: server.open_connections == 0)
    assert len(attempts) == len(server.requests) > 300
    assert sorted(a.usage.input_tokens for a in attempts if a.usage.reported) == billed
    for response, own in answers:
        assert [response.usage, *response.discarded] == [own[-1].usage, *own[:-1]]


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_asyncios_own_cancellation_does_not_stop_a_listener(anyio_backend):
    started, may_finish, booked = asyncio.Event(), asyncio.Event(), asyncio.Event()

    async def bill(attempt):
        started.set()
        await may_finish.wait()
        booked.set()

    call = asyncio.create_task(FakeLLM(["Hi"], on_attempt=bill).invoke("Hi"))
    await started.wait()
    call.cancel()
    await asyncio.wait([call])
    may_finish.set()
    await asyncio.wait_for(booked.wait(), 5)
    assert call.cancelled()
