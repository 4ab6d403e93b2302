"""Decides how a reply ended. It alone releases tool calls and `Done`."""

from typing import Any

from turnpipe_wire.decode.signals import BrokenCall, End
from turnpipe_wire.errors import InvalidOutputError
from turnpipe_wire.values.events import Done, Event
from turnpipe_wire.values.items import CustomToolCall, ToolCall
from turnpipe_wire.values.response import Finish, LLMResponse

_CALL_TYPES = frozenset({ToolCall, CustomToolCall, BrokenCall})
_FINISHES = {finish.value: finish for finish in Finish}


def normalize_finish(end: End, endpoint: str) -> list[Event]:
    response = _response(end, endpoint)
    calls = response.tool_calls if response.finish is Finish.TOOL_CALLS else ()
    return [*calls, Done(response)]


def _response(end: End, endpoint: str) -> LLMResponse:
    truncated = end.reason == "length" or (end.limit_reached and end.reason == "stop")
    finish = Finish.LENGTH if truncated else _FINISHES[end.reason]
    output: list[Any] = end.output
    if calls := [item for item in output if type(item) in _CALL_TYPES]:
        if finish is Finish.REFUSAL:
            output, calls = [item for item in output if type(item) not in _CALL_TYPES], []
        elif truncated and (end.last_call_may_be_cut or type(calls[-1]) is BrokenCall):
            cut = calls.pop()
            output = [item for item in output if item is not cut]
        for call in calls:
            if type(call) is BrokenCall:
                problem = f"the call of {call.name or 'a tool'!r} {call.problem}"
                raise InvalidOutputError(problem, raw=call.raw, code="invalid_tool_call")
        finish = Finish.TOOL_CALLS if calls else finish
    return LLMResponse(
        tuple(output),
        end.usage,
        end.model,
        finish,
        truncated,
        end.raw_finish,
        end.request_id,
        endpoint,
        end.id,
    )
