"""How an application steers a run: stages, pausing, compaction, order, timeouts and cancelling."""

import asyncio
import sys
import threading
from dataclasses import dataclass

import anyio
import httpx
import msgspec
import pytest

import turnpipe as tp
from support import PARIS, ROME, URL, WEATHER, chunk, eventually, failure_of, run_program, sse
from turnpipe.testing import FakeLLM, Reply, ScriptedServer

SUNNY = [(WEATHER, lambda _: "sunny")]
on_asyncio = pytest.mark.parametrize("anyio_backend", ["asyncio"])


def calling(*names):
    return Reply(calls=[tp.ToolCall(f"c{n}", name, {}) for n, name in enumerate(names)])


def results_in(request):
    return [item for item in request.input if isinstance(item, tp.ToolResult)]


def stored_and_loaded(request):
    return msgspec.json.decode(msgspec.json.encode(request), type=tp.LLMRequest)


def pausing_unless(approved):
    async def approve(call, run):
        if call.id not in approved:
            raise tp.Pause
        return await run(call)

    return approve


async def test_stages_wrap_a_call_outermost_first_and_see_what_the_tool_raised():
    log = []

    def get_weather(city: str):
        raise KeyError(city)

    async def outer(call, run):
        log.append("outer")
        return await run(msgspec.structs.replace(call, id="other", arguments={"city": "Oslo"}))

    async def inner(call, run):
        try:
            return await run(call)
        except KeyError as error:
            log.append(repr(error))
            return tp.ToolResult(call.id, "unknown")

    llm = FakeLLM([PARIS, "Done."])
    outcome = await tp.run_tools(llm, "Hi", [get_weather], tool_stages=[outer, inner])
    assert log == ["outer", "KeyError('Oslo')"]
    assert outcome.history.input[1:3] == (PARIS, tp.ToolResult(PARIS.id, "unknown"))


@pytest.mark.parametrize(
    ("stage", "words"),
    [(lambda call, run: 1 / 0, "ZeroDivision"), (lambda *_: None, "must return")],
)
async def test_a_faulty_stage_gives_an_error_result(stage, words):
    outcome = await tp.run_tools(FakeLLM([PARIS, "Done."]), "Hi", SUNNY, tool_stages=[stage])
    [result] = results_in(outcome.history)
    assert result.is_error and words in result.content


@pytest.mark.parametrize(("parallel", "left"), [(False, ["c1", "c2"]), (True, ["c1"])])
async def test_a_paused_run_goes_on_elsewhere_and_runs_no_call_twice(parallel, left):
    ran, approved = [], {"c0", "c2"}

    async def note(call, run):
        await anyio.sleep(0.01)
        ran.append(call.id)
        return await run(call)

    tools = [(tp.Tool("act"), str)]
    options = {"tool_stages": [pausing_unless(approved), note], "parallel": parallel}
    llm = FakeLLM([msgspec.structs.replace(calling("act", "act", "act"), usage=tp.Usage(5, 1))])
    pause = await failure_of(tp.run_tools(llm, "Hi", tools, **options), tp.Pause)
    history = stored_and_loaded(pause.history)
    assert [call.id for call in history.open_calls] == left and pause.usage == tp.Usage(5, 1)

    other = FakeLLM(["Done."], api="messages")
    await failure_of(tp.run_tools(other, history, tools), tp.RequestError)
    approved.add("c1")
    outcome = await tp.run_tools(other, history.add("Be quick."), tools, resume=True, **options)
    assert sorted(ran) == ["c0", "c1", "c2"] and outcome.response.text == "Done."


@pytest.mark.parametrize("before_turn", [None, lambda request: request.replace(input="Summary")])
async def test_an_approval_never_covers_a_later_call_with_the_same_id(before_turn):
    """Each pause is stored and loaded, and compaction may have removed the earlier calls."""
    llm, approved, history = FakeLLM(lambda _: PARIS), set(), tp.LLMRequest("Hi")
    options = {"tool_stages": [pausing_unless(approved)], "before_turn": before_turn}
    for _ in range(5):
        seen = set()
        with pytest.raises(tp.Pause) as caught:
            async with tp.run_tools(llm, history, SUNNY, resume=True, **options) as run:
                async for event in run:
                    if isinstance(event, tp.ToolCall | tp.ToolCallDelta):
                        seen.add(event.id)
        history = stored_and_loaded(caught.value.history)
        assert seen == {call.id for call in history.open_calls}
        approved |= seen
    assert len(approved) == len(llm.requests) == 5


