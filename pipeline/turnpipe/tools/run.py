"""A whole tool conversation as one event stream."""

from collections.abc import AsyncGenerator, Collection, Coroutine, Generator, Iterable
from contextlib import aclosing
from functools import cached_property, partial
from typing import Any, Self, TypeAlias

import anyio

from turnpipe_stages.chain import Chain
from turnpipe_stages.ledger import Ledger
from turnpipe_stages.tasks import Tasks
from turnpipe_wire.errors import InvalidOutputError, Pause, RequestError, TurnpipeError
from turnpipe_wire.values.events import Done, Event, unfinished
from turnpipe_wire.values.items import Call, ToolResult
from turnpipe_wire.values.request import LLMRequest, as_request
from turnpipe_wire.values.response import LLMResponse, Usage

from ..llm import LLM
from ..stream import EventStream, GuardedStream
from .loop import BeforeTurn, RunDone, ToolLoop, TurnDone
from .toolbox import CallRun, Toolbox, ToolFunction, ToolStage
from .turn import TurnResult, result_of_bad_call, stream_turn

RunEvent: TypeAlias = Event | ToolResult | TurnDone | RunDone


def run_tools(
    llm: LLM,
    request: LLMRequest | str,
    functions: Iterable[ToolFunction],
    *,
    max_turns: int = 20,
    tool_stages: Iterable[ToolStage] = (),
    resume: bool = False,
    before_turn: BeforeTurn | None = None,
    parallel: bool | Collection[str] = False,
    tool_timeout: float | None = None,
) -> "ToolRun":
    """Let the model call *functions* until it answers.

    Use `async with` and iterate for the events, or `await` it for just the `RunDone`. Any error
    that ends the run has its `history` and `usage`.

    Each of *tool_stages* wraps every call as `stage(call, run)`, the first outermost, and may raise
    `Pause`. *resume* runs the request's open calls first. *before_turn* is given each request
    before it is sent, and returns the one to send. Calls run one at a time, unless *parallel* is
    True or names the tools that may overlap. A tool is given up after *tool_timeout* seconds.
    """
    if not hasattr(llm, "chain"):
        raise RequestError("run_tools takes an LLM first; a BlockingLLM has its own run_tools")
    toolbox = Toolbox(llm.chain, functions, tool_stages)
    loop = ToolLoop(
        as_request(request),
        toolbox.offer,
        max_turns=max_turns,
        resume=resume,
        before_turn=before_turn,
        parallel=parallel,
        tool_timeout=tool_timeout,
    )
    return ToolRun(llm.chain, toolbox, loop)


class ToolRun(GuardedStream[RunEvent], Coroutine[Any, Any, RunDone]):
    """Yields each turn's events, then `TurnDone` and its `ToolResult`s, and last `RunDone`.

    It is a coroutine too, so `asyncio.run` and `create_task` take it.
    """

    def __init__(self, chain: Chain, toolbox: Toolbox, loop: ToolLoop) -> None:
        super().__init__()
        self._chain = chain
        self._toolbox = toolbox
        self._loop = loop
        self._watched = True
        self._tasks: Tasks[ToolResult] = Tasks()
        # These two belong to the turn that the loop has not been told of yet.
        self._ledger = Ledger(as_stream=True)
        self._reply: EventStream | None = None

    @property
    def history(self) -> LLMRequest:
        """Every finished turn and result. After an interruption, go on with `close_calls`."""
        return self._loop.history

    @property
    def partial(self) -> LLMResponse:
        """What has come of a reply that is not in `history` yet. Between replies it is empty.

        To keep it after an interruption, go on from `run.history.then(run.partial).close_calls()`.
        """
        info = self._chain.info
        return self._reply.partial if self._reply else unfinished((), info.model, info.endpoint)

    @property
    def usage(self) -> Usage:
        """The sum of all that servers have reported, for failed and unfinished attempts too."""
        return self._loop.usage + self._ledger.usage

    async def __aenter__(self) -> Self:
        self._open(self._run())
        return self

    def __await__(self) -> Generator[Any, None, RunDone]:
        return self._coroutine.__await__()

    def send(self, value: Any, /) -> Any:
        """Advance the run, as an event loop does with any coroutine."""
        return self._coroutine.send(value)

    def throw(self, *error: Any) -> Any:
        """Raise an error inside the run, as an event loop does to cancel any coroutine."""
        return self._coroutine.throw(*error)

    def close(self) -> None:
        """Discard a run that will not be awaited, as with any coroutine."""
        self._coroutine.close()

    @cached_property
    def _coroutine(self) -> Coroutine[Any, Any, RunDone]:
        return self._outcome()

    async def _outcome(self) -> RunDone:
        async with self:
            self._watched = False  # Nobody sees the deltas, so a stage may start a reply again.
            async for event in self:
                last = event
        assert isinstance(last, RunDone)
        return last

    def _abandon(self) -> None:
        self._ledger.abandon()
        self._tasks.cancel()

    async def _run(self) -> AsyncGenerator[RunEvent, None]:
        loop = self._loop
        try:
            if loop.has_waiting_calls:
                await self._toolbox.learn_keys()
            while True:
                while calls := loop.next_batch():
                    async with aclosing(self._run_calls(calls)) as results:
                        async for result in results:
                            yield result
                turn = await loop.next_turn()
                self._reply = stream_turn(self._chain, turn, self._ledger, self._watched)
                try:
                    async with self._reply as events:
                        async for event in events:
                            if type(event) is not Done:
                                yield event
                    ended = TurnResult(events.partial, self._ledger.usage)
                except InvalidOutputError as error:
                    ended = result_of_bad_call(error, self._ledger.usage)
                self._check_not_abandoned()
                self._ledger = Ledger(as_stream=True)
                outcome, self._reply = loop.add_turn(ended), None
                if outcome:
                    break
                yield TurnDone(ended.response)
        except BaseException as error:
            self._interrupted()
            loop.usage, self._ledger = self.usage, Ledger(as_stream=True)
            loop.annotate(error)
            raise
        yield outcome

    async def _run_calls(self, calls: list[Call]) -> AsyncGenerator[ToolResult, None]:
        """After a `Pause`, the calls that have started finish, so that none is run twice."""
        pause = None
        await anyio.lowlevel.checkpoint_if_cancelled()
        async with self._tasks as tasks:
            for call in calls:
                tasks.start(partial(self._run_call, call))
            while tasks:
                finished = await tasks.next_finished()
                self._check_not_abandoned()
                if isinstance(finished.error, Pause):
                    pause = pause or finished.error
                else:
                    yield finished.result()
        for result in self._loop.skip_calls_if_stuck():
            yield result
        if pause:
            raise pause

    async def _run_call(self, call: Call) -> ToolResult:
        """The task records its own result, which must be kept even if nobody is left to read it."""
        run = CallRun(self._toolbox, self._tasks, self._loop.tool_timeout, self._toolbox.stages)
        try:
            self._loop.add_outcome(outcome := await run.outcome(call))
        except Pause:
            if withheld := run.outcome_after_pause(call):
                self._loop.add_outcome(withheld)
            raise
        return outcome.result

    def _check_not_abandoned(self) -> None:
        if self._ledger.abandoned:
            raise TurnpipeError("the run was closed before its end")
