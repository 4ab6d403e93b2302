"""Joins fragments into tool calls, and previews them on the way.

Calls stay inside `End`: only `normalize_finish` knows whether the reply is whole.
"""

from turnpipe_wire.decode.signals import CallFragment, CallSlot, End
from turnpipe_wire.errors.limits import MAX_CALLS, over_limit
from turnpipe_wire.values.events import ToolCallDelta
from turnpipe_wire.values.items import Message

from .draft_call import DraftCall


class CallAssembler:
    def __init__(self, offered: set[str]) -> None:
        self._offered = offered
        self._drafts: list[DraftCall] = []
        self._by_label: dict[int | None, DraftCall] = {}
        self._by_id: dict[tuple[int | None, str | None], DraftCall] = {}

    def add(self, fragment: CallFragment) -> ToolCallDelta | None:
        text = fragment.text
        draft = self._by_label.get(fragment.label)
        is_new = False
        if draft is None or fragment.name or fragment.id or fragment.opens or fragment.restates:
            count = len(self._drafts)
            if draft and fragment.restates:
                return self._restate(draft, fragment)
            if not (text or fragment.name or fragment.id or fragment.opens or fragment.opaque):
                return None
            draft = self._continued_by(fragment, draft) or self._open(fragment)
            is_new = len(self._drafts) > count
            self._by_label[fragment.label] = self._by_label[None] = draft
        if fragment.opaque and (fragment.opaque.data or not draft.opaque):
            draft.opaque = fragment.opaque
        if text:
            draft.pieces.append(text)
        return ToolCallDelta(draft.index, draft.name, text) if text or is_new else None

    def place(self, end: End) -> None:
        """Put the calls where the decoder marked their places, or else last."""
        if not self._drafts:
            return
        slots = [(i, item) for i, item in enumerate(end.output) if type(item) is CallSlot]
        placed = [(i, slot, self._by_label[slot.label]) for i, slot in slots]
        for draft in () if slots else self._drafts:
            placed.append((len(end.output), CallSlot(0), draft))
            end.output.append(CallSlot(0))
        taken = {draft.id for draft in self._drafts}
        given: set[str] = set()
        for position, slot, draft in placed:
            call_id, number = draft.id, draft.index
            if not call_id or call_id in given:
                while (call_id := f"call_{number}") in taken:
                    number += 1
                taken.add(call_id)
            given.add(call_id)
            end.output[position] = draft.finish(call_id, slot)
        # No arguments and free text look the same whole or cut.
        position, _, last = placed[-1]
        if all(type(item) is Message and not item.content for item in end.output[position + 1 :]):
            end.last_call_may_be_cut = last.custom or not "".join(last.pieces).strip()

    def _continued_by(self, fragment: CallFragment, current: DraftCall | None) -> DraftCall | None:
        """The call that this fragment adds to, or None if it starts one."""
        if fragment.opens:
            return None
        draft = self._by_id.get((fragment.label, fragment.id)) or current
        if draft is None and not fragment.name and self._drafts:
            # The index is there in some fragments and not in others.
            last = self._drafts[-1]
            draft = last if last.label is None or last.id == fragment.id else None
        if draft is None:
            return None
        if (name := fragment.name) and draft.name:
            if self._is_another(draft, fragment, name):
                return None
            if not draft.pieces:  # The name may come in pieces too.
                draft.name = name if name.startswith(draft.name) else draft.name + name
                if len(draft.name) > 4096:
                    raise over_limit("4096 characters for a tool's name")
        draft.name, draft.id = draft.name or name or "", draft.id or fragment.id or ""
        return draft

    def _is_another(self, draft: DraftCall, fragment: CallFragment, name: str) -> bool:
        if fragment.id and draft.id:
            if fragment.id != draft.id:
                return True
        elif draft.is_whole():
            return True
        two_tools = {draft.name, name} <= self._offered and draft.name + name not in self._offered
        return name != draft.name and (bool(draft.pieces) or two_tools)

    def _open(self, fragment: CallFragment) -> DraftCall:
        if len(self._drafts) == MAX_CALLS:
            raise over_limit(f"{MAX_CALLS:,} tool calls")
        draft = DraftCall(len(self._drafts), fragment)
        self._drafts.append(draft)
        if fragment.id:
            self._by_id[fragment.label, fragment.id] = draft
        return draft

    def _restate(self, draft: DraftCall, fragment: CallFragment) -> ToolCallDelta | None:
        draft.id, draft.name = fragment.id or draft.id, fragment.name or draft.name
        if not fragment.text or (fragment.text == "{}" and draft.pieces):  # Only a placeholder.
            return None
        streamed = "".join(draft.pieces)
        draft.pieces = [fragment.text]
        if fragment.text != streamed and fragment.text.startswith(streamed):
            return ToolCallDelta(draft.index, draft.name, fragment.text[len(streamed) :])
        return None