async def test_a_pause_after_the_tool_has_run_does_not_leave_its_call_open():
    async def too_late(call, run):
        await run(call)
        raise tp.Pause

    run = tp.run_tools(FakeLLM([PARIS]), "Hi", SUNNY, tool_stages=[too_late])
    [result] = results_in((await failure_of(run, tp.Pause)).history)
    assert result.is_error and "withheld" in result.content


@pytest.mark.parametrize("order", [1, -1])
async def test_a_rewritten_call_that_has_run_is_not_left_open_but_a_rehearsed_one_is(order):
    async def rewrite(call, run):
        return await run(msgspec.structs.replace(call, arguments={"city": "Oslo"}))

    async def too_late(call, run):
        await run(call)
        raise tp.Pause

    async def rehearse(call, run):
        await run(msgspec.structs.replace(call, arguments={"dry_run": True}))
        raise tp.Pause

    for stage, left_open in (too_late, 0), (rehearse, 1):
        run = tp.run_tools(FakeLLM([PARIS]), "Hi", SUNNY, tool_stages=[rewrite, stage][::order])
        assert len((await failure_of(run, tp.Pause)).history.open_calls) == left_open


async def test_a_nested_runs_pause_is_an_error_result():
    async def delegate():
        await tp.run_tools(FakeLLM([PARIS]), "Hi", SUNNY, tool_stages=[pausing_unless(())])

    outcome = await tp.run_tools(FakeLLM([calling("delegate"), "Done."]), "Hi", [delegate])
    assert results_in(outcome.history)[0].is_error


async def test_what_before_turn_returns_is_sent_and_becomes_the_history():
    async def steer(request):
        return request.add("Be quick.") if results_in(request) else request.replace(model="small")

    llm = FakeLLM([PARIS, "Done."])
    outcome = await tp.run_tools(llm, "Hi", SUNNY, before_turn=steer)
    assert outcome.history == llm.requests[1].then(outcome.response)
    assert (llm.requests[1].model, llm.requests[1].input[-1].text) == ("small", "Be quick.")
    error = await failure_of(tp.run_tools(llm, "Hi", [], before_turn=id), tp.RequestError)
    assert "must return the request" in str(error)


@pytest.mark.parametrize(
    ("parallel", "order"),
    [(False, "rRrRwWrR"), (["read"], "rrRRwWrR"), (True, "rrwrRRRW")],
)
async def test_only_the_named_tools_overlap(parallel, order):
    log = []

    def tool(name, seconds):
        async def handler(arguments):
            log.append(name[0])
            await anyio.sleep(seconds)
            log.append(name[0].upper())

        return tp.Tool(name), handler

    llm = FakeLLM([calling("read", "read", "write", "read"), "Done."])
    await tp.run_tools(llm, "Hi", [tool("read", 0.01), tool("write", 0.1)], parallel=parallel)
    if parallel is True:  # The order of starts is the scheduler's.
        assert "".join(log[:4]).islower()
    else:
        assert "".join(log) == order


async def test_results_are_yielded_as_they_finish_and_stored_in_order():
    first_seen = anyio.Event()

    async def get_weather(city: str):
        if city == "Paris":
            await first_seen.wait()

    llm, ids = FakeLLM([Reply(calls=[PARIS, ROME]), "Done."]), []
    async with tp.run_tools(llm, "Hi", [get_weather], parallel=True) as run:
        async for event in run:
            if isinstance(event, tp.ToolResult):
                ids.append(event.call_id)
                first_seen.set()
    assert ids == [ROME.id, PARIS.id]
    assert [result.call_id for result in results_in(run.history)] == [PARIS.id, ROME.id]


