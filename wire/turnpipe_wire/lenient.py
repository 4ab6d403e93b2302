"""Lone surrogates, which JSON can carry and UTF-8 cannot."""

import math
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import asdict, replace

from .decode.signals import CallFragment, Signal
from .values.events import ReasoningDelta, TextDelta

T = TypeVar("T")


def map_strings(value: Any, change: Callable[[str], str]) -> Any:
    """A copy of *value* with *change* applied to every str inside it."""
    if type(value) is str:
        return change(value)
    if type(value) is float and not math.isfinite(value):
        return None  # As it would be once stored.
    if isinstance(value, dict):
        return {map_strings(k, change): map_strings(v, change) for k, v in value.items()}
    if isinstance(value, list | tuple):
        entries = [map_strings(entry, change) for entry in value]
        return entries if isinstance(value, list) else tuple(entries)
    if isinstance(value, Struct):
        fields = {k: v for k, v in asdict(value).items() if k != "role"}  # That is ours, not text.
        return replace(value, **{k: map_strings(v, change) for k, v in fields.items()})
    return value


def mend(value: T) -> T:
    """Join surrogate pairs, and replace lone surrogates with U+FFFD."""
    mended: T = map_strings(
        value, lambda text: text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    )
    return mended


class PairJoiner:
    """Holds back the first half of a pair that a server split between two deltas."""

    def __init__(self) -> None:
        self._held: dict[Hashable, Any] = {}

    def join(self, events: list[Signal], last: bool) -> list[Signal]:
        joined: list[Signal] = []
        for event in events:
            if isinstance(event, TextDelta | ReasoningDelta | CallFragment):
                label = event.label if isinstance(event, CallFragment) else None
                held = self._held.pop((type(event), label), None)
                text = event.text
                if held and not (isinstance(event, CallFragment) and event.restates):
                    text = held.text + text
                if "\ud800" <= text[-1:] <= "\udbff":
                    half, text = text[-1], text[:-1]
                    self._held[type(event), label] = (
                        CallFragment(label, half)
                        if isinstance(event, CallFragment)
                        else type(event)(half)
                    )
                if not text and not isinstance(event, CallFragment):
                    continue
                event = replace(event, text=text)
            joined.append(event)
        return mend([*joined, *self._held.values()] if last else joined)
