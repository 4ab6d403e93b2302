"""One HTTP/1.1 connection, apart from its event loop: httptools parses, and a subclass waits.

A connection goes through these phases, and stays `idle` between its exchanges:

    idle ── send ──▶ awaiting_head ── the head is taken ──▶ in_body ── release ──▶ idle

The parser runs ahead of the reader. It collects the body's chunks, and sets `_wake_pending` when a
reader has something else to learn: that the head, the end of the body or a TLS handshake is done.
`_error` is set once the connection is of no more use. A reader still gets all that came before it.
"""

import select
import ssl
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from functools import partial
from operator import setitem
from time import monotonic
from typing import Any, Literal, TypeAlias

import httptools

from turnpipe_wire.http.errors import proxy_refusal
from turnpipe_wire.http.messages import KEEP_ALIVE, read_headers

from .tls import TlsSession

# A body goes out a piece at a time, so that no second copy of a large one is made. Encrypting
# copies each piece, and for a larger one the allocator would fetch new pages from the system.
_TLS_PIECE, _PLAIN_PIECE = 64 * 1024, 128 * 1024
_MAX_FRAMING = 256 * 1024  # This bounds headers, trailers and interim replies in a row.

_Phase: TypeAlias = Literal["idle", "awaiting_head", "in_body"]
# How far the parser is. After a complete reply, the server may or may not take another request.
_Parsing: TypeAlias = Literal["unasked", "reply", "complete", "complete_and_reusable"]


