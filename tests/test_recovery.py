"""Retry, Fallback, Hedge and Limit. Waits are checked on trio's simulated clock."""

import anyio
import pytest
import trio.testing

import turnpipe as tp
from support import PARIS, events_of, respond, text_of
from turnpipe.testing import FakeLLM, RawReply, Reply

CUT = Reply("Wrong start", calls=[PARIS], cut_after=2)


def busy(**details):
    return tp.RetryableProviderError("busy", **{"status": 503} | details)


def in_simulated_time(main):
    return trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0))


def timed(entries, times):
    def script(_):
        times.append(anyio.current_time())
        return entries.pop(0)

    return script


def test_backoff_doubles_and_retry_after_overrides_it():
    times = []
    script = timed([busy(), busy(), busy(retry_after=30), "Hi"], times)
    llm = FakeLLM(script, stages=[tp.Retry(4, initial_wait=2)])
    assert in_simulated_time(lambda: llm.invoke("Hi")).text == "Hi"
    assert 1 <= times[1] - times[0] <= 2 <= times[2] - times[1] <= 4
    assert times[3] - times[2] == pytest.approx(30)


@pytest.mark.parametrize(
    "error", [tp.ProviderError("no", status=400), busy(retry_after=61), busy(quota_exhausted=True)]
)
async def test_what_retry_raises_at_once(error, streaming):
    llm = FakeLLM([error, "unused"], stages=[tp.Retry()])
    with pytest.raises(type(error)):
        await respond(llm, streaming=streaming)
    assert len(llm.requests) == 1


@pytest.fixture(params=["retry", "fallback"])
def recovering(request):
    def make(first, second, restart=False, outer=()):
        if request.param == "retry":
            return FakeLLM(
                [first, second], stages=[*outer, tp.Retry(2, initial_wait=0, restart=restart)]
            )
        backup = FakeLLM([second], api="messages")
        return FakeLLM([first], stages=[*outer, tp.Fallback(backup, restart=restart)])

    return make


async def test_a_failure_before_output_is_unseen(recovering):
    for failure in busy(), Reply("x", cut_after=0):
        assert (await events_of(recovering(failure, "Right")))[:-1] == [tp.TextDelta("Right")]


async def test_after_output_a_stream_recovers_only_with_restart(recovering):
    with pytest.raises(tp.TruncatedStreamError):
        await events_of(recovering(CUT, "Right"))
    async with recovering(CUT, "Right", restart=True).stream("Hi") as stream:
        seen = [(type(event), stream.partial.text) async for event in stream]
    assert seen[1:] == [
        (tp.TextDelta, "Wrong start"),
        (tp.Restart, ""),
        (tp.TextDelta, "Right"),
        (tp.Done, "Right"),
    ]


async def test_under_invoke_a_failed_attempt_shows_nothing(recovering):
    seen = []

    async def watch(request, send):
        async for event in send(request):
            seen.append(event)
            yield event

    half = RawReply(b'data: {"type":"response.output_text.delta","delta":"Wrong"}\n\n')
    assert (
        (await recovering(half, "Right", outer=[watch]).invoke("Hi")).text
        == text_of(seen)
        == "Right"
    )


async def test_the_last_error_carries_the_others(recovering):
    first, last = busy(), busy(status=429)
    with pytest.raises(tp.ProviderError) as caught:
        await recovering(first, last).invoke("Hi")
    assert caught.value is last and last.earlier == (first,) and "busy" in last.__notes__[0]


async def test_a_backup_is_itself(streaming):
    backup = FakeLLM(
        [busy(), "Hi"], model="spare", api="chat_completions", stages=[tp.Retry(initial_wait=0)]
    )
    broke = tp.ProviderError("pay", status=402, quota_exhausted=True)
    llm = FakeLLM([broke], stages=[tp.Fallback(FakeLLM([busy()]), backup)])
    response = await respond(llm, tp.LLMRequest("Hi", model="main", extra={"x": 1}), streaming)
    assert (response.model, backup.requests[1].extra) == ("spare", None)


async def test_fallback_takes_a_predicate():
    def too_long(error):
        return isinstance(error, tp.ContextOverflowError)

    llm = FakeLLM(
        [tp.ContextOverflowError(), busy()], stages=[tp.Fallback(FakeLLM(["a", "b"]), on=too_long)]
    )
    assert (await llm.invoke("Hi")).text == "a"
    with pytest.raises(tp.RetryableProviderError):
        await llm.invoke("Hi")


