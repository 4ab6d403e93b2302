"""Connections, slots and files last as long as they should, and no longer."""

import asyncio
import contextvars
import json
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from urllib.parse import urlsplit

import anyio
import httpx
import pytest

import turnpipe as tp
from support import URL, eventually, failure_of, respond, run_program
from turnpipe.testing import Cassette, FakeLLM, Reply, ScriptedServer

transports = pytest.mark.parametrize("transport", [None, "httpx"])


@transports
async def test_aclose_lets_a_call_in_flight_finish_and_then_closes_its_connection(transport):
    texts = []

    async def call(llm):
        texts.append((await respond(llm)).text)

    with ScriptedServer(lambda _: Reply("ok", stall=0.3)) as server:
        llm = tp.LLM(
            base_url=server.base_url, transport=transport, stages=[tp.Retry(initial_wait=0)]
        )
        async with anyio.create_task_group() as group:
            group.start_soon(call, llm)
            await eventually(lambda: server.requests)
            await llm.aclose()
        await eventually(lambda: server.open_connections == 0, 3)
    assert (texts, len(server.requests)) == (["ok"], 1)


def test_leaving_a_blocking_llm_spares_another_threads_call():
    def ask(prompt):
        with tp.BlockingLLM(shared) as blocking:
            return blocking.invoke(prompt).text

    with ScriptedServer(lambda seen: Reply("ok", stall=0.5 * (b"slow" in seen.raw))) as server:
        shared = tp.LLM(base_url=server.base_url)
        with ThreadPoolExecutor(1) as pool:
            slow = pool.submit(ask, "slow")
            anyio.run(eventually, lambda: server.requests)
            assert (ask("fast"), slow.result()) == ("ok", "ok")


HAND_CLOSED_LOOPS = """
import asyncio
import contextvars, gc, sys, time, turnpipe as tp
from turnpipe.testing import ScriptedServer

gc.disable()
with ScriptedServer(lambda _: "ok") as server:
    llm = tp.LLM(base_url=server.base_url, transport=sys.argv[1] or None)
    for _ in range(30):
        loop = asyncio.new_event_loop()
        loop.run_until_complete(llm.invoke("Hi"))
        loop.close()
    time.sleep(0.5)
    print(server.open_connections)
"""


@transports
def test_a_loop_that_is_closed_by_hand_leaks_no_socket(transport):
    assert run_program(HAND_CLOSED_LOOPS, transport or "") == "1"


LOOP_LEFT_OPEN = """
import asyncio, sys
import turnpipe as tp

async def main():
    sys.set_asyncgen_hooks(None, None)  # The loops that nest_asyncio runs have none.
    print((await llm.invoke("Hi")).text)

llm = tp.LLM(base_url=sys.argv[1])
asyncio.new_event_loop().run_until_complete(main())
"""


def test_a_program_that_never_closes_its_loop_exits_quietly():
    with ScriptedServer(["ok"]) as server:
        assert run_program(LOOP_LEFT_OPEN, server.base_url, errors=subprocess.STDOUT) == "ok"


async def test_a_dead_first_address_is_passed_over(monkeypatch):
    with ScriptedServer(["ok"]) as server, ExitStack() as sockets:
        port = urlsplit(server.base_url).port
        try:
            sockets.enter_context(socket.create_server(("127.0.0.2", port), backlog=0))
        except OSError:
            pytest.skip("there is no second loopback address")
        for _ in range(8):  # With its backlog full, that socket ignores anyone else.
            waiting = sockets.enter_context(socket.socket())
            waiting.setblocking(False)
            waiting.connect_ex(("127.0.0.2", port))
        resolve = socket.getaddrinfo

        def both(host, port, family=0, type=0, proto=0, flags=0):
            is_lookup = host in ("localhost", b"localhost") and not flags & socket.AI_NUMERICHOST
            hosts = ["127.0.0.2", "127.0.0.1"] if is_lookup else [host]
            return [found for h in hosts for found in resolve(h, port, family, type, proto, flags)]

        monkeypatch.setattr(socket, "getaddrinfo", both)
        async with tp.LLM(base_url=f"http://localhost:{port}/v1", timeout=5) as llm:
            assert (await llm.invoke("Hi")).text == "ok"


