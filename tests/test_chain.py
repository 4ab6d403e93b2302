"""The stage contract, and the lifetime of a stream."""

import asyncio
import subprocess
import sys

import anyio
import msgspec
import pytest

import turnpipe as tp
from support import PARIS, events_of, eventually, respond, text_of
from turnpipe.testing import FakeLLM, Reply, ScriptedServer

STALLING = Reply("One two", stall=60, stall_after=1)


def noting(name, notes):
    async def stage(request, send):
        try:
            async for event in send(request.add(name)):
                yield event
        finally:
            notes.append(name)

    return stage


async def test_the_whole_sequence_of_events(api):
    reply = Reply(["A", "B"], reasoning="Hm", calls=[PARIS], fragment_size=9, usage=tp.Usage(3, 2))
    *events, done = await events_of(FakeLLM([reply], api=api))
    assert events == [
        tp.ReasoningDelta("Hm"),
        tp.TextDelta("A"),
        tp.TextDelta("B"),
        *(
            tp.ToolCallDelta(0, "get_weather", text, "call_a")
            for text in ("", '{"city":"', 'Paris"}')
        ),
        PARIS,
    ]
    assert done.response.output == (tp.Reasoning("Hm"), tp.Message("assistant", "AB"), PARIS)
    encoded = msgspec.json.encode([*events, done])
    assert msgspec.json.decode(encoded, type=list[tp.Event]) == [*events, done]
    tags = list(dict.fromkeys(event["type"] for event in msgspec.json.decode(encoded)))
    assert tags == ["reasoning_delta", "text_delta", "tool_call_delta", "tool_call", "done"]


async def test_the_first_stage_is_outermost(streaming):
    notes, seen = [], []

    def look(request, send):
        seen.append((send.streaming, send.info.model))
        return send(request)

    llm = FakeLLM(["Hi"], model="m", stages=[noting("a", notes), look, noting("b", notes)])
    await respond(llm, "Hi", streaming)
    assert [item.text for item in llm.requests[0].input] == ["Hi", "a", "b"]
    assert (notes, seen) == (["b", "a"], [(streaming, "m")])


async def test_an_error_status_raises_on_entering():
    error = tp.ProviderError("no", status=401)
    with pytest.raises(tp.ProviderError) as caught:
        await FakeLLM([error]).stream("Hi").__aenter__()
    assert caught.value is error


async def test_a_stream_must_be_entered():
    with pytest.raises(tp.TurnpipeError, match="async with"):
        await anext(FakeLLM().stream("Hi"))


@pytest.mark.parametrize("start", [tp.LLM.stream, lambda llm, text: tp.run_tools(llm, text, [])])
async def test_a_cancelled_read_does_not_pass_for_the_end(start):
    async with start(FakeLLM([STALLING]), "Hi") as stream:
        read = aiter(stream).__anext__
        await read()
        with anyio.move_on_after(0.01):
            await read()
        with pytest.raises(tp.TurnpipeError, match="before its end"):
            await read()


@pytest.mark.parametrize("fault", ["no Done", "two", "error after"])
async def test_a_faulty_stage_cannot_give_both_or_neither(fault, streaming):
    async def faulty(request, send):
        async for event in send(request):
            if fault != "no Done" or not isinstance(event, tp.Done):
                yield event
        if fault == "two":
            yield event
        elif fault == "error after":
            raise tp.ProviderError("late")

    llm, events = FakeLLM(["Hi"], stages=[faulty]), []
    with pytest.raises(tp.TurnpipeError):
        await (events_of(llm, into=events) if streaming else llm.invoke("Hi"))
    assert not any(isinstance(event, tp.Done) for event in events)


@pytest.mark.parametrize("option", ["stages", "wire_stages"])
async def test_a_flow_that_a_stage_left_open_is_closed_when_the_call_ends(option, streaming):
    notes = []

    async def stops_at_the_last_event(request, send):
        async for event in send(request):
            yield event
            if isinstance(event, tp.Done | tp.ReplyEnd):
                return

    options = {option: [stops_at_the_last_event, noting("closed", notes)]}
    with ScriptedServer(["Hi"]) as server:
        async with tp.LLM(base_url=server.base_url, **options) as llm:
            assert (await respond(llm, "Hi", streaming)).text == "Hi"
            assert notes == ["closed"]


