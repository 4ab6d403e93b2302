"""The state of a tool conversation. It does no I/O, so a durable workflow can drive it too."""

from collections.abc import Sequence

from turnpipe_wire.errors import MaxTurnsError, RequestError
from turnpipe_wire.values.base import Tagged
from turnpipe_wire.values.events import Done
from turnpipe_wire.values.items import Call, ToolResult
from turnpipe_wire.values.request import LLMRequest
from turnpipe_wire.values.response import Finish, LLMResponse, Usage
from turnpipe_wire.values.tools import AnyTool


class TurnDone(Tagged, frozen=True):
    """A model's turn is over, and the conversation goes on."""

    response: LLMResponse


class RunDone(Done, frozen=True):
    """The `Done` of a whole run: the final response, the history with it, and the summed usage."""

    history: LLMRequest
    usage: Usage


class ToolLoop:
    def __init__(self, request: LLMRequest, tools: Sequence[AnyTool], max_turns: int) -> None:
        if max_turns < 1:
            raise RequestError("max_turns must be at least 1")
        offered = {getattr(tool, "name", None) for tool in request.tools}
        added = [tool for tool in tools if tool.name not in offered]
        self._request = request.replace(tools=(*request.tools, *added))
        self._max_turns = max_turns
        self._turns = 0
        self._results: dict[str, ToolResult | None] = {}
        self.usage = Usage()

    @property
    def history(self) -> LLMRequest:
        """Results are in the order of their calls, whichever finished first."""
        return self._request.add(*filter(None, self._results.values()))

    def next_request(self) -> LLMRequest:
        self._request, self._results = self.history, {}
        if self._turns == self._max_turns:
            error = MaxTurnsError(
                f"the model had not finished after {self._turns} turns (max_turns)"
            )
            error.history, error.usage = self._request, self.usage
            raise error
        self._turns += 1
        return self._request

    def add_response(self, response: LLMResponse) -> RunDone | None:
        """The outcome, if this response ends the run."""
        self.usage += response.usage
        self._request = self._request.then(response)
        calls: Sequence[Call] = response.tool_calls
        self._results = dict.fromkeys(call.id for call in calls)
        if calls and self._request.tool_choice not in (None, "auto", "none"):
            # A choice that stayed forced would never let the model answer.
            self._request = self._request.replace(tool_choice=None)
        if calls or response.finish == Finish.PAUSE:
            return None
        return RunDone(response, self._request, self.usage)

    def add_result(self, result: ToolResult) -> None:
        self._results[result.call_id] = result
