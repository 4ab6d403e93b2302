"""What the decoders of all APIs share: lenient parsing, and the state that a reader needs."""

import json
from abc import ABC, abstractmethod
from typing import Any, ClassVar, Generic, TypeAlias, TypeVar

import msgspec

from turnpipe_wire.errors import ProviderError
from turnpipe_wire.errors.classify import error_in_reply
from turnpipe_wire.jsonio import ALWAYS_SHALLOW, check_depth, encode
from turnpipe_wire.lenient import PairJoiner
from turnpipe_wire.values.items import OutputItem

from .signals import BrokenCall, CallSlot, End, Signal, UsageReport

EventT = TypeVar("EventT")
T = TypeVar("T")
Raw: TypeAlias = dict[str, Any]  # An object as the server sent it.

_ERROR_LINE = len(b"event: error")


class NotJSONError(ValueError):
    pass


def malformed(problem: object) -> ProviderError:
    return ProviderError(f"the reply is malformed: {problem}", status=200, code="malformed_reply")


def text_or_none(value: object) -> str | None:
    """For a detail that is not worth failing a reply over."""
    return value if isinstance(value, str) and value else None


def member(parent: object, key: str) -> Any:
    return parent.get(key) if isinstance(parent, dict) else None


class Decoder(ABC, Generic[EventT]):
    """Turns one reply into signals, which it appends to `events`."""

    event_parser: ClassVar[msgspec.json.Decoder[Any]]
    terminal_signal: ClassVar[str]

    def __init__(self, origin: str) -> None:
        self.origin = origin
        self.events: list[Signal] = []
        self.reports: list[UsageReport] = []
        self.model: str | None = None
        self.id: str | None = None
        self.has_calls = False  # So `events` may hold fragments.
        self.active = False  # The model made progress that yields no event.
        self.whole = False  # The terminal signal came.
        self.closed = False  # Nothing after this point counts.
        self.joiner: PairJoiner | None = None  # Set once the reply may hold surrogates.

    @abstractmethod
    def on_event(self, event: EventT, data: bytes) -> None:
        """Take one event of a stream."""

    @abstractmethod
    def on_body(self, data: bytes) -> None:
        """Take a plain JSON reply."""

    @abstractmethod
    def reads(self, event_type: str) -> bool:
        """Whether events of this type matter, so that a broken one must fail the reply."""

    @abstractmethod
    def output(self) -> list[OutputItem | CallSlot | BrokenCall]:
        """The output so far."""

    @abstractmethod
    def end(self) -> End:
        """The last signal of a whole reply."""

    def on_done_marker(self) -> None:
        self.closed = True

    def feed(self, frames: list[tuple[bytes, bytes]]) -> None:
        for name_line, data in frames:
            if len(data) > ALWAYS_SHALLOW:
                check_depth(data)
            try:
                event = self.event_parser.decode(data)
            except ValueError:
                self._on_odd_frame(name_line[6:].strip().decode(errors="replace"), data.strip())
            else:
                if 0 < len(name_line) <= _ERROR_LINE and name_line.endswith(b"error"):
                    raise error_in_reply(self.parse_leniently(data))
                self.on_event(event, data)
            if self.closed:
                return

    def parse(self, data: bytes, parser: msgspec.json.Decoder[T]) -> T:
        """Parse a whole body as the parser's type, or fail the reply."""
        check_depth(data)
        try:
            return parser.decode(data)
        except ValueError:
            parsed: T = self._convert(self.parse_leniently(data), parser.type)
            return parsed

    def lacks(self, what: str, data: bytes) -> ProviderError:
        """For a plain body that is JSON but no reply: an error in some shape, or anything else."""
        if _is_error(payload := self.parse_leniently(data)):
            return error_in_reply(payload)
        return malformed(f"it has no {what}: {data[:4096].decode(errors='replace')}")

    def parse_leniently(self, data: bytes) -> Any:
        """Servers written in Python or JavaScript send NaN and lone surrogates: not quite JSON."""
        try:
            parsed = json.loads(data.decode(errors="replace"))
        except ValueError as error:
            raise NotJSONError(str(error)) from None
        self.joiner = self.joiner or PairJoiner()
        return parsed

    def arguments_text(self, arguments: object) -> str:
        """Arguments as JSON text, though some servers send them as an object."""
        if arguments is None or isinstance(arguments, str):
            return arguments or ""
        # msgspec would turn a NaN into null, and a broken call into a runnable one.
        return json.dumps(arguments) if self.joiner else encode(arguments).decode()

    def _on_odd_frame(self, name: str, data: bytes) -> None:
        if data == b"[DONE]":
            self.on_done_marker()
            return
        if name == "error":
            raise error_in_reply(data)
        if not data:
            return
        try:
            payload = self.parse_leniently(data)
        except NotJSONError:
            if name and not self.reads(name):
                return
            raise
        event_type = text_or_none(member(payload, "type")) or name
        if event_type and not self.reads(event_type) and not event_type.endswith("error"):
            return
        if isinstance(payload, dict):
            payload.setdefault("type", name)
        self.on_event(self._convert(payload, self.event_parser.type), data)

    def _convert(self, payload: Any, kind: Any) -> Any:
        try:
            return msgspec.convert(payload, kind)
        except ValueError as error:
            raise (error_in_reply(payload) if _is_error(payload) else malformed(error)) from None


def _is_error(payload: Any) -> bool:
    first = payload[0] if isinstance(payload, list) and payload else payload
    return bool(
        member(first, "error")
        or "error" in (member(first, "type"), member(first, "object"), member(first, "status"))
        or text_or_none(member(first, "message") or member(first, "detail"))
    )
