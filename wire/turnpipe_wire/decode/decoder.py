"""What the decoders of all APIs share: the state of a reply, and the parsing of its JSON.

A reply is always in one of these states, and only its decoder changes it:

    reading ──── terminal signal ─────────────────────────────────────▶ complete
       │  └───── finish reason ──▶ awaiting_usage ── [DONE] or end ───▶ complete
       └──────── [DONE] or end ───▶ cut_short

A fault in any state leads to `failed`. Bytes count only while `reading` or `awaiting_usage`.

Each event is parsed by the first of three parsers that takes it:

1. `delta_parser` takes only a plain delta, which is most of a stream. Its type has no open-ended
   field, so what it takes needs no check of depth or size. A refusal is costly, so it is tried
   only on events whose name is among `delta_lines`.
2. `event_parser` takes any valid event, once its values have been counted.
3. The lenient parser takes what is not quite JSON. It is slow, so it counts for more.
"""

import json
from abc import ABC, abstractmethod
from typing import Any, ClassVar, Generic, Literal, TypeAlias, TypeVar

import msgspec

from turnpipe_wire.errors import InvalidOutputError, ProviderError
from turnpipe_wire.errors.classify import error_as_finish, error_in_reply, malformed
from turnpipe_wire.errors.limits import MAX_KEPT_VALUES, MAX_VALUES, over_limit
from turnpipe_wire.jsonio import count_values, encode
from turnpipe_wire.lenient import parse_leniently, replace_surrogates
from turnpipe_wire.servers.finish_reasons import meaning_of
from turnpipe_wire.values.items import Message

from .pairs import PairJoiner
from .signals import DraftItem, Reason, ReplyEnd, WireEvent
from .usage import UsageTally

EventT = TypeVar("EventT")
T = TypeVar("T")
Raw: TypeAlias = dict[str, Any]  # An object as the server sent it.
State: TypeAlias = Literal["reading", "awaiting_usage", "complete", "cut_short", "failed"]

OPEN: frozenset[State] = frozenset({"reading", "awaiting_usage"})

_ERROR_LINES = (b"event: error", b"event:error")
_LENIENT_WEIGHT = 8
_LENIENT_BYTES_IN_A_VALUE = 3
_EVENT_WEIGHT = 8  # Any event costs about as much time as this many values.
_ENVELOPE_VALUES = 24  # About this many values of an event only say what it is, and are not kept.
_BYTES_IN_A_VALUE = 48  # A long string that is kept counts as one value for each this many bytes.
# A server whose deltas have a field of its own never suits `delta_parser`. After this many misses
# in a row, it is no longer tried.
_MAX_MISSES = 32


class NotJSONError(ValueError):
    pass


def text_or_none(value: object) -> str | None:
    """Read a detail that is not worth failing a reply over."""
    return value if isinstance(value, str) and value else None


def member(parent: object, key: str) -> Any:
    return parent.get(key) if isinstance(parent, dict) else None


def object_or_empty(value: object) -> Raw:
    return value if type(value) is dict else {}


def name_lines(*names: str) -> frozenset[bytes]:
    """Return each way to write the `event:` line for these names. A server may also write none."""
    lines = [f"event:{space}{name}".encode() for name in names for space in ("", " ")]
    return frozenset([b"", *lines])


