import asyncio
import itertools
import time

import anyio
import pytest

import turnpipe as tp
from sockets import CHUNKED, RawServer, chunked, read_request
from strategies import frames_of
from support import chunk, events_of, eventually, respond, sse
from turnpipe.testing import RawReply, Reply, ScriptedServer


async def every(seconds, pieces):
    for piece in pieces:
        yield piece
        await anyio.sleep(seconds)


@pytest.mark.parametrize(
    ("api", "ping"),
    [
        ("responses", b": comment\n\n"),
        ("responses", sse({"type": "keepalive"}, {"type": "response.in_progress", "response": {}})),
        ("chat_completions", sse(chunk(content=""), {"choices": []})),
        ("messages", b"event: ping\n" + sse({"type": "ping"})),
    ],
)
async def test_pings_do_not_keep_a_dead_stream_alive(api, ping):
    start = b"".join(frames_of(api, Reply("One"), True)).partition(b"One")
    first = start[0] + start[1] + start[2][: start[2].index(b"\n\n") + 2]
    with ScriptedServer(
        [RawReply(every(0.01, itertools.chain([first], itertools.repeat(ping))))]
    ) as server:
        async with tp.LLM(api=api, base_url=server.base_url, idle_timeout=0.2, timeout=20) as llm:
            with pytest.raises(tp.RetryableProviderError, match="idle_timeout") as caught:
                await respond(llm)
            await eventually(lambda: server.open_connections == 0)
    assert (caught.value.status, caught.value.partial.text) == (200, "One")


def item_event(name, item):
    return {"type": f"response.output_item.{name}", "output_index": 0, "item": item}


def block_start(index, **block):
    return {"type": "content_block_start", "index": index, "content_block": block}


def block_delta(**delta):
    return {"type": "content_block_delta", "index": 0, "delta": delta}


THINKING, SEARCH = block_start(0, type="thinking"), block_start(0, type="server_tool_use")
# Each is an API, an event to start with, and the nth of the events that yield nothing.
SILENT_PROGRESS = {
    "hosted work": ("responses", {}, lambda n: {"type": "response.web_search_call.searching"}),
    "new items": ("responses", {}, lambda n: item_event("added", {"type": "x", "id": f"i{n}"})),
    "a refusal": ("responses", {}, lambda n: {"type": "response.refusal.delta", "delta": "No"}),
    "a chat refusal": ("chat_completions", {}, lambda n: chunk(refusal="No")),
    "sealed reasoning": (
        "chat_completions",
        {},
        lambda n: chunk(reasoning_details=[{"data": "x"}]),
    ),
    "running usage": ("chat_completions", {}, lambda n: {"usage": {"completion_tokens": n}}),
    "a call with no id": (
        "chat_completions",
        {},
        lambda n: chunk(tool_calls=[{"index": 0, "function": {"name": "f", "arguments": " "}}]),
    ),
    "new blocks": ("messages", {}, lambda n: block_start(n, type="redacted_thinking")),
    "a signature": (
        "messages",
        THINKING,
        lambda n: block_delta(type="signature_delta", signature="s"),
    ),
    "a search's input": (
        "messages",
        SEARCH,
        lambda n: block_delta(type="input_json_delta", partial_json=" "),
    ),
}
ENDINGS = {
    "responses": sse({"type": "response.completed", "response": {}}),
    "chat_completions": sse(chunk("stop", tool_calls=[{"function": {"name": "f"}}]), "[DONE]"),
    "messages": sse({"type": "message_stop"}),
}


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("name", SILENT_PROGRESS)
async def test_progress_that_yields_no_event_is_not_idleness(name, anyio_backend):
    api, first, nth = SILENT_PROGRESS[name]
    pieces = [sse({"type": "ping"} | first), *(sse(nth(n)) for n in range(22)), ENDINGS[api]]
    with ScriptedServer([RawReply(every(0.04, pieces))]) as server:
        async with tp.LLM(api=api, base_url=server.base_url, idle_timeout=0.45) as llm:
            assert isinstance((await events_of(llm))[-1], tp.Done)


async def test_a_plain_body_that_arrives_slowly_is_not_idleness(api):
    [body] = frames_of(api, Reply("Hi"), streaming=False)
    pieces = [body[n : n + 10] for n in range(0, 220, 10)] + [body[220:]]
    with ScriptedServer([RawReply(every(0.04, pieces))]) as server:
        async with tp.LLM(api=api, base_url=server.base_url, idle_timeout=0.45) as llm:
            assert (await respond(llm)).text == "Hi"


