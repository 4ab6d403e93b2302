"""Which output item an event is about. Servers omit, repeat and change both indexes and ids."""

from collections import defaultdict, deque
from typing import Any

from msgspec import Struct

from turnpipe_wire.decode.decoder import Raw
from turnpipe_wire.errors.limits import MAX_ITEMS, over_limit
from turnpipe_wire.values.items import HostedToolCall
from turnpipe_wire.values.response import TokenLogprob

from .items import CALLS


class Slot(Struct, eq=False):
    """One output item in the making."""

    kind: str
    label: int
    index: int | None
    item: Raw
    done: bool = False
    pieces: list[str] = []  # Its text, or a call's arguments.
    refusal: list[str] = []
    channel: str | None = None  # The type of the events that its reasoning comes in.
    parts: dict[str, dict[str, Raw]] = {}  # Finished ones, by field.
    hosted: HostedToolCall | None = None
    is_native_call: bool = False
    logprobs: list[TokenLogprob] = []

    def is_named(self, name: str | None) -> bool:
        """False only when both have a name, and they differ."""
        return not name or name in (_names(self.item) or [name])


class Slots:
    def __init__(self) -> None:
        self.ordered: list[Slot] = []
        self._by_key: dict[tuple[str, Any, Any], Slot] = {}

    def add(self, kind: str, index: int | None, item: Raw) -> Slot:
        if len(self.ordered) == MAX_ITEMS:
            raise over_limit(f"{MAX_ITEMS:,} output items")
        self.ordered.append(slot := Slot(kind, len(self.ordered), index, item))
        return slot

    def register(self, slot: Slot) -> Slot:
        """Let later events find a slot. The terminal event's own items need none of this."""
        kind, index = slot.kind, slot.index
        self._by_key[kind, None, None] = self._by_key[kind, index, None] = slot
        for name in _names(slot.item):
            self._by_key[kind, None, name] = self._by_key[kind, index, name] = slot
        return slot

    def find(self, kind: str, index: int | None, name: str | None) -> Slot | None:
        """The best match: by both, by the index, by the name, or else the latest of its kind."""
        known = self._by_key
        if slot := known.get((kind, index, name)) or known.get((kind, index, None)):
            return slot
        if name and (slot := known.get((kind, None, name))):
            return slot
        latest = known.get((kind, None, None))
        return latest if latest and latest.index is None and not latest.done else None

    def for_item(self, index: int | None, item: Raw, done: bool) -> Slot | None:
        """The slot that an `added` or `done` event's item already has."""
        kind, names = item["type"], _names(item)
        for name in names:
            slot = self._by_key.get((kind, index, name))
            if slot and (kind not in CALLS or _same_call(slot, item)):
                return slot
        slot = self.find(kind, index, names[0] if names else None) if done else None
        return slot if slot and (not slot.done or slot.item == item) else None

    def match(self, items: list[Raw]) -> list[Slot | None]:
        """The slot of each of the terminal event's items: by name, or else by order."""
        by_name: dict[tuple[str, str], deque[Slot]] = defaultdict(deque)
        by_kind: dict[str, deque[Slot]] = defaultdict(deque)
        for slot in self.ordered:
            by_kind[slot.kind].append(slot)
            for name in _names(slot.item)[:1]:
                by_name[slot.kind, name].append(slot)
        taken: set[Slot] = set()

        def take(queue: deque[Slot]) -> Slot | None:
            while queue:
                if (slot := queue.popleft()) not in taken:
                    taken.add(slot)
                    return slot
            return None

        named = [take(by_name[item["type"], (*_names(item), "")[0]]) for item in items]
        return [slot or take(by_kind[i["type"]]) for slot, i in zip(named, items, strict=True)]


def _names(item: Raw) -> list[str]:
    names = []
    for name in item.get("call_id"), item.get("id"):
        if name and type(name) is str:
            names.append(name)
    return names


def _same_call(slot: Slot, item: Raw) -> bool:
    known = slot.item
    if slot.done and known.get("id") != item.get("id") and known | {"id": 0} != item | {"id": 0}:
        return False  # A server that repeats a call id.
    return known.get("call_id") in (None, "", item.get("call_id"))
