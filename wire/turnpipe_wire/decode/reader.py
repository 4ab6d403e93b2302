"""One reply's bytes, as wire events.

The first bytes of the body decide its form, since servers mislabel it. A body that starts like JSON
is collected and decoded at its end. Any other is split as an event stream, and until its first
event comes, its start is kept to explain what it was instead.
"""

from codecs import BOM_UTF8
from functools import partial
from json import JSONDecodeError
from typing import Any

from msgspec.structs import replace

from turnpipe_wire.errors import ProviderError, TruncatedStreamError
from turnpipe_wire.errors.classify import malformed, readable
from turnpipe_wire.errors.limits import (
    MAX_DOCUMENT,
    MAX_EVENTS,
    MAX_REPLY,
    MAX_TEXT,
    MIB,
    over_limit,
)
from turnpipe_wire.jsonio import is_unclosed
from turnpipe_wire.values.items import Message, OutputItem, Reasoning

from .decoder import OPEN, Decoder, NotJSONError, event_name
from .signals import RawEvent, WireEvent
from .sse import FIELDS, SSESplitter

_HEAD_SIZE = 4096
_LARGE = 16 * MIB


class ReplyReader:
    """Reads one body. With *raw_events*, each server event also becomes a `RawEvent`."""

    __slots__ = (
        *("decoder", "_decode", "_raw_events", "_head", "_splitter", "_json", "failure", "latest"),
        *("_size", "_text_size", "_event_count"),
    )

    def __init__(self, decoder: Decoder[Any], raw_events: bool) -> None:
        self.decoder = decoder
        self._decode = partial(_decode_with_raw_events, decoder) if raw_events else decoder.feed
        self._raw_events = raw_events
        self._size = self._text_size = self._event_count = 0
        self._head: bytes | None = b""  # This is None once an event has come.
        self._splitter: SSESplitter | None = None
        self._json: list[bytes] = []
        self.failure: ProviderError | None = None
        self.latest: list[WireEvent] = []  # These are the events of the last chunk.

    def feed(self, chunk: bytes) -> tuple[list[WireEvent], bool]:
        """Return the events that *chunk* completes, and whether it shows progress.

        A fault is kept in `failure`. That way the events before it are still delivered, however
        the bytes were split.
        """
        progressed = False
        try:
            self._size += len(chunk)
            if self._head is None and self._splitter:
                progressed = self._decode(self._splitter.feed(chunk))
            else:
                progressed = self._feed_start(chunk)
            # One server event can hold many deltas.
            self._event_count += len(self.decoder.events)
            if self._size > _LARGE or self._event_count > MAX_EVENTS:
                self._check_sizes()
        except NotJSONError as error:
            self._fail(malformed(f"an event is not JSON ({error})"))
        except ProviderError as error:
            self._fail(error)
        self.latest = events = self.decoder.take_events()
        return events, progressed

    def finish(self) -> list[WireEvent]:
        """Return the last events. They end with `ReplyEnd`, unless `failure` is set."""
        decoder = self.decoder
        try:
            if decoder.state in OPEN:
                self._read_rest()
                decoder.on_body_end()
            if decoder.state == "complete":
                return decoder.last_events()
            self._fail(self.failure or self._why_incomplete())
        except ProviderError as error:
            self._fail(error)
        return [event for event in decoder.take_events() if type(event) is RawEvent]

    def arrived(self) -> list[OutputItem]:
        """Return the text and reasoning so far, without state that needs the rest of the turn."""
        kept = [item for item in self.decoder.output() if isinstance(item, Message | Reasoning)]
        return self.decoder.without_surrogates([replace(i, opaque=None) for i in kept if i.text])

    def _fail(self, error: ProviderError) -> None:
        self.failure = error
        self.decoder.on_fault()

    def _feed_start(self, chunk: bytes) -> bool:
        if self._json:
            self._json.append(chunk)
            return not chunk.isspace()
        head = self._head or b""
        if self._splitter:
            self._head = head + chunk[: _HEAD_SIZE - len(head)]
        else:
            chunk = (head + chunk).removeprefix(BOM_UTF8).lstrip()
            self._head = chunk[:_HEAD_SIZE]
            if chunk and chunk[0] in b"{[":
                self._json.append(chunk)
                return True
            if BOM_UTF8.startswith(chunk):
                return False
            self._splitter = SSESplitter()
        if frames := self._splitter.feed(chunk):
            self._head = None
        return self._decode(frames)

    def _check_sizes(self) -> None:
        """Text is counted only in a reply this large, so that others do not pay for the check."""
        texts = [getattr(event, "text", "") for event in self.decoder.events]
        self._text_size += sum([len(text) * (1 if text.isascii() else 4) for text in texts])
        if _LARGE + self._text_size > MAX_TEXT:
            raise over_limit(f"{MAX_TEXT // MIB} MiB of text")
        if self._event_count > MAX_EVENTS:
            raise over_limit(f"{MAX_EVENTS:,} events")
        if self._json and self._size > MAX_DOCUMENT:
            raise over_limit(f"{MAX_DOCUMENT // MIB} MiB for a plain reply")
        if self._size > MAX_REPLY:
            raise over_limit(f"{MAX_REPLY // MIB} MiB for one reply")

    def _read_rest(self) -> None:
        body, self._json = b"".join(self._json), []
        try:
            if body:
                if self._raw_events:
                    self.decoder.events.append(RawEvent("", body))
                self.decoder.on_body(body)
            elif self._splitter:
                self._decode(self._splitter.flush())
        except NotJSONError as error:
            # In a stream this means that the body ended inside an event, and the state says so.
            if body and _ends_early(body, error.__cause__):
                raise _truncated("the body ended in the middle of its JSON") from None
            if body:
                raise malformed(f"the body is not JSON ({error})") from None

    def _why_incomplete(self) -> ProviderError:
        head = self._head
        if head == b"":
            return _truncated("the body is empty")
        if head is None or any(head.startswith(f) or f.startswith(head) for f in FIELDS):
            return _truncated(f"the stream ended before {self.decoder.terminal_signal}")
        return malformed(
            f"it is neither JSON nor an event stream, so check base_url: {readable(head)}"
        )


def _decode_with_raw_events(decoder: Decoder[Any], frames: list[tuple[bytes, bytes]]) -> bool:
    events, progressed = decoder.events, False
    try:
        for name_line, data in frames:
            events.append(RawEvent(event_name(name_line), data.strip()))
            decoder.events = []  # So that a raw event does not pass for progress.
            progressed |= decoder.feed([(name_line, data)])
            events += decoder.events
            if decoder.state not in OPEN:
                break
    finally:
        decoder.events = events
    return progressed


def _truncated(problem: str) -> TruncatedStreamError:
    return TruncatedStreamError(problem, code="truncated_stream")


def _ends_early(body: bytes, error: BaseException | None) -> bool:
    """Whether the JSON is good up to its last token, which a cut may have left unfinished."""
    if not (isinstance(error, JSONDecodeError) and is_unclosed(body)):
        return False
    return error.msg.startswith("Unterminated") or len(error.doc) - error.pos <= len("\\uXXXX")
