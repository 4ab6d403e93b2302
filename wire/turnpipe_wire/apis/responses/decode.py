"""Responses events and bodies as wire events.

An item's text can come in deltas, in its done event and in the terminal event. The finished item
is the authority, and whatever part of it was not streamed is emitted when it arrives.
"""

from typing import Any

import msgspec
from msgspec.structs import replace

from turnpipe_wire.apis.openai_logprobs import LogprobReader
from turnpipe_wire.decode.decoder import (
    Decoder,
    Raw,
    member,
    name_lines,
    object_or_empty,
    text_or_none,
)
from turnpipe_wire.decode.signals import CallFragment, CallSlot, DraftItem, Reason, ReplyEnd
from turnpipe_wire.errors import ProviderError
from turnpipe_wire.errors.classify import error_in_reply, malformed
from turnpipe_wire.values.events import ReasoningDelta, TextDelta
from turnpipe_wire.values.items import Opaque, OpaqueItem, Reasoning

from . import items, native
from .events import DELTAS, REFUSAL_DELTA, Event, PlainEvent, Response
from .items import CALLS, HOSTED
from .slots import Slot, Slots

_BODY_PARSER = msgspec.json.Decoder(Response)
_ARGUMENTS_DONE = {
    "response.function_call_arguments.done": "function_call",
    "response.custom_tool_call_input.done": "custom_tool_call",
}
_TEXT_DONE = {
    "response.output_text.done": "message",
    "response.refusal.done": "message",
    "response.reasoning_summary_text.done": "reasoning",
    "response.reasoning_text.done": "reasoning",
}
_ITEM_EVENTS = ("response.output_item.added", "response.output_item.done")
_TERMINAL = ("response.completed", "response.incomplete", "response.failed")
_READ = {*DELTAS, *_ARGUMENTS_DONE, *_ITEM_EVENTS, *_TERMINAL, "error"}
_STATUSES = ("completed", "incomplete", "failed", "cancelled", "queued", "in_progress")
_KNOWN_KINDS = {"message", *CALLS, *HOSTED}
_SEARCHES = ("search", None)  # Opening a page is free.
_NO_PROGRESS = ("response.in_progress", "response.queued", "response.keepalive", "response.ping")