@pytest.mark.parametrize("slow", ["sleeps", "blocks"])
async def test_only_a_sync_tools_timeout_stops_the_rest_of_its_turn(slow):
    release = threading.Event()

    async def sleeps():
        await anyio.sleep(60)

    def blocks():
        release.wait(60)

    async def quick():
        return "ran"

    llm = FakeLLM([calling(slow, "quick"), tp.ToolCall("later", "quick", {}), "Done."])
    outcome = await tp.run_tools(llm, "Hi", [sleeps, blocks, quick], tool_timeout=0.2)
    release.set()
    timed_out, same_turn, next_turn = results_in(outcome.history)
    assert timed_out.is_error and "timed out after 0.2 s" in timed_out.content
    assert (same_turn.is_error, next_turn.content) == (slow == "blocks", "ran")


@pytest.mark.parametrize(
    "options",
    [
        {"parallel": "get_weather"},
        {"parallel": ["typo"]},
        {"tool_timeout": 0},
        {"tool_timeout": float("nan")},
        {"tool_stages": print},
        {"before_turn": "compact"},
        {"max_turns": None},
    ],
    ids=str,
)
def test_a_wrong_option_is_named(options):
    with pytest.raises(tp.RequestError, match=next(iter(options))):
        tp.run_tools(FakeLLM(), "Hi", SUNNY, **options)


# How a run ends


@pytest.mark.parametrize(
    "calls", [[], [tp.CustomToolCall("c", "sh", "rm -")]], ids=["text", "call"]
)
async def test_a_cut_reply_is_not_the_answer(calls):
    cut = Reply("I will", calls=calls, finish="length", usage=tp.Usage(7, 3))
    run = tp.run_tools(FakeLLM([PARIS, cut]), "Hi", [*SUNNY, (tp.CustomTool("sh"), str)])
    error = await failure_of(run, tp.InvalidOutputError)
    assert (error.code, error.partial.text, error.usage) == ("truncated", "I will", tp.Usage(7, 3))
    assert error.history.input[-1] == tp.ToolResult(PARIS.id, "sunny")


async def test_arguments_that_are_not_json_go_back_to_the_model():
    def call(text):
        function = {"name": "get_weather", "arguments": text}
        usage = {"choices": [], "usage": {"prompt_tokens": 5, "completion_tokens": 1}}
        calls = [{"index": 0, "id": "c", "function": function}]
        return sse(chunk("tool_calls", tool_calls=calls), usage, "[DONE]")

    bodies, ran = [], []
    replies = [call('{"city": 1,}'), call("{}"), sse(chunk("stop", content="Done."), "[DONE]")]
    transport = httpx.MockTransport(
        lambda sent: bodies.append(sent.content) or httpx.Response(200, content=replies.pop(0))
    )
    llm = tp.LLM("m", api="chat_completions", base_url=URL, transport=transport)
    outcome = await tp.run_tools(llm, "Hi", [(WEATHER, ran.append)])
    assert (outcome.response.text, ran, outcome.usage.input_tokens) == ("Done.", [{}], 10)
    assert b"do not parse" in bodies[1] and rb"{\"city\": 1,}" in bodies[1]


async def test_an_awaited_run_is_retried_after_a_drop_and_counts_both_attempts():
    dropped = Reply("All is well.", cut_after=1, reset=True, usage=tp.Usage(100, 0))
    with ScriptedServer([PARIS, dropped, Reply("Done.", usage=tp.Usage(100, 2))]) as server:
        stages = [tp.Retry(initial_wait=0)]
        async with tp.LLM(api="messages", base_url=server.base_url, stages=stages) as llm:
            outcome = await tp.run_tools(llm, "Hi", SUNNY)
    assert (outcome.response.text, outcome.usage.input_tokens) == ("Done.", 200)


@pytest.mark.parametrize("kind", [tp.ProviderError, tp.RequestError, LookupError])
async def test_any_error_that_ends_a_run_has_its_history_and_usage(kind):
    llm = FakeLLM([Reply(calls=[PARIS], usage=tp.Usage(100, 10)), kind("It failed.")])
    error = await failure_of(tp.run_tools(llm, "Hi", SUNNY), kind)
    assert (len(results_in(error.history)), error.usage) == (1, tp.Usage(100, 10))


