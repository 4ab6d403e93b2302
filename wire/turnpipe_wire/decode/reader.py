"""One reply's bytes, as events. The body decides whether it is a stream or plain JSON."""

from codecs import BOM_UTF8
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from turnpipe_wire.errors import ProviderError, TruncatedStreamError
from turnpipe_wire.errors.classify import readable
from turnpipe_wire.errors.limits import MAX_REPLY, MIB, over_limit
from turnpipe_wire.lenient import mend
from turnpipe_wire.values.events import Event
from turnpipe_wire.values.items import Message, OutputItem, Reasoning

from .decoder import Decoder, NotJSONError, malformed
from .signals import CallFragment, End
from .sse import FIELDS, SSESplitter

_HEAD_SIZE = 4096


class ReplyReader:
    def __init__(
        self,
        decoder: Decoder[Any],
        streaming: bool,
        preview: Callable[[CallFragment], Event | None],
    ) -> None:
        self._preview = preview
        self._decoder = decoder
        self._streaming = streaming
        self._size = 0
        self._head = b""
        self._splitter: SSESplitter | None = None
        self._json: list[bytes] = []
        self._saw_event = False
        self._failure: ProviderError | None = None

    def feed(self, chunk: bytes) -> list[Event]:
        """The events that *chunk* completes. A fault closes the decoder, and `finish` raises it.

        That way what came before the fault is delivered, however the bytes were split.
        """
        decoder = self._decoder
        try:
            self._size += len(chunk)
            if self._size > MAX_REPLY:
                raise over_limit(f"{MAX_REPLY // MIB} MiB for one reply")
            if self._saw_event and self._splitter:
                decoder.feed(self._splitter.feed(chunk))
            else:
                self._feed_start(chunk)
        except NotJSONError as error:
            self._failure, decoder.closed = malformed(f"an event is not JSON ({error})"), True
        except ProviderError as error:
            self._failure, decoder.closed = error, True
        events: list[Any] = decoder.events
        decoder.events = []
        return self._refined(events, last=False) if decoder.has_calls or decoder.joiner else events

    def finish(self) -> tuple[list[Event], End]:
        """The last deltas, and the end. Raises if the reply is not whole."""
        decoder = self._decoder
        if self._failure:
            raise self._failure
        try:
            if self._json:
                body, self._json = b"".join(self._json), []
                decoder.on_body(body)
            elif self._splitter and not decoder.closed:
                decoder.feed(self._splitter.flush())
        except NotJSONError as error:  # In a stream, the body ended inside its last event.
            if not self._splitter:
                raise malformed(f"the body is not JSON ({error})") from None
        if not decoder.whole:
            raise self._why_not_whole()
        events, end = self._refined(decoder.events, last=True), decoder.end()
        if self._failure:
            raise self._failure
        end.reports = decoder.reports
        return events, mend(end) if decoder.joiner else end

    def arrived(self) -> list[OutputItem]:
        """The text and reasoning so far, without state that needs the rest of the turn."""
        kept = [item for item in self._decoder.output() if isinstance(item, Message | Reasoning)]
        return mend([replace(item, opaque=None) for item in kept if item.text])

    def _refined(self, signals: list[Any], last: bool) -> list[Event]:
        """With split surrogate pairs joined, and previews in place of fragments."""
        decoder = self._decoder
        if decoder.joiner:
            signals = decoder.joiner.join(signals, last)
        if signals:  # A fragment is progress, with or without a preview.
            decoder.active = True
        events = []
        try:
            for signal in signals:
                if event := self._preview(signal) if type(signal) is CallFragment else signal:
                    events.append(event)
        except ProviderError as error:
            self._failure, decoder.closed = error, True
        return events

    def _feed_start(self, chunk: bytes) -> None:
        if self._json:
            self._json.append(chunk)
            self._decoder.active = not chunk.isspace()
            return
        if self._splitter:
            self._head += chunk[: _HEAD_SIZE - len(self._head)]
        else:
            chunk = (self._head + chunk).removeprefix(BOM_UTF8).lstrip()
            self._head = chunk[:_HEAD_SIZE]
            if BOM_UTF8.startswith(chunk):
                return
            if chunk[0] in b"{[":
                self._json.append(chunk)
                return
            self._splitter = SSESplitter()
        if frames := self._splitter.feed(chunk):
            self._saw_event, self._head = True, b""
            self._decoder.feed(frames)

    def _why_not_whole(self) -> ProviderError:
        head = self._head
        like_sse = any(head.startswith(field) or field.startswith(head) for field in FIELDS)
        if self._saw_event or (like_sse and (head or self._streaming)):
            return TruncatedStreamError(
                f"the stream ended before {self._decoder.terminal_signal}", code="truncated_stream"
            )
        if not head:
            return malformed("the body is empty")
        return malformed(
            f"it is neither JSON nor an event stream, so check base_url: {readable(head)}"
        )
