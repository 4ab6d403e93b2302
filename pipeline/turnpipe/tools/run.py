"""A whole tool conversation as one event stream."""

from collections.abc import AsyncGenerator, Coroutine, Generator, Iterable, Sequence
from functools import cached_property
from typing import Any, Self, TypeAlias

import anyio

from turnpipe_wire.errors import RequestError
from turnpipe_wire.values.events import Done, Event
from turnpipe_wire.values.items import Call, ToolResult
from turnpipe_wire.values.request import LLMRequest, as_request
from turnpipe_wire.values.response import Usage

from ..llm import LLM
from ..stream import GuardedStream
from .loop import RunDone, ToolLoop, TurnDone
from .toolbox import Toolbox, ToolFunction

RunEvent: TypeAlias = Event | ToolResult | TurnDone | RunDone


def run_tools(
    llm: LLM, request: LLMRequest | str, functions: Iterable[ToolFunction], *, max_turns: int = 20
) -> "ToolRun":
    """Let the model call *functions* until it answers.

    Use `async with` and iterate for the events, or `await` it for just the `RunDone`.
    """
    if not hasattr(llm, "chain"):
        raise RequestError("run_tools takes an LLM first; a BlockingLLM has its own run_tools")
    return ToolRun(llm, as_request(request), Toolbox(functions), max_turns)


class ToolRun(GuardedStream[RunEvent], Coroutine[Any, Any, RunDone]):
    """Yields each turn's events, then `TurnDone` and its `ToolResult`s, and last `RunDone`.

    It is a coroutine too, so `asyncio.run` and `create_task` take it.
    """

    def __init__(self, llm: LLM, request: LLMRequest, toolbox: Toolbox, max_turns: int) -> None:
        super().__init__()
        self._llm = llm
        self._toolbox = toolbox
        self._loop = ToolLoop(request, toolbox.tools, max_turns)

    @property
    def history(self) -> LLMRequest:
        """Every finished turn and result. After an interruption, go on with `close_calls`."""
        return self._loop.history

    @property
    def usage(self) -> Usage:
        return self._loop.usage

    async def __aenter__(self) -> Self:
        self._open(self._run())
        return self

    def __await__(self) -> Generator[Any, None, RunDone]:
        return self._coroutine.__await__()

    def send(self, value: Any, /) -> Any:
        return self._coroutine.send(value)

    def throw(self, *error: Any) -> Any:
        return self._coroutine.throw(*error)

    def close(self) -> None:
        self._coroutine.close()

    @cached_property
    def _coroutine(self) -> Coroutine[Any, Any, RunDone]:
        return self._outcome()

    async def _outcome(self) -> RunDone:
        async with self:
            async for event in self:
                last = event
        assert isinstance(last, RunDone)
        return last

    async def _run(self) -> AsyncGenerator[RunEvent, None]:
        try:
            while True:
                async with self._llm.stream(self._loop.next_request()) as events:
                    async for event in events:
                        if not isinstance(event, Done):
                            yield event
                response = events.partial
                if outcome := self._loop.add_response(response):
                    break
                yield TurnDone(response)
                for result in await self._run_calls(response.tool_calls):
                    yield result
        except BaseException:
            self._interrupted()
            raise
        yield outcome

    async def _run_calls(self, calls: Sequence[Call]) -> Sequence[ToolResult]:
        """Results are yielded when all are in, as no task group may span a yield."""
        results = {}

        async def run(call: Call) -> None:
            results[call.id] = await self._toolbox.run(call)
            self._loop.add_result(results[call.id])

        async with anyio.create_task_group() as group:
            for call in calls:
                group.start_soon(run, call)
        await anyio.lowlevel.checkpoint_if_cancelled()
        for call in calls:
            if call.id not in results:  # It awaited something that was cancelled.
                results[call.id] = ToolResult(call.id, "The tool was cancelled.", is_error=True)
                self._loop.add_result(results[call.id])
        return [results[call.id] for call in calls]
