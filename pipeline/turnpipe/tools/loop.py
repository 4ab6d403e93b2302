"""The state of a tool conversation. It does no I/O, so a durable workflow can drive it too.

A driver repeats two steps. It runs each batch of calls that `next_batch` gives, and reports them
with `add_outcome`. Then it sends `next_turn` to the model, and reports that with `add_turn`.
"""

import inspect
from collections import deque
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

from msgspec.structs import replace

from turnpipe_wire.encode.prepare import needs_schema_with_tools
from turnpipe_wire.errors import InvalidOutputError, MaxTurnsError, RequestError
from turnpipe_wire.values.base import Tagged
from turnpipe_wire.values.events import Done
from turnpipe_wire.values.items import Call, Message, ToolResult
from turnpipe_wire.values.request import LLMRequest, call_ids
from turnpipe_wire.values.response import Finish, LLMResponse, Usage
from turnpipe_wire.values.tools import AnyTool, CustomTool, Tool

from .toolbox import CallOutcome, Offer
from .turn import Turn, TurnResult, ids_behind

BeforeTurn: TypeAlias = Callable[[LLMRequest], LLMRequest | Awaitable[LLMRequest]]

_ASK_FOR_TYPED_ANSWER = "Now give your final answer as JSON, in the required format."
_NOT_RUN = "This call was not run, because an earlier one timed out and may still be running."


class TurnDone(Tagged, frozen=True):
    """A model's turn is over, and the conversation goes on."""

    response: LLMResponse


class RunDone(Done, frozen=True):
    """The `Done` of a whole run: the final response, the history with it, and the summed usage."""

    history: LLMRequest
    usage: Usage


class ToolLoop:
    def __init__(
        self,
        request: LLMRequest,
        offer: Offer,
        *,
        max_turns: int,
        resume: bool,
        before_turn: BeforeTurn | None,
        parallel: bool | Collection[str],
        tool_timeout: float | None,
    ) -> None:
        _check_options(offer, max_turns, before_turn, parallel, tool_timeout)
        self.tool_timeout = tool_timeout
        self.usage = Usage()
        self._request = request.replace(tools=_tools_to_offer(request, offer, resume))
        self._offer = offer
        self._max_turns = max_turns
        self._before_turn = before_turn
        self._parallel = parallel
        self._turns = 0
        self._used_ids = call_ids(request)
        self._retired_ids = ids_behind(self._used_ids) - self._used_ids
        self._used_ids |= self._retired_ids
        self._defers_schema = self._is_last_turn = self._has_stuck_call = False
        self._queue(_calls_to_resume(request) if resume else ())

    @property
    def history(self) -> LLMRequest:
        """Results are in the order of their calls, whichever finished first."""
        results = [result for result in self._results.values() if result]
        return self._request.add(*results) if results else self._request

    def annotate(self, error: BaseException) -> None:
        """Give the error that ends the run its `history` and `usage`."""
        with suppress(AttributeError):  # An application's own error may be frozen.
            error.history, error.usage = self.history, self.usage  # type: ignore[attr-defined]

    @property
    def has_waiting_calls(self) -> bool:
        return bool(self._waiting)

    def next_batch(self) -> list[Call]:
        """Return the next calls that may run at once, or none if the turn has no more."""
        waiting = self._waiting
        batch = [waiting.popleft()] if waiting else []
        while waiting and self._may_overlap(batch[0]) and self._may_overlap(waiting[0]):
            batch.append(waiting.popleft())
        return batch

    def add_outcome(self, outcome: CallOutcome) -> None:
        self._results[outcome.result.call_id] = outcome.result
        self._has_stuck_call |= outcome.still_running

    def skip_calls_if_stuck(self) -> list[ToolResult]:
        """After a batch, fail the calls that would overlap with a thread that was left running."""
        if not self._has_stuck_call:
            return []
        skipped = [ToolResult(call.id, _NOT_RUN, is_error=True) for call in self._waiting]
        self._results.update({result.call_id: result for result in skipped})
        self._waiting.clear()
        return skipped

    async def next_turn(self) -> Turn:
        self._request = self.history
        self._queue(())
        if not self._is_last_turn:
            if self._turns >= self._max_turns:
                raise MaxTurnsError(
                    f"the model had not finished after {self._turns} turns (max_turns)"
                )
            self._turns += 1
        if self._before_turn:
            await self._let_application_change_request(self._before_turn)
        request, offer = self._request, self._offer
        self._defers_schema = False
        if self._is_last_turn:
            request = request.replace(tools=(), tool_choice=None, parallel_tool_calls=None)
        elif not offer.takes_schema_with_tools:
            can_call = bool(request.tools) and request.tool_choice != "none"
            if needs_schema_with_tools(request) or (offer.stage_adds_schema and can_call):
                request, self._defers_schema = request.replace(schema=None), True
        return Turn(request, tuple(sorted(self._retired_ids)), self._defers_schema)

    def add_turn(self, turn: TurnResult) -> RunDone | None:
        """Return the outcome, if this turn ends the run."""
        response, self._is_last_turn = turn.response, False
        self.usage += turn.usage
        if turn.complaint:
            self._request = self._request.then(response, turn.complaint)
            return None
        if response.finish == Finish.LENGTH:
            raise InvalidOutputError(
                "the reply was cut short, so it is not an answer: raise max_output_tokens",
                raw=response.text,
                code="truncated",
                request_id=response.request_id,
                partial=response,
            )
        self._request = self._request.then(response)
        self._queue(calls := response.tool_calls)
        if calls or response.finish == Finish.PAUSE:
            return None
        if self._defers_schema and response.finish != Finish.REFUSAL:
            self._request, self._is_last_turn = self._request.add(_ASK_FOR_TYPED_ANSWER), True
            return None
        return RunDone(response, self._request, self.usage)

    def _queue(self, calls: Sequence[Call]) -> None:
        self._waiting = deque(calls)
        self._results: dict[str, ToolResult | None] = dict.fromkeys(call.id for call in calls)
        self._used_ids.update(self._results)
        self._has_stuck_call = False
        if calls and self._request.tool_choice not in (None, "auto", "none"):
            # A choice that stayed forced would never let the model answer.
            self._request = self._request.replace(tool_choice=None)

    def _may_overlap(self, call: Call) -> bool:
        return self._parallel if isinstance(self._parallel, bool) else call.name in self._parallel

    async def _let_application_change_request(self, before_turn: BeforeTurn) -> None:
        changed: Any = before_turn(self._request)
        if inspect.isawaitable(changed):
            changed = await changed
        if not isinstance(changed, LLMRequest):
            kind = type(changed).__name__
            raise RequestError(f"before_turn must return the request to send, not a {kind}")
        if changed.input is not self._request.input:
            self._retired_ids = self._used_ids - call_ids(changed)
        self._request = changed


