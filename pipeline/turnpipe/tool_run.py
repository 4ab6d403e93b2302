"""A whole tool conversation as one event stream."""

from collections.abc import AsyncGenerator, AsyncIterator, Generator, Iterable, Sequence
from typing import Any, Self, TypeAlias

import anyio

from turnpipe_wire.errors import TurnpipeError
from turnpipe_wire.events import Done, Event
from turnpipe_wire.items import Call, ToolResult
from turnpipe_wire.request import LLMRequest, as_request
from turnpipe_wire.response import Usage

from .llm import LLM
from .tool_loop import RunDone, ToolLoop, TurnDone
from .toolbox import Function, Toolbox

RunEvent: TypeAlias = Event | ToolResult | TurnDone | RunDone


def run_tools(
    llm: LLM, request: LLMRequest | str, functions: Iterable[Function], *, max_turns: int = 20
) -> "ToolRun":
    """Let the model call *functions* until it answers.

    Use `async with` and iterate for the events, or `await` it for just the `RunDone`.
    """
    return ToolRun(llm, as_request(request), Toolbox(functions), max_turns)


class ToolRun:
    """Yields each turn's events, then `TurnDone` and its `ToolResult`s, and last `RunDone`."""

    def __init__(self, llm: LLM, request: LLMRequest, toolbox: Toolbox, max_turns: int) -> None:
        self._llm = llm
        self._toolbox = toolbox
        self._loop = ToolLoop(request, toolbox.tools, max_turns)
        self._events: AsyncGenerator[RunEvent, None] | None = None

    @property
    def history(self) -> LLMRequest:
        """Every finished turn and result. After an interruption, go on with `close_calls`."""
        return self._loop.history

    @property
    def usage(self) -> Usage:
        return self._loop.usage

    async def __aenter__(self) -> Self:
        if self._events:
            raise TurnpipeError("a run can be started once: pass its history to run_tools")
        self._events = self._run()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        if self._events:
            await self._events.aclose()

    def __aiter__(self) -> AsyncIterator[RunEvent]:
        if self._events is None:
            raise TurnpipeError("enter the run first: `async with run_tools(...) as run:`")
        return self._events

    def __await__(self) -> Generator[Any, None, RunDone]:
        return self._outcome().__await__()

    async def _outcome(self) -> RunDone:
        async with self:
            async for event in self:
                last = event
        assert isinstance(last, RunDone)
        return last

    async def _run(self) -> AsyncGenerator[RunEvent, None]:
        while True:
            async with self._llm.stream(self._loop.next_request()) as events:
                async for event in events:
                    if not isinstance(event, Done):
                        yield event
            response = events.partial
            if outcome := self._loop.add_response(response):
                yield outcome
                return
            yield TurnDone(response)
            for result in await self._run_calls(response.tool_calls):
                yield result

    async def _run_calls(self, calls: Sequence[Call]) -> Sequence[ToolResult]:
        """Results are yielded when all are in, as no task group may span a yield."""
        results = {}

        async def run(call: Call) -> None:
            results[call.id] = await self._toolbox.run(call)
            self._loop.add_result(results[call.id])

        async with anyio.create_task_group() as group:
            for call in calls:
                group.start_soon(run, call)
        return [results[call.id] for call in calls]
