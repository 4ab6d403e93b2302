"""Messages events and bodies as wire events."""

from collections.abc import Callable
from typing import Any

import msgspec
from msgspec.structs import replace

from turnpipe_wire.decode.decoder import (
    Decoder,
    NotJSONError,
    Raw,
    member,
    name_lines,
    text_or_none,
)
from turnpipe_wire.decode.signals import CallFragment, CallSlot, DraftItem, Reason, ReplyEnd
from turnpipe_wire.errors.classify import error_in_reply, malformed
from turnpipe_wire.errors.limits import MAX_ITEMS, over_limit
from turnpipe_wire.values.events import ReasoningDelta, TextDelta
from turnpipe_wire.values.items import (
    HostedToolCall,
    Message,
    Opaque,
    OpaqueItem,
    OutputItem,
    Reasoning,
)

from . import blocks
from .blocks import Block
from .events import Delta, Event, PlainEvent, PlainInput, PlainText, PlainThinking, WireMessage
from .usage import report_usage

_BODY_PARSER = msgspec.json.Decoder(WireMessage)
_ANY_PARSER = msgspec.json.Decoder()
_CONTENT_DELTAS: dict[str | None, tuple[str, type[PlainText | PlainThinking | PlainInput]]] = {
    "text_delta": ("text", PlainText),
    "thinking_delta": ("thinking", PlainThinking),
    "input_json_delta": ("partial_json", PlainInput),
}
_READ = {"error", "message_start", "message_delta", "message_stop"} | {
    f"content_block_{step}" for step in ("start", "delta", "stop")
}