class Connection(ABC):
    """Whoever waits past a deadline gets TimeoutError. Any other fault is another OSError."""

    # Slots keep a connection's state in one place, which matters when its bytes come far apart.
    __slots__ = (
        *("socket", "_readable", "_write", "_tls", "_upload", "_error", "idle_until"),
        *("_parser", "on_body", "on_header", "_chunks", "_fields", "_framing"),
        *("_phase", "parsing", "_wake_pending", "status", "fields", "headers"),
    )

    _write: Callable[[bytes | memoryview], None]  # A subclass sets this.

    def __init__(self, sock: Any) -> None:
        self.socket = sock
        self._readable = _readiness_check(sock.fileno())
        self._tls: TlsSession | None = None
        self._chunks: list[bytes] = []
        self._fields: dict[bytes, bytes] = {}
        self._upload: memoryview | None = None  # The part of the body that is not yet written.
        self._framing = 0
        self._error: OSError | None = None
        self._wake_pending = False
        self._phase: _Phase = "idle"
        self.parsing: _Parsing = "unasked"
        self.idle_until = 0.0
        self.status = 0
        self.fields: dict[bytes, bytes] = {}
        self.headers: dict[bytes, bytes] = {}
        # httptools calls these two without entering Python.
        self.on_body = self._chunks.append
        self.on_header = partial(setitem, self._fields)
        self._parser = httptools.HttpResponseParser(self)

    @abstractmethod
    def read(self, deadline: float) -> Awaitable[bytes]:
        """Return all of the body that has arrived, or nothing at its end."""

    @abstractmethod
    def release(self) -> bool:
        """End the exchange. Return whether the connection can take another."""

    @abstractmethod
    def _has_room(self) -> bool:
        """Whether to write more now. If not, the subclass calls `_continue_upload` later."""

    @abstractmethod
    def _abort(self) -> None:
        """Close the socket, and wake the reader."""

    async def start_tls(self, context: ssl.SSLContext, host: str, deadline: float) -> None:
        """Whatever a proxy has said so far is forgotten, so none of it passes for the server's."""
        self._begin(asked=False)
        self._parser = httptools.HttpResponseParser(self)
        self._tls = TlsSession(context, host, self._tls)
        self._receive(b"")
        await self.read(deadline)

    async def open_tunnel(self, request: bytes, deadline: float) -> None:
        """Proxies frame their answer carelessly, and only its status counts."""
        self._parser.set_dangerous_leniencies(
            lenient_optional_cr_before_lf=True, lenient_chunked_length=True
        )
        await self.send(request, b"", deadline)
        if self.status >= 300:
            raise proxy_refusal(self.status)

    def send(self, head: bytes, body: bytes, deadline: float) -> Awaitable[bytes]:
        """Send a request. Once the result is awaited, `status` and `headers` are set."""
        self._begin(asked=True)
        size = _TLS_PIECE if self._tls else _PLAIN_PIECE
        first = head + body[:size]
        self._write(self._tls.encrypt(first) if self._tls else first)
        if len(body) > size:
            self._upload = memoryview(body)[size:]
            self._continue_upload()
        return self.read(deadline)

    def is_fresh(self) -> bool:
        """The event loop may not have seen the server close, so this asks the socket itself."""
        return not (self._error or monotonic() > self.idle_until or self._readable())

    def close(self) -> None:
        self._fail(ConnectionError("the connection was closed"))

    def _begin(self, asked: bool) -> None:
        if self._error:
            raise self._error
        self._phase, self.parsing = ("awaiting_head", "reply") if asked else ("idle", "unasked")
        self._wake_pending = False
        self.status = self._framing = 0
        self._chunks.clear()

    def _end_exchange(self, is_behind: bool) -> bool:
        """*is_behind* says that bytes of this exchange are still to be sent or read."""
        self._phase = "idle"
        if self._error or self.parsing != "complete_and_reusable" or self._upload or is_behind:
            self.close()
            return False
        self._chunks.clear()
        self.idle_until = monotonic() + KEEP_ALIVE
        return True

    def _continue_upload(self) -> None:
        size = _TLS_PIECE if self._tls else _PLAIN_PIECE
        while self._upload and self._has_room():
            piece, self._upload = self._upload[:size], self._upload[size:] or None
            self._write(self._tls.encrypt(piece) if self._tls else piece)

    def _take(self) -> bytes:
        self._wake_pending = self.parsing != "reply" and self._phase != "idle"
        if self._phase == "awaiting_head":
            self._phase = "in_body"
            return b""
        data = b"".join(self._chunks)
        self._chunks.clear()
        return data

    def _receive(self, data: bytes | memoryview) -> None:
        known = len(self._chunks)
        try:
            if self._tls is None:
                self._parser.feed_data(data)
            else:
                self._decrypt(self._tls, data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self._fail(ConnectionError(f"the reply is not valid HTTP ({error})"))
        self._framing = 0 if len(self._chunks) > known else self._framing + len(data)
        if self._framing > _MAX_FRAMING:
            self._fail(ConnectionError("the reply's headers do not end"))

    def _decrypt(self, tls: TlsSession, data: bytes | memoryview) -> None:
        was_established = tls.established
        try:
            if answer := tls.decrypt(data, self._parser.feed_data):
                self._write(answer)
        except ssl.SSLZeroReturnError:
            self._ended(None)
        except ssl.SSLError as error:
            self._fail(error)
        else:
            self._wake_pending |= tls.established and not was_established

    def _ended(self, cause: BaseException | None) -> None:
        unframed = self.headers.keys().isdisjoint((b"content-length", b"transfer-encoding"))
        if self.status and unframed and not (cause or self._error):
            self._wake_pending, self.parsing = True, "complete"
        self._fail(ConnectionError(str(cause or "the server closed the connection")))

    def _fail(self, error: OSError) -> None:
        self._error, self._upload = self._error or error, None
        self._abort()

    # httptools calls the methods below.

    def on_message_begin(self) -> None:
        if self.parsing != "reply":
            raise ValueError("a reply that no request asked for")

    def on_headers_complete(self) -> None:
        fields = self._fields
        if (status := self._parser.get_status_code()) >= 200:
            self.status, self._wake_pending = status, True
            self.fields, self.headers = fields.copy(), read_headers(fields)
        fields.clear()

    def on_message_complete(self) -> None:
        self._fields.clear()  # These are trailers.
        if self.status:
            keep_alive = self._parser.should_keep_alive()
            self.parsing = "complete_and_reusable" if keep_alive else "complete"
            self._wake_pending = True


def _readiness_check(fd: int) -> Callable[[], object]:
    """Return a function that says, without waiting, whether the socket has anything to read."""
    if not hasattr(select, "poll"):  # Windows has none.
        return lambda: select.select([fd], [], [], 0)[0]
    poll = select.poll()
    poll.register(fd, select.POLLIN)
    return partial(poll.poll, 0)