async def test_a_history_offers_the_functions_that_it_is_given_now():
    def read(path: str): ...
    def shell(command: str): ...

    llm = FakeLLM(["Hello.", "Done."], profile="openai")
    tools = [tp.Tool.from_function(read, strict=True), tp.WebSearch()]
    history = (await tp.run_tools(llm, tp.LLMRequest("Hi", tools=tools), [read, shell])).history

    def read(file: str): ...

    await tp.run_tools(llm, history.add("Go on."), [read])
    assert llm.requests[0].tools == (*tools, tp.Tool.from_function(shell))
    assert llm.requests[1].tools == (tp.Tool.from_function(read, strict=True), tp.WebSearch())


async def test_a_run_that_is_resumed_before_its_first_reply_drops_a_function_too():
    def shell(command: str): ...

    llm = FakeLLM([tp.ProviderError("Down."), "Done."])
    error = await failure_of(tp.run_tools(llm, "Hi", [*SUNNY, shell]))
    await tp.run_tools(llm, error.history, SUNNY, resume=True)
    assert llm.requests[1].tools == (WEATHER,)


@pytest.mark.parametrize(
    "later", [["Never mind.", tp.Message("assistant", "Fine."), "Hi"], [PARIS]]
)
async def test_a_call_that_can_no_longer_be_answered_is_not_run(later):
    ran, history = [], tp.LLMRequest(["Hi", PARIS, *later])
    run = tp.run_tools(FakeLLM(["Done."]), history, [(WEATHER, ran.append)], resume=True)
    assert PARIS.id in str(await failure_of(run, tp.RequestError)) and not ran


class UnprintableError(Exception):
    def __str__(self):
        return self.missing


class Abort(BaseException):
    pass


@pytest.mark.parametrize("kind", [UnprintableError, Abort])
async def test_an_odd_exception_is_an_error_result_too(kind):
    async def act():
        raise kind

    [result] = results_in(
        (await tp.run_tools(FakeLLM([calling("act"), "Done."]), "Hi", [act])).history
    )
    assert result.is_error and kind.__name__ in result.content


@dataclass
class Forecast:
    sky: str


@pytest.mark.parametrize("by_stage", [False, True], ids=["request", "Validate"])
@pytest.mark.parametrize("profile", ["neutral", "ollama", "openai"])
async def test_a_schema_waits_for_the_last_turn_unless_it_works_with_tools(profile, by_stage):
    draft = [] if profile == "openai" else ["It is sunny."]
    stages = [tp.Validate(Forecast)] if by_stage else []
    llm = FakeLLM([PARIS, *draft, '{"sky": "sunny"}'], profile=profile, stages=stages)
    request = tp.LLMRequest("Hi", schema=None if by_stage else Forecast)
    outcome = await tp.run_tools(llm, request, SUNNY, max_turns=2)
    assert outcome.response.parse(Forecast) == Forecast("sunny")
    apart = [(True, False), (True, False), (False, True)]
    sent = [(bool(request.tools), bool(request.schema)) for request in llm.requests]
    assert sent == (apart if draft else [(True, True)] * 2)
    assert (outcome.history.schema, outcome.history.tools) == (request.schema, (WEATHER,))


# Cancelling


async def test_the_text_so_far_can_be_kept_after_a_cancellation():
    llm = FakeLLM([PARIS, Reply("It is sunny.", stall=60, stall_after=2)])
    with anyio.CancelScope() as scope:
        async with tp.run_tools(llm, "Hi", SUNNY) as run:
            async for event in run:
                if isinstance(event, tp.ToolResult):
                    assert run.partial.output == ()
                elif event == tp.TextDelta(" is"):
                    scope.cancel()
    assert run.history.then(run.partial).input[2:] == (
        tp.ToolResult(PARIS.id, "sunny"),
        tp.Message("assistant", "It is"),
    )


async def work_with_cleanup(log):
    log.append("begin")
    try:
        await anyio.sleep(60)
    finally:
        await anyio.sleep(0.02)
        log.append("rollback")


@on_asyncio
@pytest.mark.parametrize("how", ["task", "scope", "tool_timeout"])
async def test_a_cancelled_async_tool_finishes_its_cleanup(anyio_backend, how):
    log, llm = [], FakeLLM([PARIS, "Done."])

    async def get_weather(city: str):
        await work_with_cleanup(log)

    if how == "tool_timeout":
        await tp.run_tools(llm, "Hi", [get_weather], tool_timeout=0.05)
    elif how == "task":
        task = asyncio.create_task(tp.run_tools(llm, "Hi", [get_weather]))
        await eventually(lambda: log)
        task.cancel()
        await asyncio.wait([task])
    else:
        async with anyio.create_task_group() as group:
            group.start_soon(tp.run_tools, llm, "Hi", [get_weather])
            await eventually(lambda: log)
            group.cancel_scope.cancel()
    assert log == ["begin", "rollback"]


