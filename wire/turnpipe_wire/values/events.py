"""What a stream yields."""

from collections.abc import Iterable
from itertools import groupby
from typing import Any, TypeAlias

from msgspec.structs import replace

from .base import Tagged
from .items import Call, HostedToolCall, Message, OutputItem, Reasoning
from .response import Finish, LLMResponse


class TextDelta(Tagged, frozen=True, gc=False):
    """The next piece of the answer's text."""

    text: str


class ReasoningDelta(Tagged, frozen=True, gc=False):
    """The next piece of the model's readable reasoning."""

    text: str


class ToolCallDelta(Tagged, frozen=True, gc=False):
    """The next piece of a tool call's arguments, for display. Never run it.

    `index` counts the reply's calls from 0, and `id` is the id that the finished call will have.
    """

    index: int
    name: str
    fragment: str
    id: str = ""


class PartialValue(Tagged, frozen=True, gc=False):
    """The JSON so far of call number `index`, or of the answer when `index` is None.

    `value` goes on growing in place, so copy it if you keep it past the next event.
    """

    value: Any
    index: int | None = None
    name: str | None = None


class Restart(Tagged, frozen=True):
    """Tells the consumer to discard what this call has yielded, as its reply starts again."""

    reason: str = ""


class Done(Tagged, frozen=True):
    """The last event of a stream, with the whole response."""

    response: LLMResponse


Event: TypeAlias = (
    TextDelta
    | ReasoningDelta
    | ToolCallDelta
    | PartialValue
    | Call
    | HostedToolCall
    | Restart
    | Done
)


def unfinished(output: Iterable[OutputItem], model: str, endpoint: str) -> LLMResponse:
    """A response that stopped early. Its finish is never one that passes for a whole reply."""
    return LLMResponse(
        tuple(output), model=model, finish=Finish.LENGTH, raw_finish="unfinished", endpoint=endpoint
    )


def response_so_far(events: Iterable[Event], model: str, endpoint: str) -> LLMResponse:
    """Fold the events that a consumer has seen into a response."""
    output: list[OutputItem] = []
    kept = (event for event in events if not isinstance(event, ToolCallDelta | PartialValue))
    for kind, group in groupby(kept, type):
        run: list[Any] = list(group)
        if kind is Done:
            response: LLMResponse = run[0].response
            return response
        if kind is Restart:
            output.clear()
        elif kind is TextDelta:
            output.append(Message("assistant", "".join([delta.text for delta in run])))
        elif kind is ReasoningDelta:
            output.append(Reasoning("".join([delta.text for delta in run])))
        elif kind is HostedToolCall:  # Providers refuse hosted work without the rest of its turn.
            output += [replace(work, opaque=None) for work in run]
        else:
            output += [call for call in run if isinstance(call, Call)]
    return unfinished(output, model, endpoint)