class Decoder(ABC, Generic[EventT]):
    """Turns one reply into wire events. A subclass appends them to `events`."""

    event_parser: ClassVar[msgspec.json.Decoder[Any]]
    delta_parser: ClassVar[msgspec.json.Decoder[Any]] = msgspec.json.Decoder(None)
    delta_lines: ClassVar[frozenset[bytes]] = frozenset()
    terminal_signal: ClassVar[str]
    input_excludes_cache: ClassVar[bool] = False

    def __init__(self, issuer: str) -> None:
        self.issuer = issuer
        self.state: State = "reading"
        self.events: list[WireEvent] = []
        self.tally = UsageTally(self.input_excludes_cache)
        self.model: str | None = None
        self.id: str | None = None
        self.fingerprint: str | None = None
        self._values = self._kept_values = self._misses = 0
        self._pairs: PairJoiner | None = None  # It is made once the reply may hold surrogates.

    @abstractmethod
    def on_event(self, event: EventT, data: bytes) -> bool:
        """Take one event of a stream. Return whether it shows progress, as a ping does not."""

    @abstractmethod
    def on_body(self, data: bytes) -> None:
        """Take a plain JSON reply."""

    @abstractmethod
    def output(self) -> list[DraftItem]:
        """Return the output so far."""

    @abstractmethod
    def end(self) -> ReplyEnd:
        """Return the last event of a complete reply."""

    def on_plain_delta(self, delta: Any) -> bool | None:
        """Take an event that `delta_parser` has read. Return true for progress with no event."""
        return None

    def reads(self, event_type: str) -> bool:
        """Whether events of this type matter, so that a broken one must fail the reply."""
        return True

    def on_done_marker(self) -> None:
        """Take `data: [DONE]`."""
        self.on_body_end()

    def on_body_end(self) -> None:
        if self.state in OPEN:
            self.state = "complete" if self.state == "awaiting_usage" else "cut_short"

    def on_fault(self) -> None:
        self.state = "failed"

    def feed(self, frames: list[tuple[bytes, bytes]]) -> bool:
        """Take events as `SSESplitter` gives them. Return whether any of them shows progress."""
        progressed, delta_lines, parse_delta = False, self.delta_lines, self.delta_parser.decode
        for name_line, data in frames:
            if name_line in delta_lines and self._misses < _MAX_MISSES:
                try:
                    delta = parse_delta(data)
                except (ValueError, RecursionError):
                    self._misses += 1
                else:
                    self._misses = 0
                    if self.on_plain_delta(delta):
                        progressed = True
                    continue
            progressed |= self._on_frame(name_line, data)
            if self.state not in OPEN:
                break
        return progressed or bool(self.events)

    def take_events(self) -> list[WireEvent]:
        events, self.events = self.events, []
        return self._pairs.join(events, last=False) if self._pairs else events

    def last_events(self) -> list[WireEvent]:
        """Return the rest of a complete reply's events, and then its `ReplyEnd`."""
        events, self.events = self.events, []
        if self._pairs:
            return [*self._pairs.join(events, last=True), replace_surrogates(self.end())]
        return [*events, self.end()]

    def without_surrogates(self, value: T) -> T:
        return replace_surrogates(value) if self._pairs else value

    def parse(self, data: bytes, parser: msgspec.json.Decoder[T]) -> T:
        """Parse a whole body as the parser's type, or fail the reply."""
        self._count(data, 1)
        try:
            return parser.decode(data)
        except ValueError:
            parsed: T = self._convert(self._parse_leniently(data), parser.type)
            return parsed

    def count_as_kept(self, data: bytes) -> None:
        """Note an event whose objects stay in memory until the reply ends."""
        values = count_values(data) + len(data) // _BYTES_IN_A_VALUE
        self._kept_values += max(4, values - _ENVELOPE_VALUES)
        if self._kept_values > MAX_KEPT_VALUES:
            raise over_limit(f"{MAX_KEPT_VALUES:,} JSON values in its output")

    def missing_field_error(self, field: str, data: bytes) -> ProviderError:
        """Explain a plain body that is JSON but no reply. It may be an error in some shape."""
        if _is_error(payload := self._parse_leniently(data)):
            return error_in_reply(payload)
        return malformed(f"it has no {field}: {data[:4096].decode(errors='replace')}")

    def arguments_text(self, arguments: object) -> str:
        """Return a call's arguments as JSON text, though some servers send them as an object."""
        if arguments is None or isinstance(arguments, str):
            return arguments or ""
        # msgspec would turn a NaN into null, and a broken call into a runnable one.
        return json.dumps(arguments) if self._pairs else encode(arguments).decode()

    def reason_for(self, finish: str | None) -> Reason:
        """Return what a server's finish reason means, or raise if it names a fault."""
        meaning = meaning_of(finish)
        if meaning == "failure":
            raise error_as_finish(str(finish).lower())
        if meaning == "invalid_output":
            text = "".join([item.text for item in self.output() if isinstance(item, Message)])
            code = str(finish).partition(":")[0].lower()
            problem = f"the server rejected the model's output ({finish})"
            raise InvalidOutputError(problem, raw=text, code=code)
        return meaning

    def _count(self, data: bytes, weight: int) -> None:
        self._values += weight * (_EVENT_WEIGHT + count_values(data))
        if self._values > MAX_VALUES:
            raise over_limit(f"{MAX_VALUES:,} JSON values")

    def _on_frame(self, name_line: bytes, data: bytes) -> bool:
        if name_line in _ERROR_LINES:
            raise error_in_reply(data.strip())
        self._count(data, 1)
        try:
            event = self.event_parser.decode(data)
        except ValueError:
            return self._on_odd_frame(event_name(name_line), data.strip())
        return self.on_event(event, data)

    def _on_odd_frame(self, name: str, data: bytes) -> bool:
        if data == b"[DONE]":
            self.on_done_marker()
        if data in (b"[DONE]", b""):
            return False
        if name == "error":
            raise error_in_reply(data)
        try:
            payload = self._parse_leniently(data)
        except NotJSONError:
            if name and not self.reads(name):
                return False
            raise
        event_type = text_or_none(member(payload, "type")) or name
        if event_type and not self.reads(event_type) and not event_type.endswith("error"):
            return False
        if isinstance(payload, dict):
            payload.setdefault("type", name)
        return self.on_event(self._convert(payload, self.event_parser.type), data)

    def _parse_leniently(self, data: bytes) -> Any:
        self._values += len(data) // _LENIENT_BYTES_IN_A_VALUE
        self._count(data, _LENIENT_WEIGHT)
        try:
            parsed = parse_leniently(data)
        except ValueError as error:
            raise NotJSONError(str(error)) from error
        self._pairs = self._pairs or PairJoiner()
        return parsed

    def _convert(self, payload: Any, kind: Any) -> Any:
        try:
            return msgspec.convert(payload, kind)
        except ValueError as error:
            raise (error_in_reply(payload) if _is_error(payload) else malformed(error)) from None


def event_name(name_line: bytes) -> str:
    return name_line[len(b"event:") :].strip().decode(errors="replace")


def _is_error(payload: Any) -> bool:
    first = payload[0] if isinstance(payload, list) and payload else payload
    return bool(
        member(first, "error")
        or "error" in (member(first, "type"), member(first, "object"), member(first, "status"))
        or text_or_none(member(first, "message") or member(first, "detail"))
    )
