import asyncio
import itertools

import anyio
import pytest

import turnpipe as tp
from sockets import CHUNKED, RawServer, answer, chunked, read_request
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


async def test_a_server_that_holds_the_body_open_does_not_hold_the_reply():
    def handle(sock):
        read_request(sock)
        sock.sendall(CHUNKED + chunked(answer()))
        sock.recv(1)

    with RawServer(handle) as server, anyio.fail_after(30):
        async with tp.LLM(base_url=server.base_url) as llm:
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