@pytest.mark.parametrize("how", ["break", "exception", "cancel"])
async def test_leaving_closes_every_stage_and_the_connection(how):
    notes = []

    async def slow_to_close(request, send):
        try:
            async for event in send(request):
                yield event
        finally:
            await anyio.sleep(0.01)
            notes.append("slow")

    stages = [noting("a", notes), slow_to_close, noting("b", notes)]
    with ScriptedServer([STALLING]) as server:
        async with tp.LLM(base_url=server.base_url, stages=stages) as llm:
            try:
                with anyio.CancelScope() as scope:
                    async with llm.stream("Hi") as events:
                        async for _ in events:
                            if how == "break":
                                break
                            if how == "exception":
                                raise KeyError
                            scope.cancel()
                            await anyio.sleep(60)
            except KeyError:
                pass
            assert notes == ["a", "slow", "b"]
            assert events.partial.text == "One"
            await eventually(lambda: server.open_connections == 0)


async def test_cancellation_at_any_await_closes_the_connection(streaming):
    with ScriptedServer(lambda _: Reply("a b c", pace=0.001)) as server:
        for turns in range(60):
            llm = tp.LLM(
                base_url=server.base_url, stages=[tp.Retry(), tp.Limit(1), tp.Hedge(0.001)]
            )
            async with llm, anyio.create_task_group() as group:
                group.start_soon(respond, llm, "Hi", streaming)
                for _ in range(turns):
                    await anyio.sleep(0.0001 * (turns > 30))
                group.cancel_scope.cancel()
        assert server.connections
        await eventually(lambda: server.open_connections == 0)


async def test_another_task_can_take_over_a_stream():
    rest = []

    async def finish(stream):
        rest.extend([event async for event in stream])
        await stream.__aexit__(None, None, None)

    with ScriptedServer([Reply("a b c", pace=0.005)]) as server:
        async with tp.LLM(
            base_url=server.base_url, stages=[tp.Retry(), tp.Hedge(9), tp.Limit(1)]
        ) as llm:
            stream = await llm.stream("Hi").__aenter__()
            assert await anext(stream) == tp.TextDelta("a")
            async with anyio.create_task_group() as group:
                group.start_soon(finish, stream)
    assert text_of(rest) == " b c"


def test_one_llm_across_several_event_loops():
    with ScriptedServer(lambda _: "Hi") as server:
        llm = tp.LLM(base_url=server.base_url, stages=[tp.Limit(1)])
        assert [asyncio.run(llm.invoke("Hi")).text for _ in range(3)] == ["Hi"] * 3
        llm = tp.LLM(base_url=server.base_url)
        for backend in "trio", "asyncio", "trio":
            assert anyio.run(llm.invoke, "Hi", backend=backend).text == "Hi"
        asyncio.run(eventually(lambda: server.open_connections == 0))


CARELESS = """
import asyncio, gc, sys, anyio, turnpipe as tp

async def passing(request, send):
    async for event in send(request):
        yield event

async def stop_early(llm, read_on):
    async with llm.stream("stall") as events:
        async for _ in events:
            if not read_on:
                break

async def main():
    llm = tp.LLM(base_url=sys.argv[1], stages=[passing])  # Never closed.
    await llm.invoke("Hi")
    await stop_early(llm, False)
    with anyio.move_on_after(0.1):
        await stop_early(llm, True)
    if sys.argv[2] == "asyncio":
        task = asyncio.create_task(stop_early(llm, True))
        await asyncio.sleep(0.1)
        task.cancel()
        await asyncio.wait([task])
    gc.collect()
    print((await llm.invoke("Hi")).text)

anyio.run(main, backend=sys.argv[2])
"""


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_no_warning_in_development_mode(backend):
    with ScriptedServer(lambda r: STALLING if b"stall" in r.raw else "Hi") as server:
        command = [sys.executable, "-X", "dev", "-c", CARELESS, server.base_url, backend]
        result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    noise = [line for line in result.stderr.splitlines() if not line.startswith("Executing <")]
    assert (result.stdout, noise) == ("Hi\n", [])
