import asyncio
import datetime
import gc
import threading
import weakref
from dataclasses import dataclass
from functools import partial

import anyio
import msgspec
import pytest

import turnpipe as tp
from support import PARIS, PNG, ROME, WEATHER
from turnpipe.testing import FakeLLM, Reply


def get_weather(city: str) -> str:
    """The weather in a city."""
    return f"{city}: sunny"


async def result_of(call, *functions):
    outcome = await tp.run_tools(FakeLLM([call, "Done."]), "Hi", functions)
    return outcome.history.input[2]


async def test_a_whole_conversation_is_one_stream(api):
    script = [
        Reply(calls=[PARIS, ROME], usage=tp.Usage(1, 2)),
        Reply("Sunny.", usage=tp.Usage(10, 20)),
    ]
    llm = FakeLLM(script, api=api, model="m")
    async with tp.run_tools(llm, tp.LLMRequest("Hi", tool_choice="required"), [get_weather]) as run:
        events = [event async for event in run if not isinstance(event, tp.ToolCallDelta)]
    results = [tp.ToolResult("call_a", "Paris: sunny"), tp.ToolResult("call_b", "Rome: sunny")]
    turn, done = events[2], events[-1]
    assert events == [
        PARIS,
        ROME,
        tp.TurnDone(turn.response),
        *results,
        tp.TextDelta("Sunny."),
        done,
    ]
    assert isinstance(done, tp.Done) and (done.response.text, done.usage) == (
        "Sunny.",
        tp.Usage(11, 22),
    )
    assert done.history.input[1:] == (PARIS, ROME, *results, tp.Message("assistant", "Sunny."))
    assert done.history == run.history
    assert msgspec.json.decode(msgspec.json.encode(events), type=list[tp.RunEvent]) == events
    assert [request.tool_choice for request in llm.requests] == ["required", None]
    assert llm.requests[0].tools == (tp.Tool.from_function(get_weather),)


async def test_parallel_sync_and_async_calls_run_at_once():
    barrier = threading.Barrier(3, timeout=10)

    def one():
        barrier.wait()

    async def two():
        await anyio.to_thread.run_sync(barrier.wait)

    calls = [tp.ToolCall(f"c{n}", name, {}) for n, name in enumerate(["one", "two", "one"])]
    outcome = await tp.run_tools(
        FakeLLM([Reply(calls=calls), "Done."]), "Hi", [one, two], parallel=True
    )
    assert outcome.history.input[4:7] == tuple(tp.ToolResult(call.id, "null") for call in calls)


@dataclass
class Stay:
    start: datetime.date
    nights: int = 1


async def test_arguments_arrive_typed_and_results_go_back_as_json():
    def book(stay: Stay, guests: list[str] = ["me"]):  # noqa: B006
        return {"day": stay.start.day, "stay": Stay(stay.start, stay.nights), "guests": guests}

    result = await result_of(tp.ToolCall("c", "book", {"stay": {"start": "2027-03-04"}}), book)
    assert result.content == '{"day":4,"stay":{"start":"2027-03-04","nights":1},"guests":["me"]}'


async def test_pairs_custom_tools_and_media():
    async def handler(arguments):
        return [arguments.pop("city"), tp.Image(PNG)]

    outcome = await tp.run_tools(FakeLLM([PARIS, "Done."]), "Hi", [(WEATHER, handler)])
    assert outcome.history.input[1:3] == (PARIS, tp.ToolResult("call_a", ["Paris", tp.Image(PNG)]))
    assert (
        await result_of(tp.CustomToolCall("c", "sh", "ls"), (tp.CustomTool("sh"), str.upper))
    ).content == "LS"


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (tp.ToolCall("c", "nope", {}), "no tool 'nope'"),
        (tp.ToolCall("c", "divide", {"by": "two"}), "Expected `int`"),
        (tp.ToolCall("c", "divide", {"by": 1, "also": 2}), "unknown field"),
        (tp.ToolCall("c", "divide", {"by": 0}), "ZeroDivisionError"),
    ],
)
async def test_a_failure_goes_back_to_the_model(call, words):
    def divide(by: int):
        return 1 / by

    result = await result_of(call, divide)
    assert result.is_error and words in result.content


async def test_it_goes_on_after_a_pause():
    llm = FakeLLM([Reply("Searching.", finish="pause"), "Found."], api="messages")
    assert (await tp.run_tools(llm, "Hi", [])).response.text == "Found."
    assert llm.requests[1].input[-1] == tp.Message("assistant", "Searching.")


async def test_a_retry_never_runs_a_tool_twice():
    runs = []
    script = [Reply(calls=[PARIS], cut_after=99), PARIS, tp.RetryableProviderError("busy"), "Done."]
    llm = FakeLLM(script, stages=[tp.Retry(initial_wait=0, restart=True)])
    await tp.run_tools(llm, "Hi", [(WEATHER, runs.append)])
    assert runs == [{"city": "Paris"}]


