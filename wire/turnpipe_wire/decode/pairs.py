"""Surrogate pairs that a server has split between two deltas."""

from collections.abc import Hashable
from typing import Any

from msgspec.structs import replace

from turnpipe_wire.lenient import replace_surrogates
from turnpipe_wire.values.events import ReasoningDelta, TextDelta

from .signals import CallFragment, WireEvent


class PairJoiner:
    """Holds back the first half of a pair until the next delta of the same text."""

    def __init__(self) -> None:
        self._held: dict[Hashable, Any] = {}

    def join(self, events: list[WireEvent], last: bool) -> list[WireEvent]:
        joined: list[WireEvent] = []
        for event in events:
            if not isinstance(event, TextDelta | ReasoningDelta | CallFragment):
                joined.append(replace_surrogates(event))
            elif not self._held and event.text.isascii() and not _has_labels(event):
                joined.append(event)
            elif (text := self._text_of(event)) or isinstance(event, CallFragment):
                joined.append(replace_surrogates(replace(event, text=text)))
        return [*joined, *replace_surrogates([*self._held.values()])] if last else joined

    def _text_of(self, event: TextDelta | ReasoningDelta | CallFragment) -> str:
        label = event.label if isinstance(event, CallFragment) else None
        held, text = self._held.pop((type(event), label), None), event.text
        if held and not (isinstance(event, CallFragment) and event.restates):
            text = held.text + text
        if "\ud800" <= text[-1:] <= "\udbff":
            half, text = text[-1], text[:-1]
            self._held[type(event), label] = (
                CallFragment(label, half) if isinstance(event, CallFragment) else type(event)(half)
            )
        return text


def _has_labels(event: object) -> bool:
    return type(event) is CallFragment and bool(event.id or event.name or event.opaque)