FORK = """
import os, threading, time, turnpipe as tp
from turnpipe.testing import FakeLLM, Reply

fake = FakeLLM([Reply("parent", stall=1), "child"], stages=[tp.Limit(1)])
threading.Thread(target=tp.BlockingLLM(fake).invoke, args=["Hi"]).start()
while not fake.requests:
    time.sleep(0.01)
time.sleep(0.2)
if os.fork():
    os.wait()
else:
    print(tp.BlockingLLM(fake).invoke("Hi").text, flush=True)
    os._exit(0)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_limit_works_in_a_child_that_was_forked_while_its_slot_was_held():
    assert run_program(FORK) == "child"


@transports
async def test_leaving_a_stream_frees_all_while_another_task_waits_for_an_event(transport):
    errors = []

    async def read(events):
        errors.append(await failure_of(anext(events), tp.TurnpipeError))

    with (
        ScriptedServer([Reply("a b", stall=60, stall_after=1), "ok"]) as server,
        anyio.fail_after(10),
    ):
        stages = [tp.Retry(initial_wait=0, restart=True), tp.Limit(1)]
        llm = tp.LLM(base_url=server.base_url, stages=stages, transport=transport)
        async with llm, anyio.create_task_group() as group:
            async with llm.stream("Hi") as events:
                await anext(events)
                group.start_soon(read, events)
                await anyio.sleep(0.05)
            assert (await llm.invoke("Hi")).text == "ok"
    assert "closed" in str(errors[0]) and len(server.requests) == 2


def test_a_cassette_records_from_many_threads(tmp_path):
    prompts, interval = [f"Prompt {n}" for n in range(80)], sys.getswitchinterval()
    sys.setswitchinterval(1e-5)  # This makes a race likelier.
    try:
        with (
            ScriptedServer(lambda r: r.body["input"][0]["content"]) as server,
            ThreadPoolExecutor(8) as pool,
        ):
            for _ in "recording", "replaying":
                llm = tp.LLM(base_url=server.base_url, transport=Cassette(tmp_path / "tape.json"))
                texts = pool.map(
                    lambda prompt, llm=llm: anyio.run(llm.invoke, prompt).text, prompts
                )
                assert list(texts) == prompts
    finally:
        sys.setswitchinterval(interval)
    assert len(server.requests) == 80


async def test_a_cassette_grows_in_place_and_is_whole_after_each_exchange(tmp_path):
    path, files = tmp_path / "tape.json", set()
    with ScriptedServer(lambda _: "Hi") as server:
        llm = tp.LLM(base_url=server.base_url, transport=Cassette(path))
        for count in 1, 2, 3:
            await llm.invoke("Hi")
            files.add(path.stat().st_ino)
            assert len(json.loads(path.read_text())["exchanges"]) == count
    assert len(files) == 1


def test_blocking_under_gevent_is_refused():
    program = """
from gevent import monkey; monkey.patch_all()
import turnpipe as tp
try:
    tp.BlockingLLM(tp.LLM(base_url="http://127.0.0.1:9/v1")).invoke("Hi")
except tp.ConfigError as error:
    print(error)
"""
    assert "gevent" in run_program(program)


@pytest.mark.parametrize(
    "options",
    [
        {"transport": httpx.BaseTransport()},
        {"transport": httpx.AsyncHTTPTransport},
        {"transport": "aiohttp"},
        {"profile": tp.Profile(structured_output="bad")},
        {"api_key": 7},
        {"api_key": " "},
        {"auth": {"a": "b"}},
        {"on_attempt": []},
        {"wire_stages": tp.Retry()},
        {"tls": True},
        {"insecure_http": "no"},
        {"max_tokens": 5},
    ],
    ids=lambda options: next(iter(options)),
)
def test_a_wrong_option_is_named_at_once(options):
    with pytest.raises(tp.ConfigError, match=next(iter(options))):
        tp.LLM(base_url=URL, **options)


@pytest.mark.parametrize(
    "make",
    [
        lambda: tp.Retry("3"),
        lambda: tp.Retry(max_wait=None),
        lambda: tp.Hedge("1"),
        lambda: tp.Hedge(1, "gpt-5"),
        lambda: tp.Limit(max_wait=float("nan")),
        lambda: tp.Fallback(FakeLLM(), on=[503]),
        lambda: tp.Validate(int, 1.5),
        lambda: tp.BlockingLLM("gpt-5"),
    ],
)
def test_a_wrong_argument_of_a_stage_is_a_config_error(make):
    with pytest.raises(tp.ConfigError):
        make()


@pytest.mark.parametrize("use_uvloop", [False, True])
def test_a_reader_resumes_in_its_own_task_and_context(use_uvloop):
    tenant = contextvars.ContextVar("tenant")

    async def read(llm, name):
        tenant.set(name)
        task = asyncio.current_task()
        async with llm.stream("Hi") as events:
            async for _ in events:
                assert (tenant.get(), asyncio.current_task()) == (name, task)
                if name == "fails":
                    raise LookupError
        return events.partial.text

    async def main(url):
        async with tp.LLM(base_url=url) as llm:
            reads = [read(llm, name) for name in ("first", "fails", "last")]
            return await asyncio.gather(*reads, return_exceptions=True)

    with ScriptedServer([Reply("a b c", pace=0.01)] * 3) as server:
        options = {"use_uvloop": use_uvloop, "debug": True}
        first, failure, last = anyio.run(main, server.base_url, backend_options=options)
    assert (first, type(failure), last) == ("a b c", LookupError, "a b c")


def test_the_httpx_transport_drops_a_connection_on_uvloop():
    async def main(url):
        # llama.cpp closes a connection after a stream, so turnpipe must not use it again.
        options = {"api": "chat_completions", "profile": "llamacpp", "transport": "httpx"}
        async with tp.LLM(base_url=url, **options) as llm:
            return [(await respond(llm)).text for _ in range(2)]

    with ScriptedServer(["One", "Two"]) as server:
        texts = anyio.run(main, server.base_url, backend_options={"use_uvloop": True})
    assert (texts, server.connections) == (["One", "Two"], 2)
