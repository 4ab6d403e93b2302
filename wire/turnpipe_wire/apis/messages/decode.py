"""Messages events and bodies as signals."""

from collections.abc import Callable
from itertools import groupby
from typing import Any, Literal

import msgspec
from msgspec import Struct

from turnpipe_wire.decode.decoder import Decoder, NotJSONError, Raw, malformed, member, text_or_none
from turnpipe_wire.decode.signals import BrokenCall, CallFragment, CallSlot, End, UsageReport
from turnpipe_wire.errors import InvalidOutputError
from turnpipe_wire.errors.classify import error_as_finish, error_in_reply
from turnpipe_wire.values.events import ReasoningDelta, TextDelta
from turnpipe_wire.values.items import Message, Opaque, OpaqueItem, OutputItem, Reasoning

from . import blocks
from .blocks import Block


class _Delta(Struct, gc=False):
    type: str | None = None
    text: Any = None  # Checked by hand, as a delta of an unknown type may use these names too.
    thinking: Any = None
    partial_json: Any = None
    signature: Any = None
    citation: Any = None
    stop_reason: str | None = None
    stop_details: Any = None


class _Message(Struct, gc=False):
    type: Any = None
    id: Any = None
    model: Any = None
    content: list[Raw] | None = None
    stop_reason: str | None = None
    stop_details: Any = None
    usage: Any = None
    error: Any = None


class _Event(Struct, gc=False):
    type: str
    index: int | None = None
    delta: _Delta | None = None
    content_block: Raw | None = None
    message: _Message | None = None
    usage: Any = None
    error: Any = None


_BODY_PARSER = msgspec.json.Decoder(_Message)
_ANY_PARSER = msgspec.json.Decoder()
_REASONS: dict[str | None, Literal["stop", "length", "refusal", "pause"]] = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "refusal",
    "sensitive": "refusal",
    "content_filter": "refusal",
    "pause_turn": "pause",
}
_CONTENT_DELTAS = ("text_delta", "thinking_delta", "input_json_delta")
_FAILURES = ("error", "abort", "network_error")
_READ = {"error", "message_start", "message_delta", "message_stop"} | {
    f"content_block_{step}" for step in ("start", "delta", "stop")
}