class ResponsesDecoder(Decoder[Event]):
    event_parser = msgspec.json.Decoder(Event)
    delta_parser = msgspec.json.Decoder(PlainEvent)
    delta_lines = name_lines(*DELTAS)
    terminal_signal = "response.completed or response.incomplete"

    def __init__(self, issuer: str) -> None:
        super().__init__(issuer)
        self._slots = Slots()
        self._reason: Reason = "stop"
        self._raw_finish: str | None = None
        self._searches = 0
        self._logprob_reader: LogprobReader | None = None

    def reads(self, event_type: str) -> bool:
        return event_type in _READ

    def on_plain_delta(self, event: Event | PlainEvent) -> bool:
        kind, text = DELTAS[event.type], event.delta
        if not text:
            if text is None:
                raise malformed(f"{event.type} has no delta")
            return False
        slot = self._slots.find(kind, event.output_index, event.item_id)
        if slot is None or slot.done:
            if slot and slot.pieces and slot.is_named(event.item_id):
                return False  # The finished item already has it.
            slot = self._slot_for(kind, event, slot if slot and kind in CALLS else None)
        if event.type == "response.output_text.delta":
            slot.pieces.append(text)
            self.events.append(TextDelta(text))
            if event.logprobs:
                self._on_logprobs(slot, event.logprobs)
        elif kind == "reasoning":
            # A summary beside the reasoning itself would say it all twice.
            if slot.channel is None or slot.channel == event.type:
                slot.channel = event.type
                slot.pieces.append(text)
                self.events.append(ReasoningDelta(text))
        elif kind == "message":
            slot.refusal.append(text)
        else:
            slot.pieces.append(text)
            self.events.append(CallFragment(slot.label, text))
        return True

    def on_event(self, event: Event, data: bytes) -> bool:
        name = event.type
        if name in DELTAS:
            if name == REFUSAL_DELTA:  # It yields no event, so nothing else counts it.
                self.count_as_kept(data)
            return self.on_plain_delta(event)
        if event.response:  # This comes first, because a reply that fails is billed too.
            self._on_labels(event.response)
        if name in _ITEM_EVENTS:
            self.count_as_kept(data)
            self._on_item(event.output_index, _typed(event.item), done=name.endswith("done"))
        elif name.endswith("error") or (event.error and name in ("", *_TERMINAL)):
            raise error_in_reply(data)
        elif name in _TERMINAL:
            if event.response is None:
                raise malformed(f"{name} has no response")
            self._on_response(event.response, name.removeprefix("response."))
        elif not name and (event.delta or event.item):
            raise malformed("an event with output has no type")
        elif name.startswith("response.") and name not in _NO_PROGRESS:
            self._on_detail(event)
        else:
            return False
        return True

    def on_body(self, data: bytes) -> None:
        body = self.parse(data, _BODY_PARSER)
        if body.output is None and body.status not in _STATUSES:
            raise self.missing_field_error("output", data)
        self._on_labels(body)
        self._on_response(body, "completed")

    def output(self) -> list[DraftItem]:
        output: list[DraftItem] = []
        bound_to = None
        for slot in self._slots.ordered:
            item, text = slot.item, "".join(slot.pieces)
            if slot.kind == "reasoning":
                # The state in an item that is only announced may be partial.
                state = {k: v for k, v in item.items() if v is not None and k != "status"}
                whole = slot.done and item.get("status") != "incomplete"
                output.append(Reasoning(text, Opaque(self.issuer, state) if whole else None))
                bound_to = text_or_none(item.get("id"))
            elif slot.kind == "message":
                message = items.message(item, text, self.issuer, bound_to)
                if text or not slot.refusal:
                    output.append(message)
                if slot.refusal:
                    refusal = replace(message, content="".join(slot.refusal), refusal=True)
                    output.append(replace(refusal, opaque=None) if text else refusal)
            elif slot.kind in CALLS:
                state = items.picked(item, "id", "namespace", "caller")
                opaque = Opaque(self.issuer, state, bound_to) if state or bound_to else None
                output.append(CallSlot(slot.label, item.get("status") == "incomplete", opaque))
            elif slot.is_native_call:
                unfinished = ("incomplete", "in_progress" if self._reason == "length" else "")
                opaque = Opaque(self.issuer, item, bound_to)
                output.append(CallSlot(slot.label, item.get("status") in unfinished, opaque))
            elif (work := slot.hosted) and work.opaque:
                output.append(replace(work, opaque=replace(work.opaque, bound_to=bound_to)))
            elif slot.done:
                output.append(OpaqueItem(slot.kind, Opaque(self.issuer, item, bound_to)))
        return output

    def end(self) -> ReplyEnd:
        reason, logprobs = self._reason, []
        for slot in self._slots.ordered:
            reason = "refusal" if slot.refusal else reason
            logprobs += slot.logprobs
        return ReplyEnd(self.output(), reason, self._raw_finish, tuple(logprobs))

    def _on_logprobs(self, slot: Slot, entries: Any) -> None:
        self._logprob_reader = self._logprob_reader or LogprobReader()
        slot.logprobs += self._logprob_reader.read(entries)

    def _on_detail(self, event: Event) -> None:
        if kind := _ARGUMENTS_DONE.get(event.type):
            slot = self._slots.find(kind, event.output_index, event.item_id)
            if slot and not slot.done:
                self._restate(slot, event.input or event.arguments)
        elif (kind := _TEXT_DONE.get(event.type)) and (event.text or event.refusal):
            found = self._slots.find(kind, event.output_index, event.item_id)
            field = "summary" if "summary" in event.type else "content"
            part = {"text": event.text, "refusal": event.refusal}
            number = repr((event.content_index, event.summary_index))
            self._slot_for(kind, event, found).parts.setdefault(field, {})[number] = part

    def _slot_for(self, kind: str, event: Event | PlainEvent, found: Slot | None) -> Slot:
        """Some servers never announce an item."""
        item = {"type": kind, "id": event.item_id}
        return found or self._slots.register(self._open(kind, event.output_index, item))

    def _open(self, kind: str, index: int | None, item: Raw) -> Slot:
        slot = self._slots.add(kind, index, item)
        if kind in CALLS:
            call_id, name = _id_and_name(item)
            custom = kind == "custom_tool_call"
            self.events.append(CallFragment(slot.label, "", call_id, name, True, custom=custom))
        return slot

    def _on_item(self, index: int | None, item: Raw, done: bool) -> None:
        if (slot := self._slots.for_item(index, item, done)) is None:
            slot = self._slots.register(self._open(item["type"], index, item))
        if done and not slot.done:
            self._close(slot, item)

    def _close(self, slot: Slot, item: Raw) -> None:
        if slot.kind in ("message", "reasoning"):
            self._complete(slot, item)
        elif slot.kind in CALLS:
            announced = _id_and_name(slot.item)
            slot.item = slot.item | {key: value for key, value in item.items() if value}
            if (named := _id_and_name(slot.item)) != announced:
                self.events.append(CallFragment(slot.label, "", *named, restates=True))
            self._restate(slot, _arguments(item))
            item = slot.item
        elif native.awaits_client(item):
            self._on_native_call(slot, item)
        elif slot.kind in HOSTED:
            slot.hosted = items.hosted(item, self.issuer)
            self.events.append(slot.hosted)
            if slot.kind == "web_search_call" and member(item.get("action"), "type") in _SEARCHES:
                self._searches += 1
                self.tally.bill(web_searches=self._searches)
            item = items.picked(item, "type", "id", "call_id")  # It may be megabytes of base64.
        slot.item, slot.done = item, True

    def _on_native_call(self, slot: Slot, item: Raw) -> None:
        """It is emitted only once it is whole, as its id can change until then."""
        call_id, name, arguments = native.as_call(item)
        text = self.arguments_text(arguments)
        self.events.append(CallFragment(slot.label, text, call_id, name, opens=True))
        slot.is_native_call = True

    def _complete(self, slot: Slot, item: Raw) -> None:
        if slot.parts:  # The parts' own done events stand in for what the item lacks.
            parts = {field: list(found.values()) for field, found in slot.parts.items()}
            item = parts | items.picked(item, "content", "summary")
        delta: type[TextDelta | ReasoningDelta] = TextDelta
        if slot.kind == "reasoning":
            text, delta = items.reasoning_text(item, slot.channel), ReasoningDelta
        else:
            text, refusal, entries = items.read_parts(item.get("content"), items.TEXT)
            slot.refusal = [refusal] if refusal else slot.refusal
            if len(entries) > len(slot.logprobs):
                slot.logprobs = []
                self._on_logprobs(slot, entries)
        streamed = "".join(slot.pieces)
        if len(text) > len(streamed) and text.startswith(streamed):
            self.events.append(delta(text[len(streamed) :]))
        if text:
            slot.pieces = [text]

    def _restate(self, slot: Slot, arguments: Any) -> None:
        """Emit what a finished call adds to its fragments, which is usually nothing."""
        text = self.arguments_text(arguments)
        if not text or (text == "{}" and slot.pieces):  # Some servers put a placeholder here.
            return
        streamed, slot.pieces = "".join(slot.pieces), [text]
        if not text.startswith(streamed):
            self.events.append(CallFragment(slot.label, text, restates=True))
        elif rest := text[len(streamed) :]:
            self.events.append(CallFragment(slot.label, rest))

    def _on_labels(self, response: Response) -> None:
        self.model = text_or_none(response.model) or self.model
        self.id = text_or_none(response.id) or self.id
        if response.service_tier:
            self.tally.note_service_tier(response.service_tier)
        if isinstance(usage := response.usage, dict):
            prompt = object_or_empty(usage.get("input_tokens_details"))
            self.tally.report(
                input=usage.get("input_tokens"),
                output=usage.get("output_tokens"),
                cached=prompt.get("cached_tokens"),
                cache_write=prompt.get("cache_write_tokens"),
                reasoning=member(usage.get("output_tokens_details"), "reasoning_tokens"),
                total=None,
            )

    def _on_response(self, response: Response, event_status: str) -> None:
        status = response.status or "completed" if event_status == "completed" else event_status
        if response.error or status in ("failed", "cancelled", "error"):
            raise error_in_reply({"error": response.error or f"the response is {status}"})
        if status in ("queued", "in_progress"):
            problem = f"the response {self.id} is only {status}: background mode is not supported"
            raise ProviderError(problem, status=200, code=status)
        self._merge([_typed(item) for item in response.output or ()])
        details = response.incomplete_details
        self._raw_finish = (details and text_or_none(member(details, "reason"))) or status
        if self._raw_finish == "content_filter":
            self._reason = "refusal"
        elif status == "incomplete":
            self._reason = "length"
        self.state = "complete"

    def _merge(self, final_items: list[Raw]) -> None:
        """Take from the terminal event what the stream left out, and its order if it has all."""
        slots = self._slots
        matches = slots.match(final_items) if slots.ordered else None
        in_order = []
        for position, item in enumerate(final_items):
            slot = (matches and matches[position]) or self._open(item["type"], None, item)
            if not slot.done or not (slot.pieces or slot.hosted or slot.is_native_call):
                # What the done event had, such as encrypted state, stands.
                self._close(slot, item | items.picked(slot.item, *slot.item) if slot.done else item)
            elif slot.kind == "reasoning" and not slot.item.get("encrypted_content"):
                slot.item |= items.picked(item, "encrypted_content")
            if item.get("status") == "incomplete":
                slot.item["status"] = "incomplete"
            in_order.append(slot)
        if len(in_order) == len(slots.ordered):
            slots.ordered = in_order
        for slot in slots.ordered:
            if slot.kind in CALLS and not slot.pieces:
                self._restate(slot, _arguments(slot.item))
            elif slot.parts and not slot.done:
                self._complete(slot, {})
            elif not slot.done and native.awaits_client(slot.item):
                self._close(slot, slot.item | {"status": "incomplete"})
        for slot in slots.ordered[-1:]:
            is_known = slot.kind in _KNOWN_KINDS or slot.is_native_call
            if slot.done and not is_known and native.looks_unanswered(slot.item):
                self._on_native_call(slot, slot.item)


def _typed(item: Raw | None) -> Raw:
    if item is None:
        raise malformed("an item event has no item")
    if not isinstance(item.get("type"), str):
        if not item.get("content"):
            raise malformed("an output item has no type")
        return item | {"type": "message"}
    return item


def _id_and_name(call: Raw) -> tuple[str | None, str | None]:
    return text_or_none(call.get("call_id")), text_or_none(call.get("name"))


def _arguments(call: Raw) -> Any:
    return call.get("input" if call["type"] == "custom_tool_call" else "arguments")