def _check_options(
    offer: Offer, max_turns: Any, before_turn: Any, parallel: Any, tool_timeout: Any
) -> None:
    if not (isinstance(max_turns, int | float) and max_turns >= 1):
        raise RequestError("max_turns must be at least 1")
    if before_turn is not None and not callable(before_turn):
        raise RequestError("before_turn is a function that takes a request and returns one")
    if tool_timeout is not None and not (type(tool_timeout) in (int, float) and tool_timeout > 0):
        raise RequestError("tool_timeout must be a positive number of seconds")
    if isinstance(parallel, bool):
        return
    if isinstance(parallel, str) or not isinstance(parallel, Collection):
        raise RequestError("parallel is True, or a list of the names of tools that may overlap")
    names = [tool.name for tool in offer.tools]
    for name in parallel:
        if name not in names:
            raise RequestError(f"parallel has {name!r}, which is not a tool's name: {names}")


def _calls_to_resume(request: LLMRequest) -> Sequence[Call]:
    """Return none if the request would be refused even with their results, so that none runs.

    That is so when two share an id, or the model has had another turn since one was made.
    """
    calls = request.open_calls
    if calls and len({call.id for call in calls}) == len(calls):
        is_last_turn = request.close_calls().input[: len(request.input)] == request.input
        return calls if is_last_turn else ()
    return ()


def _tools_to_offer(request: LLMRequest, offer: Offer, resume: bool) -> list[AnyTool]:
    """A new request's own definitions stand. A history's are out of date, and are replaced."""
    given = {tool.name: tool for tool in offer.tools}
    is_new = not resume and all(
        type(item) is Message and item.role != "assistant" for item in request.input
    )
    tools = []
    for old in request.tools:
        tool = given.pop(getattr(old, "name", ""), None)
        if is_new or (tool is None and not isinstance(old, Tool | CustomTool)):
            tools.append(old)
        elif type(tool) is type(old) is Tool and old.name in offer.typed_functions:
            # A function says nothing of `strict` and the like, so those are kept.
            tools.append(replace(old, description=tool.description, parameters=tool.parameters))
        elif tool:
            tools.append(tool)
    return [*tools, *given.values()]