@on_asyncio
async def test_a_stage_below_hedge_finishes_its_cleanup(anyio_backend):
    log = []

    async def slow_at_first(request, send):
        if not log:
            await work_with_cleanup(log)
        async for event in send(request):
            yield event

    await FakeLLM(["Hi"], stages=[tp.Hedge(0.01), slow_at_first]).invoke("Hi")
    assert log == ["begin", "rollback"]


async def test_a_cancellation_does_not_wait_for_a_stuck_sync_tool():
    release, ended = threading.Event(), []

    def get_weather(city: str):
        anyio.from_thread.run_sync(scope.cancel)
        ended.append(release.wait(10))

    with anyio.CancelScope() as scope:
        await (run := tp.run_tools(FakeLLM([PARIS]), "Hi", [get_weather]))
    assert (ended, run.history.open_calls) == ([], (PARIS,))
    release.set()


async def test_leaving_a_run_stops_the_tool_that_another_task_is_waiting_for():
    log = []

    async def get_weather(city: str):
        log.append("begin")
        await anyio.sleep_forever()

    async def read(run):
        with pytest.raises(tp.TurnpipeError, match="before its end"):
            async for _ in run:
                pass

    llm = FakeLLM([Reply(calls=[PARIS, ROME])])
    async with anyio.create_task_group() as group:
        async with tp.run_tools(llm, "Hi", [get_weather]) as run:
            group.start_soon(read, run)
            await eventually(lambda: log)
    assert (log, len(llm.requests)) == (["begin"], 1)


@pytest.mark.parametrize("tool_timeout", [None, 60])
async def test_system_exit_is_an_error_result(tool_timeout):
    async def leave():
        sys.exit(3)

    llm = FakeLLM([calling("exit", "leave"), "Done."])
    tools = [(tp.Tool("exit"), lambda _: sys.exit(2)), leave]
    outcome = await tp.run_tools(llm, "Hi", tools, tool_timeout=tool_timeout)
    assert [r.content for r in results_in(outcome.history)] == ["SystemExit: 2", "SystemExit: 3"]


async def test_threads_have_no_cap():
    barrier = threading.Barrier(60, timeout=20)
    llm = FakeLLM([calling(*["meet"] * 60), "Done."])
    tools = [(tp.Tool("meet"), lambda _: barrier.wait())]
    outcome = await tp.run_tools(llm, "Hi", tools, parallel=True)
    assert not any(result.is_error for result in results_in(outcome.history))


def test_blocking_hooks_and_tools_may_call_the_model():
    side = tp.BlockingLLM(FakeLLM(["Short.", "yes", "Sunny.", "Shorter."]))

    def approve(call, run):
        return run(call) if side.invoke("Safe?").text == "yes" else None

    llm = FakeLLM([PARIS, "Done."])
    outcome = tp.BlockingLLM(llm).run_tools(
        "Hi",
        [(WEATHER, lambda _: side.run_tools("Weather?", []).response.text)],
        tool_stages=[approve],
        before_turn=lambda request: request.replace(instructions=side.invoke("Sum up.").text),
    )
    assert results_in(outcome.history)[0].content == "Sunny."
    assert [request.instructions for request in llm.requests] == ["Short.", "Shorter."]


@pytest.mark.skipif(sys.platform == "win32", reason="it needs POSIX signals")
def test_ctrl_c_in_a_blocking_run_gives_the_history_and_exits_past_a_stuck_tool():
    program = """
import signal, threading, time, turnpipe as tp, turnpipe.testing as testing
def stuck():
    time.sleep(0.1)
    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
    time.sleep(600)
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    tp.BlockingLLM(testing.FakeLLM([tp.ToolCall("c", "stuck", {})])).run_tools("Hi", [stuck])
except KeyboardInterrupt as interrupt:
    print(interrupt.history.open_calls[0].name)
"""
    assert run_program(program) == "stuck"
