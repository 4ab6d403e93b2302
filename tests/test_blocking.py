import asyncio
import copy
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import turnpipe as tp
from support import PARIS, WEATHER, eventually, text_of
from turnpipe.testing import FakeLLM, Reply, ScriptedServer


async def test_it_works_inside_a_running_loop():
    with tp.BlockingLLM(FakeLLM(["Hi", "a " * 1000])) as llm:
        assert llm.invoke("Hi").text == "Hi"
        with llm.stream("Hi") as stream:
            events = list(stream)
    assert text_of(events) == events[-1].response.text == stream.partial.text == "a " * 1000


def test_errors_come_where_the_async_ones_do():
    with tp.BlockingLLM(
        FakeLLM([tp.ProviderError("no", status=401), Reply("a b", cut_after=1)])
    ) as llm:
        with pytest.raises(tp.ProviderError, match="no"):
            llm.stream("Hi").__enter__()
        with llm.stream("Hi") as events:
            assert next(events) == tp.TextDelta("a")
            with pytest.raises(tp.TruncatedStreamError):
                next(events)


def test_leaving_early_closes_the_connection():
    with ScriptedServer([Reply("a b c d", stall=60, stall_after=3)]) as server:
        with tp.BlockingLLM(tp.LLM(base_url=server.base_url)) as llm:
            with llm.stream("Hi") as events:
                next(events)
            assert events.partial.text == "a"
            asyncio.run(eventually(lambda: server.open_connections == 0))


def test_counting_and_discovering():
    llm = tp.BlockingLLM(FakeLLM(["Hi"]))
    assert llm.count_tokens("word " * 100).tokens >= 100
    assert llm.discover().invoke("Hi").text == "Hi"


def test_run_tools():
    llm = tp.BlockingLLM(FakeLLM([PARIS, "Sunny."]))
    assert len(llm.run_tools("Hi", [(WEATHER, str)]).history.input) == 4


def test_threads_can_share_it():
    with (
        tp.BlockingLLM(FakeLLM(lambda request: request.input[0].text)) as llm,
        ThreadPoolExecutor(8) as pool,
    ):
        assert [r.text for r in pool.map(llm.invoke, "abcdefgh")] == list("abcdefgh")


def test_a_partial_value_does_not_run_ahead():
    fake = FakeLLM([Reply(calls=[PARIS], fragment_size=11)], stages=[tp.PartialValues()])
    with tp.BlockingLLM(fake) as llm, llm.stream("Hi") as events:
        values = [copy.copy(event.value) for event in events if isinstance(event, tp.PartialValue)]
    assert values == [{"city": "Pa"}, {"city": "Paris"}]


def test_a_script_that_never_closes_it_exits_quietly():
    program = (
        "import sys, turnpipe as tp; llm = tp.BlockingLLM(tp.LLM(base_url=sys.argv[1]));"
        "print(llm.invoke('Hi').text)"
    )
    with ScriptedServer(["Hello"]) as server:
        result = subprocess.run(
            [sys.executable, "-c", program, server.base_url], capture_output=True, timeout=60
        )
    assert (result.stdout.strip(), result.stderr) == (b"Hello", b"")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_it_works_after_a_fork():
    program = (
        "import os, turnpipe as tp; from turnpipe.testing import FakeLLM;"
        "llm = tp.BlockingLLM(FakeLLM(['a', 'b'])); llm.invoke('Hi');"
        "os.wait() if os.fork() else print(llm.invoke('Hi').text)"
    )
    command = [sys.executable, "-W", "ignore", "-c", program]
    assert subprocess.check_output(command, timeout=60) == b"b\n"