class MessagesDecoder(Decoder[Event]):
    event_parser = msgspec.json.Decoder(Event)
    delta_parser = msgspec.json.Decoder(PlainEvent)
    delta_lines = name_lines("content_block_delta")
    terminal_signal = "message_stop"
    input_excludes_cache = True

    def __init__(
        self, issuer: str, prefix_digest: Callable[[], str], was_sent_documents: bool = False
    ) -> None:
        super().__init__(issuer)
        self._prefix_digest = prefix_digest
        self._was_sent_documents = was_sent_documents
        self._blocks: list[Block] = []
        self._by_index: dict[int | None, Block] = {}
        self._started = False
        self._stop_reason: str | None = None
        self._reason: Reason = "stop"
        self._explanation: str | None = None
        self._container_id: str | None = None

    def reads(self, event_type: str) -> bool:
        return event_type in _READ

    def on_plain_delta(self, event: PlainEvent) -> bool:
        index, kind, text = event.index, type(event.delta), event.delta.text
        block = self._by_index.get(index)
        if kind is PlainText:
            if block is None or block.kind != "text":
                block = self._by_index[index] = self._open({"type": "text"})
            if text:
                self.events.append(TextDelta(text))
        elif kind is PlainThinking:
            if block is None or block.kind != "thinking":
                block = self._by_index[index] = self._open({"type": "thinking"})
            if text:
                self.events.append(ReasoningDelta(text))
        elif block is None or block.kind == "text" or block.kind == "thinking":
            raise malformed("tool input came for a block that is no tool call")
        elif text and block.kind == "tool_use":
            self.events.append(CallFragment(block.label, text))
        if text:
            block.pieces.append(text)
        return bool(text)

    def on_event(self, event: Event, data: bytes) -> bool:
        name = event.type
        if name == "content_block_delta":
            return self._on_delta(event, data)
        if name == "content_block_start":
            self.count_as_kept(data)
            known = self._by_index.get(event.index)
            if not known or known.stopped or known.raw != event.content_block:
                self._by_index[event.index] = self._open(event.content_block)
        elif name == "content_block_stop":
            if block := self._by_index.get(event.index):
                self._stop(block)
        elif name == "message_start":
            self._on_message(event.message or WireMessage())
        elif name == "message_delta":
            self.count_as_kept(data)
            self._on_stop_reason(event.delta or Delta(), event.usage)
        elif name == "message_stop":
            self._on_message_stop()
        elif name.endswith("error") or (event.error and not name):
            raise error_in_reply(data)
        elif not name and (event.delta or event.content_block):
            raise malformed("an event with output has no type")
        return name in _READ

    def on_body(self, data: bytes) -> None:
        body = self.parse(data, _BODY_PARSER)
        if body.error or body.type == "error":
            raise error_in_reply(data)
        if body.content is None and body.stop_reason is None:
            raise self.missing_field_error("content", data)
        self._on_message(body)
        self._on_message_stop()

    def output(self) -> list[DraftItem]:
        output: list[DraftItem] = []
        texts: list[Block] = []  # Text blocks in a row are one message.
        for block in *self._blocks, None:
            if block and block.kind == "text":
                texts.append(block)
                continue
            if texts and (message := blocks.message(texts, self.issuer)).content:
                output.append(message)
            texts = []
            if block and (item := self._item(block)):
                output.append(item)
        if self._explanation:
            output.append(Message("assistant", self._explanation, refusal=True))
        return output

    def end(self) -> ReplyEnd:
        return ReplyEnd(
            self.output(), self._reason, self._stop_reason, (), self._was_sent_documents
        )

    def _on_message(self, message: WireMessage) -> None:
        if self._started and self._blocks:
            if text_or_none(message.id) != self.id:
                raise malformed("a second message started inside the first")
            return
        self._started = True
        self.model, self.id = text_or_none(message.model), text_or_none(message.id)
        for raw in message.content or ():
            self._stop(self._open(raw))
        self._on_stop_reason(message, message.usage)

    def _open(self, raw: Raw | None) -> Block:
        if raw is None or not isinstance(kind := raw.get("type"), str):
            raise malformed("a content block has no type")
        if len(self._blocks) == MAX_ITEMS:
            raise over_limit(f"{MAX_ITEMS:,} output items")
        block = Block(kind, len(self._blocks), raw)
        self._blocks.append(block)
        if kind == "tool_use":
            call_id, name = text_or_none(raw.get("id")), text_or_none(raw.get("name"))
            self.events.append(CallFragment(block.label, "", call_id, name, opens=True))
        elif kind in ("text", "thinking") and (text := raw.get(kind)) not in (None, ""):
            if not isinstance(text, str):
                raise malformed(f"a block's {kind} is not a string")
            block.pieces.append(text)
            self.events.append(TextDelta(text) if kind == "text" else ReasoningDelta(text))
        return block

    def _on_delta(self, event: Event, data: bytes) -> bool:
        if (delta := event.delta) is None:
            raise malformed("content_block_delta has no delta")
        if known := _CONTENT_DELTAS.get(delta.type):
            name, plain = known
            if type(text := getattr(delta, name)) is not str:
                raise malformed(f"{delta.type} has {type(text).__name__} where its text should be")
            return self.on_plain_delta(PlainEvent("content_block_delta", event.index, plain(text)))
        if delta.type is None and (delta.text or delta.thinking or delta.partial_json):
            raise malformed("a delta with output has no type")
        if block := self._by_index.get(event.index):
            self.count_as_kept(data)
            self._on_other_delta(block, delta, data)
        return block is not None

    def _on_other_delta(self, block: Block, delta: Delta, data: bytes) -> None:
        if delta.type == "citations_delta":
            block.more.setdefault("citations", []).append(delta.citation)
        elif delta.type == "signature_delta":
            block.more.setdefault("signature", []).append(text_or_none(delta.signature) or "")
        elif block.kind not in ("text", "thinking", "tool_use"):
            # An unknown block, such as a compaction, has to go back whole.
            for key, value in self.parse(data, _ANY_PARSER)["delta"].items():
                if key != "type" and isinstance(value, str):
                    block.more.setdefault(key, []).append(value)

    def _stop(self, block: Block) -> None:
        if block.stopped:
            return
        block.stopped = True
        if block.kind in ("text", "thinking", "redacted_thinking", "tool_use"):
            return
        raw = block.raw | {
            key: "".join(parts) for key, parts in block.more.items() if key != "citations"
        }
        if block.pieces:
            try:
                text = "".join(block.pieces).encode(errors="surrogatepass")
                raw["input"] = self.parse(text, _ANY_PARSER)
                self.count_as_kept(text)
            except NotJSONError:  # The limit cut it, so it was never run.
                return
        if block.kind.endswith(("_tool_use", "_tool_result")):
            block.item = blocks.hosted(raw, Opaque(self.issuer, raw))
            self.events.append(block.item)
        else:
            block.item = OpaqueItem(block.kind, Opaque(self.issuer, raw))

    def _on_stop_reason(self, source: Delta | WireMessage, usage: Any) -> None:
        if isinstance(usage, dict):  # This comes first, because a reply that fails is billed too.
            report_usage(usage, self.tally)
        if source.container:
            self._container_id = text_or_none(member(source.container, "id"))
        if not (reason := source.stop_reason):
            return
        meaning = self.reason_for(reason)
        # A routine reason must not hide an earlier cut or refusal.
        if self._reason == "stop" or meaning == "refusal":
            self._stop_reason, self._reason = reason, meaning
        if meaning == "refusal":
            self._explanation = text_or_none(member(source.stop_details, "explanation"))

    def _on_message_stop(self) -> None:
        if not (self._started or self._blocks):
            raise malformed("message_stop came with no message")
        for block in self._blocks:
            self._stop(block)
            if block.kind == "tool_use" and not block.pieces and block.raw.get("input") != {}:
                text = self.arguments_text(block.raw.get("input"))
                self.events.append(CallFragment(block.label, text))
        self.state = "complete"

    def _item(self, block: Block) -> OutputItem | CallSlot | None:
        raw = block.raw
        if block.kind == "tool_use":
            # Input that came as an object is valid JSON even when the limit cut it.
            at_limit = self._reason == "length" and block is self._last()
            state = {k: v for k, v in raw.items() if v and k not in ("type", "id", "name", "input")}
            opaque = Opaque(self.issuer, state) if state else None
            return CallSlot(block.label, at_limit and not block.pieces, opaque)
        if self._container_id and type(block.item) is HostedToolCall:
            return replace(block.item, container_id=self._container_id)  # It is named last.
        if block.kind not in ("thinking", "redacted_thinking"):
            return block.item
        text = "".join(block.pieces)
        if block.kind == "thinking":
            signature = "".join(block.more.get("signature", ())) or raw.get("signature") or ""
            raw = {"type": "thinking", "thinking": text, "signature": signature}
        return Reasoning(text, Opaque(self.issuer, raw, self._prefix_digest()))

    def _last(self) -> Block:
        return next(b for b in reversed(self._blocks) if b.pieces or b.kind != "text")
