"""Joins fragments into tool calls, and previews them on the way.

Servers disagree on how fragments belong together: the index, the id or the name may be missing,
late or repeated. `_continued_by` has the rules. The finished calls stay inside `ReplyEnd`, since
only `normalize_finish` knows whether they may be run.
"""

from collections.abc import AsyncIterator

from msgspec.structs import replace

from turnpipe_stages.chain import Send
from turnpipe_wire.decode.signals import CallFragment, CallSlot, RawEvent, ReplyEnd, WireEvent
from turnpipe_wire.encode.history import stand_in_id
from turnpipe_wire.errors.limits import MAX_CALLS, MAX_KEPT_VALUES, over_limit
from turnpipe_wire.values.events import ToolCallDelta
from turnpipe_wire.values.items import Message
from turnpipe_wire.values.request import LLMRequest, call_ids

from .draft_call import DraftCall

# A preview promises the call's id, so it waits for a late id until this many characters have come.
_WAIT_FOR_ID = 256
_NOT_PASSED_ON = frozenset({CallFragment, ReplyEnd, RawEvent})


async def assemble_tool_calls(request: LLMRequest, send: Send) -> AsyncIterator[WireEvent]:
    """Yield a `ToolCallDelta` for each fragment, and put the finished calls into `ReplyEnd`."""
    calls = end = None
    async for event in send(request):
        if (kind := type(event)) not in _NOT_PASSED_ON:
            yield event
        elif kind is CallFragment:
            calls = calls or _Assembler(request)
            if preview := calls.add(event):
                yield preview
        elif kind is ReplyEnd:
            end = event  # A wire stage may still yield fragments that it has held back.
    if end and calls:
        for preview in calls.held_previews():
            yield preview
        end = calls.placed_in(end)
    elif end and send.chain.has_wire_stages:  # It may have dropped every fragment.
        end = replace(end, output=[item for item in end.output if type(item) is not CallSlot])
    if end:
        yield end


class _Assembler:
    def __init__(self, request: LLMRequest) -> None:
        self._offered = {tool.name for tool in request.tools}
        self._earlier_ids = dict.fromkeys(call_ids(request), 0)
        self._given_ids: set[str] = set()
        self._drafts: list[DraftCall] = []
        self._by_label: dict[int | None, DraftCall] = {}
        self._by_id: dict[tuple[int | None, str | None], DraftCall] = {}

    def add(self, fragment: CallFragment) -> ToolCallDelta | None:
        text = fragment.text
        draft = self._by_label.get(fragment.label)
        if draft is None or fragment.name or fragment.id or fragment.opens or fragment.restates:
            if draft and fragment.restates:
                return self._restate(draft, fragment)
            if not (text or fragment.name or fragment.id or fragment.opens or fragment.opaque):
                return None
            draft = self._continued_by(fragment, draft) or self._open(fragment)
            self._by_label[fragment.label] = self._by_label[None] = draft
        if fragment.opaque and (fragment.opaque.data or not draft.opaque):
            draft.opaque = fragment.opaque
        if text:
            draft.pieces.append(text)
        if draft.final_id:
            return ToolCallDelta(draft.index, draft.name, text, draft.final_id) if text else None
        is_ready = draft.id or (text and sum(map(len, draft.pieces)) > _WAIT_FOR_ID)
        return self._first_preview(draft) if is_ready else None

    def held_previews(self) -> list[ToolCallDelta]:
        return [self._first_preview(draft) for draft in self._drafts if not draft.final_id]

    def placed_in(self, end: ReplyEnd) -> ReplyEnd:
        """Put the calls where the decoder marked their places, and any others last."""
        output, unplaced = [], dict.fromkeys(self._drafts)
        last, values = None, 0
        for item in [*end.output, None]:
            if item is not None and type(item) is not CallSlot:
                output.append(item)
                last = last if type(item) is Message and not item.content else None
                continue
            for draft in [self._by_label.get(item.label)] if item else list(unplaced):
                if draft and draft in unplaced:
                    del unplaced[draft]
                    output.append(draft.finish(item or CallSlot(0)))
                    last, values = draft, values + draft.values
                    if values > MAX_KEPT_VALUES:
                        raise over_limit(f"{MAX_KEPT_VALUES:,} JSON values in its output")
        # Free text, and a call with no arguments, look the same whether they are whole or cut.
        may_be_cut = last is not None and (last.custom or not "".join(last.pieces).strip())
        return replace(end, output=output, last_call_may_be_cut=may_be_cut)

    def _first_preview(self, draft: DraftCall) -> ToolCallDelta:
        draft.final_id = self._unique_id(draft)
        return ToolCallDelta(draft.index, draft.name, "".join(draft.pieces), draft.final_id)

    def _unique_id(self, draft: DraftCall) -> str:
        """An id names one call in its whole conversation, though servers reuse theirs each turn."""
        call_id, number = draft.id, draft.index
        if not call_id or call_id in self._given_ids:
            taken = self._given_ids | {other.id for other in self._drafts}
            while (call_id := f"call_{number}") in taken:
                number += 1
        self._given_ids.add(call_id)
        if call_id in self._earlier_ids:
            call_id = stand_in_id(call_id, self._earlier_ids, None)
            self._given_ids.add(call_id)
        return call_id

    def _continued_by(self, fragment: CallFragment, current: DraftCall | None) -> DraftCall | None:
        """Return the call that this fragment adds to, or None if it starts one."""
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
        draft.name = fragment.name or draft.name
        if fragment.text:
            draft.pieces = [fragment.text]
        if fragment.id and fragment.id != draft.id:
            # The server pairs a result with the id that it gave last, so that id has to stand.
            draft.id, was_previewed = fragment.id, bool(draft.final_id)
            preview = self._first_preview(draft)
            return None if was_previewed else preview
        return None