@pytest.mark.parametrize(
    ("script", "text", "seconds", "requests"),
    [
        ([Reply("first", stall=1)], "first", 1, 1),
        ([Reply("first", stall=9), Reply("second", stall=1)], "second", 3, 2),
        ([Reply("first", stall=3), Reply("second", stall=9)], "first", 3, 2),
        ([Reply("first", stall=5), busy()], "first", 5, 2),
    ],
)
def test_hedge(script, text, seconds, requests, streaming):
    async def main():
        start = anyio.current_time()
        return (await respond(llm, streaming=streaming)).text, anyio.current_time() - start

    llm = FakeLLM(script, stages=[tp.Hedge(after=2)])
    assert in_simulated_time(main) == (text, pytest.approx(seconds))
    assert len(llm.requests) == requests


async def test_hedge_closes_the_loser_before_the_winner_is_read():
    closed = []

    async def note(request, send):
        try:
            async for event in send(request):
                yield event
        finally:
            closed.append(1)

    llm = FakeLLM(
        [Reply("slow", stall=60)], stages=[tp.Hedge(0.01, FakeLLM(["a b"], model="spare")), note]
    )
    async with llm.stream("Hi") as events:
        assert closed == [1]
        assert [event async for event in events][-1].response.model == "spare"


async def test_hedge_raises_a_plain_error():
    with pytest.raises(tp.RetryableProviderError):
        await FakeLLM([busy()], stages=[tp.Hedge(60)]).invoke("Hi")
    with pytest.raises(tp.RequestError):
        await FakeLLM(stages=[tp.Hedge(0)]).invoke(tp.LLMRequest([]))


def start_times(limit, entries, delays):
    times = []
    llms = [FakeLLM(timed(entries, times), stages=[limit]) for _ in range(2)]

    async def call(llm, delay):
        await anyio.sleep(delay)
        try:
            await respond(llm)
        except tp.ProviderError as error:
            times.append(error.code)

    async def main():
        async with anyio.create_task_group() as group:
            for n, delay in enumerate(delays):
                group.start_soon(call, llms[n % 2], delay)

    in_simulated_time(main)
    return [round(time, 3) if isinstance(time, float) else time for time in times]


def test_limit_caps_concurrency_and_rate_across_llms():
    assert start_times(tp.Limit(2), [Reply("x", stall=5)] * 5, [0] * 5) == [0, 0, 5, 5, 10]
    assert start_times(tp.Limit(requests_per_minute=2), ["x"] * 5, [0, 9, 10, 11, 12]) == [
        0,
        9,
        60,
        69,
        120,
    ]


def test_a_429_holds_back_every_caller():
    script = [busy(status=429, retry_after=20, code="slow"), "x", "x"]
    assert start_times(tp.Limit(), script, [0, 1, 2]) == [0, "slow", 20, 20]
    script = [busy(status=429, retry_after=900, code="slow"), "x"]
    assert start_times(tp.Limit(), script, [0, 1, 890]) == [0, "slow", "held_back", 900]


async def test_limit_frees_its_slot_on_a_break_and_before_a_call_is_run():
    llm = FakeLLM(["a b", PARIS, "inner"], stages=[tp.Limit(1)])
    with anyio.fail_after(30):
        async with llm.stream("Hi"):
            pass
        async with llm.stream("Hi") as events:
            inner = [(await llm.invoke("Hi")).text async for event in events if event == PARIS]
    assert inner == ["inner"]


async def test_a_backup_can_share_the_limit_whose_slot_its_call_holds():
    limit = tp.Limit(1)
    llm = FakeLLM([busy()], stages=[limit, tp.Fallback(FakeLLM(["Hi"], stages=[limit]))])
    with anyio.fail_after(30):
        assert (await llm.invoke("Hi")).text == "Hi"


def test_a_limit_keeps_its_count_from_one_event_loop_to_the_next():
    llm = FakeLLM([busy(status=429, retry_after=900)], stages=[tp.Limit()])
    for backend in "trio", "asyncio", "trio":
        with pytest.raises(tp.RetryableProviderError) as caught:
            anyio.run(llm.invoke, "Hi", backend=backend)
        assert 800 < caught.value.retry_after < 901


async def test_a_backup_that_refuses_the_request_is_passed_over():
    stages = [tp.Fallback(FakeLLM(), FakeLLM(["Hi"], profile="openai"))]
    llm = FakeLLM([busy()], profile="openai", stages=stages)
    assert (await llm.invoke(tp.LLMRequest("Hi", tools=[tp.WebSearch()]))).text == "Hi"