async def test_white_space_does_not_keep_a_plain_body_alive():
    pieces = itertools.chain([b"{"], itertools.repeat(b"\n"))
    with ScriptedServer([RawReply(every(0.01, pieces))]) as server:
        async with tp.LLM(base_url=server.base_url, idle_timeout=0.2, timeout=3) as llm:
            with pytest.raises(tp.RetryableProviderError, match="idle_timeout"):
                await respond(llm)


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize(("usage_comes_after", "tokens"), [(1, 7), (600, 0)])
async def test_usage_after_a_finish_reason_is_awaited_for_3_s(
    usage_comes_after, tokens, anyio_backend
):
    async def pieces():
        yield sse(chunk(content="Hi"))
        await anyio.sleep(0.1)  # The finish reason must start the wait by itself.
        yield sse(chunk("stop"))
        await anyio.sleep(usage_comes_after)
        yield sse({"usage": {"prompt_tokens": 7}}, "[DONE]")

    with ScriptedServer([RawReply(pieces())]) as server:
        async with tp.LLM(api="chat_completions", base_url=server.base_url) as llm:
            with anyio.fail_after(6):
                response = await respond(llm)
    assert (response.text, response.finish, response.usage.input_tokens) == ("Hi", "stop", tokens)


async def test_an_event_that_came_while_the_loop_was_blocked_is_on_time():
    async def block_the_loop():
        await anyio.sleep(0.05)
        time.sleep(0.9)

    deltas = ["a", "b" * 100_000]
    with ScriptedServer([Reply(deltas, stall=0.3, stall_after=1)]) as server:
        llm = tp.LLM(api="messages", base_url=server.base_url, idle_timeout=0.6)
        async with llm, llm.stream("Hi") as events, anyio.create_task_group() as group:
            group.start_soon(block_the_loop)
            assert [event async for event in events][-1].response.text == "".join(deltas)


async def test_timeout_bounds_a_stream_that_keeps_going():
    with ScriptedServer([Reply("a " * 9999, pace=0.01)]) as server:
        async with tp.LLM(base_url=server.base_url, timeout=0.5) as llm:
            with pytest.raises(tp.RetryableProviderError, match=r"\(timeout\)"):
                await respond(llm)


async def test_no_reply_at_all_has_status_zero(streaming):
    with RawServer(lambda sock: [read_request(sock), sock.recv(1)]) as server:
        async with tp.LLM(base_url=server.base_url, timeout=0.1) as llm:
            with pytest.raises(tp.RetryableProviderError) as caught:
                await respond(llm, streaming=streaming)
    assert (caught.value.status, caught.value.partial) == (0, None)


async def test_idle_timeout_is_for_streams_and_for_each_gap():
    with ScriptedServer([Reply("Hi", stall=0.6), Reply("a " * 40, pace=0.02)]) as server:
        async with tp.LLM(base_url=server.base_url, idle_timeout=0.4) as llm:
            assert (await llm.invoke("Hi")).text == "Hi"
            assert (await respond(llm)).text == "a " * 40


async def test_a_server_that_holds_the_body_open_does_not_hold_the_reply(api):
    def handle(sock):
        read_request(sock)
        sock.sendall(CHUNKED + chunked(b"".join(frames_of(api, Reply("Hello there"), True))))
        sock.recv(1)

    with RawServer(handle) as server, anyio.fail_after(2):
        async with tp.LLM(api=api, base_url=server.base_url) as llm:
            assert (await respond(llm)).text == "Hello there"


async def test_a_slow_consumer_slows_the_socket_and_is_not_idle():
    written = []

    def pieces():
        for n in range(2000):
            written.append(n)
            yield sse(chunk(content="x" * 50_000))
        yield sse(chunk("stop"))

    with ScriptedServer([RawReply(pieces())]) as server:
        llm = tp.LLM(api="chat_completions", base_url=server.base_url, idle_timeout=0.5)
        async with llm, llm.stream("Hi") as events:
            await anext(events)
            await anyio.sleep(1)
            assert len(written) < 500
            assert sum([1 async for _ in events]) == 2000


def test_the_fast_transport_sets_no_timer_for_each_event(monkeypatch):
    async def count_timers(url):
        loop, timers = asyncio.get_running_loop(), []
        call_at = loop.call_at
        monkeypatch.setattr(loop, "call_at", lambda *a, **k: timers.append(a) or call_at(*a, **k))
        async with tp.LLM(base_url=url) as llm:
            assert len(await events_of(llm)) == 101
        return len(timers)

    with ScriptedServer([Reply(["a"] * 100, pace=0.001)]) as server:
        assert 0 < asyncio.run(count_timers(server.base_url)) < 6