async def test_out_of_turns_leaves_a_history_that_can_go_on():
    llm = FakeLLM([PARIS, PARIS, "Done."])
    with pytest.raises(tp.MaxTurnsError) as caught:
        await tp.run_tools(llm, "Hi", [get_weather], max_turns=2)
    assert len((await tp.run_tools(llm, caught.value.history, [get_weather])).history.input) == 6


async def test_a_cancelled_run_keeps_the_results_that_came():
    async def get_weather(city: str):
        if city == "Paris":
            await anyio.sleep(0.05)
            scope.cancel()
            await anyio.sleep(60)
        return city

    with anyio.CancelScope() as scope:
        llm = FakeLLM([Reply(calls=[PARIS, ROME])])
        await (run := tp.run_tools(llm, "Hi", [get_weather], parallel=True))
    assert run.history.close_calls("Stopped.").input[3:] == (
        tp.ToolResult("call_b", "Rome"),
        tp.ToolResult("call_a", "Stopped.", is_error=True),
    )


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_tool_whose_own_task_was_cancelled_is_an_error_result(anyio_backend):
    async def get_weather(city: str):
        raise asyncio.CancelledError

    assert (await result_of(PARIS, get_weather)).is_error


async def test_a_named_tuple_is_a_good_result():
    result = await result_of(PARIS, (WEATHER, lambda _: {"at": tp.ModelSettings("m", None)}))
    assert result.content == '{"at":["m",null]}'


async def test_each_run_describes_and_calls_a_function_as_it_is_bound_then():
    class Shop:
        def __init__(self, stock):
            self.stock = stock

        def count(self, item: str, shelf: int = 0) -> int:
            return self.stock + shelf

    async def run(function):
        llm = FakeLLM([tp.ToolCall("c", "count", {"item": "tea"}), "Done."])
        await tp.run_tools(llm, "Hi", [function])
        [tool] = llm.requests[0].tools
        return tool.description, [*tool.parameters["properties"]], llm.requests[1].input[-1].content

    assert await run(Shop(1).count) == ("", ["item", "shelf"], "1")
    assert await run(Shop(2).count) == ("", ["item", "shelf"], "2")
    assert await run(partial(Shop(1).count, shelf=4)) == ("", ["item"], "5")
    assert await run(partial(Shop.count, Shop(3))) == ("", ["item", "shelf"], "3")
    Shop.count.__doc__ = "Counts."
    assert await run(Shop(1).count) == ("Counts.", ["item", "shelf"], "1")


async def test_a_finished_run_does_not_keep_its_functions_alive():
    def lookup(key: str) -> str:
        return key

    await tp.run_tools(FakeLLM(["Hi"]), "Hi", [lookup])
    alive = weakref.ref(lookup)
    del lookup
    gc.collect()
    assert alive() is None


def counting():
    yield from (1, 2)


async def counting_slowly():
    for number in 1, 2:
        yield number


@pytest.mark.parametrize(
    ("function", "content", "is_error"),
    [
        (counting, "[1,2]", False),
        (counting_slowly, "[1,2]", False),
        (lambda: {"keys": {"a": 1}.keys(), "n": map(abs, [-1])}, '{"keys":["a"],"n":[1]}', False),
        (
            lambda: [object()],
            "TypeError: the tool ran, but its result cannot be shown: "
            "its object has no JSON or text",
            True,
        ),
    ],
)
async def test_no_result_is_sent_as_an_address(function, content, is_error):
    llm = FakeLLM([tp.ToolCall("c", function.__name__, {}), "Done."])
    await tp.run_tools(llm, "Hi", [function])
    assert llm.requests[1].input[-1] == tp.ToolResult("c", content, is_error)


def test_a_run_is_a_coroutine_that_a_task_can_cancel():
    assert asyncio.run(tp.run_tools(FakeLLM(["Hi"]), "Hi", [])).response.text == "Hi"

    async def cancel_in_the_tool():
        async def wait():
            task.cancel()
            await asyncio.sleep(60)

        run = tp.run_tools(FakeLLM([call]), "Hi", [wait])
        task = asyncio.create_task(run)
        await asyncio.wait([task])
        return task.cancelled(), run.history.input[-1]

    call = tp.ToolCall("c", "wait", {})
    assert asyncio.run(cancel_in_the_tool()) == (True, call)


def test_misplaced_arguments_say_what_to_pass():
    with pytest.raises(tp.RequestError, match="a list"):
        tp.run_tools(FakeLLM(), "Hi", counting)
    with pytest.raises(tp.RequestError, match="BlockingLLM has its own"):
        tp.run_tools(tp.BlockingLLM(FakeLLM()), "Hi", [])