class MessagesDecoder(Decoder[_Event]):
    event_parser = msgspec.json.Decoder(_Event)
    terminal_signal = "message_stop"

    def __init__(self, origin: str, prefix_digest: Callable[[], str]) -> None:
        super().__init__(origin)
        self._prefix_digest = prefix_digest
        self._blocks: list[Block] = []
        self._by_index: dict[int | None, Block] = {}
        self._started = False
        self._stop_reason: str | None = None
        self._explanation: str | None = None

    def reads(self, event_type: str) -> bool:
        return event_type in _READ

    def on_event(self, event: _Event, data: bytes) -> None:
        name = event.type
        if name == "content_block_delta":
            self._on_delta(event, data)
            return
        if name == "content_block_start":
            known = self._by_index.get(event.index)
            if not known or known.stopped or known.raw != event.content_block:
                self._by_index[event.index] = self._open(event.content_block)
        elif name == "content_block_stop":
            if block := self._by_index.get(event.index):
                self._stop(block)
        elif name == "message_start":
            self._on_message(event.message or _Message())
        elif name == "message_delta":
            self._on_stop_reason(event.delta or _Delta(), event.usage)
        elif name == "message_stop":
            self._on_message_stop()
        elif name.endswith("error") or (event.error and not name):
            raise error_in_reply(data)
        elif not name and (event.delta or event.content_block):
            raise malformed("an event with output has no type")
        else:
            return
        self.active = True

    def on_body(self, data: bytes) -> None:
        body = self.parse(data, _BODY_PARSER)
        if body.error or body.type == "error":
            raise error_in_reply(data)
        if body.content is None and body.stop_reason is None:
            raise self.lacks("content", data)
        self._on_message(body)
        self._on_message_stop()

    def output(self) -> list[OutputItem | CallSlot | BrokenCall]:
        output: list[OutputItem | CallSlot | BrokenCall] = []
        for kind, run in groupby(self._blocks, lambda block: block.kind):
            if kind != "text":
                output += filter(None, map(self._item, run))
            elif (message := blocks.message(list(run), self.origin)).content:
                output.append(message)
        if self._explanation:
            output.append(Message("assistant", self._explanation, refusal=True))
        return output

    def end(self) -> End:
        reason = _REASONS.get(self._stop_reason, "stop")
        return End(self.output(), reason, self._stop_reason, input_excludes_cache=True)

    def _on_message(self, message: _Message) -> None:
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
        block = Block(kind, len(self._blocks), raw)
        self._blocks.append(block)
        if kind == "tool_use":
            self.has_calls = True
            call_id, name = text_or_none(raw.get("id")), text_or_none(raw.get("name"))
            self.events.append(CallFragment(block.label, "", call_id, name, opens=True))
        elif kind in ("text", "thinking") and (text := raw.get(kind)) not in (None, ""):
            if not isinstance(text, str):
                raise malformed(f"a block's {kind} is not a string")
            block.pieces.append(text)
            self.events.append(TextDelta(text) if kind == "text" else ReasoningDelta(text))
        return block

    def _on_delta(self, event: _Event, data: bytes) -> None:
        if (delta := event.delta) is None:
            raise malformed("content_block_delta has no delta")
        kind = delta.type
        block = self._by_index.get(event.index)
        text = delta.text if kind == "text_delta" else delta.partial_json
        if kind == "thinking_delta":
            text = delta.thinking
        if type(text) is not str and kind in _CONTENT_DELTAS:
            raise malformed(f"{kind} has {type(text).__name__} where its text should be")
        if kind == "text_delta":
            if block is None or block.kind != "text":
                block = self._by_index[event.index] = self._open({"type": "text"})
            if text:
                block.pieces.append(text)
                self.events.append(TextDelta(text))
        elif kind == "thinking_delta":
            if block is None or block.kind != "thinking":
                block = self._by_index[event.index] = self._open({"type": "thinking"})
            if text:
                block.pieces.append(text)
                self.events.append(ReasoningDelta(text))
        elif kind == "input_json_delta":
            if block is None or block.kind == "text" or block.kind == "thinking":
                raise malformed("tool input came for a block that is no tool call")
            if text:
                block.pieces.append(text)
                self.active = True
                if block.kind == "tool_use":
                    self.events.append(CallFragment(block.label, text))
        else:
            self._on_other_delta(block, delta, data)

    def _on_other_delta(self, block: Block | None, delta: _Delta, data: bytes) -> None:
        if delta.type is None and (delta.text or delta.thinking or delta.partial_json):
            raise malformed("a delta with output has no type")
        if block is None:
            return
        self.active = True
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
            except NotJSONError:  # The limit cut it, so it was never run.
                return
        if block.kind.endswith(("_tool_use", "_tool_result")):
            block.item = blocks.hosted(raw, Opaque(self.origin, raw))
            self.events.append(block.item)
        else:
            block.item = OpaqueItem(block.kind, Opaque(self.origin, raw))

    def _on_stop_reason(self, source: _Delta | _Message, usage: Any) -> None:
        reason = source.stop_reason
        # A routine reason must not hide an earlier cut or refusal.
        if reason and (self._stop_reason not in _REASONS or reason == "refusal"):
            self._stop_reason = reason
        if reason in _FAILURES:
            raise error_as_finish(reason)
        if reason == "schema_enforcement_failed":
            raw = "".join(
                [p for block in self._blocks if block.kind == "text" for p in block.pieces]
            )
            raise InvalidOutputError("the output missed its schema", raw=raw, code=reason)
        if reason == "refusal":
            self._explanation = text_or_none(member(source.stop_details, "explanation"))
        if isinstance(usage, dict):
            report = UsageReport(
                input=usage.get("input_tokens"),
                output=usage.get("output_tokens"),
                cached=usage.get("cache_read_input_tokens"),
                cache_write=usage.get("cache_creation_input_tokens"),
                reasoning=member(usage.get("output_tokens_details"), "thinking_tokens"),
            )
            self.reports.append(report)

    def _on_message_stop(self) -> None:
        if not (self._started or self._blocks):
            raise malformed("message_stop came with no message")
        for block in self._blocks:
            self._stop(block)
            if block.kind == "tool_use" and not block.pieces and block.raw.get("input") != {}:
                text = self.arguments_text(block.raw.get("input"))
                self.events.append(CallFragment(block.label, text))
        self.whole = self.closed = True

    def _item(self, block: Block) -> OutputItem | CallSlot | None:
        raw = block.raw
        if block.kind == "tool_use":
            # Input that came as an object is valid JSON even when the limit cut it.
            at_limit = _REASONS.get(self._stop_reason) == "length" and block is self._last()
            state = {k: v for k, v in raw.items() if v and k not in ("type", "id", "name", "input")}
            opaque = Opaque(self.origin, state) if state else None
            return CallSlot(block.label, at_limit and not block.pieces, opaque)
        if block.kind not in ("thinking", "redacted_thinking"):
            return block.item
        text = "".join(block.pieces)
        if block.kind == "thinking":
            signature = "".join(block.more.get("signature", ())) or raw.get("signature") or ""
            raw = {"type": "thinking", "thinking": text, "signature": signature}
        return Reasoning(text, Opaque(self.origin, raw, self._prefix_digest()))

    def _last(self) -> Block:
        return next(b for b in reversed(self._blocks) if b.pieces or b.kind != "text")
