"""One HTTP/1.1 connection on asyncio: httptools parses, and this adds backpressure and a timer."""

import asyncio
import os
import select
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import cast

import httptools

from .bodies import will_close

KEEP_ALIVE = 15.0
_HIGH_WATER = 128 * 1024
_MAX_FRAMING = 256 * 1024  # Of headers, trailers and interim replies, with no body between.


class Connection(asyncio.BufferedProtocol):
    """Whoever waits past a deadline gets TimeoutError. Any other fault is a ConnectionError."""

    def __init__(self, buffer: memoryview, on_lost: Callable[["Connection"], None]) -> None:
        self._buffer = buffer  # Shared: it is parsed before the next read of any connection.
        self._on_lost = on_lost
        self._loop = asyncio.get_running_loop()
        self._waiter: asyncio.Future[bytes] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._timer_due = self._deadline = 0.0
        self._chunks: list[bytes] = []
        self._fields: dict[bytes, bytes] = {}
        self._buffered = self._framing = 0
        self._error: Exception | None = None
        self._wants_head = self._paused = self._reusable = self._idle = False
        self._complete = True
        self.status = 0
        self.headers: dict[bytes, bytes] = {}
        # httptools calls these two without entering Python.
        self.on_body = self._chunks.append
        self.on_header = self._fields.__setitem__
        self._parser = httptools.HttpResponseParser(self)

    def send(self, head: bytes, body: bytes, deadline: float) -> Awaitable[bytes]:
        """Await it for `status` and `headers`."""
        self._complete = self._idle = self._reusable = False
        self.status = self._framing = self._buffered = 0
        self._wants_head = True
        if len(body) < _HIGH_WATER:
            self._transport.write(head + body)
        else:
            self._transport.write(head)
            self._transport.write(memoryview(body))
        return self.read(deadline)

    def read(self, deadline: float) -> Awaitable[bytes]:
        """All of the body that has arrived, or nothing at its end."""
        waiter: asyncio.Future[bytes] = asyncio.Future(loop=self._loop)
        if self._chunks or self._complete:
            waiter.set_result(self._take())
        elif self._error:
            raise self._error
        else:
            self._waiter, self._deadline = waiter, deadline
            if self._timer is None or deadline < self._timer_due:
                self._arm()
        return waiter

    def release(self) -> bool:
        """End the exchange. True if the connection can take another."""
        sent_all = not self._error and not self._transport.get_write_buffer_size()
        if not (self._reusable and sent_all) or self._paused:
            self.close()
            return False
        self._chunks.clear()
        self._idle, self._deadline = True, monotonic() + KEEP_ALIVE
        if self._timer is None or self._deadline < self._timer_due:
            self._arm()
        return True

    def is_fresh(self) -> bool:
        """A blocked event loop has not seen the server close, so this asks the socket itself."""
        return not (self._error or monotonic() > self._deadline or self._readable())

    def close(self) -> None:
        self._fail(ConnectionError("the connection was closed"))

    def _take(self) -> bytes:
        if self._wants_head:
            self._wants_head = False
            return b""
        data = b"".join(self._chunks)
        self._chunks.clear()
        self._buffered = 0
        if self._paused and not self._error:
            self._paused = False
            self._transport.resume_reading()
        return data

    def _arm(self) -> None:
        """A deadline that only moves later needs no new timer: the old one re-arms itself."""
        if self._timer:
            self._timer.cancel()
        self._timer_due = self._deadline
        self._timer = self._loop.call_later(self._deadline - monotonic(), self._on_timer)

    def _on_timer(self) -> None:
        self._timer = None
        if monotonic() < self._deadline:
            self._arm()
        elif self._idle:
            self.close()
        elif self._waiter and not self._waiter.done():
            self._waiter.set_exception(TimeoutError())

    def _fail(self, error: Exception) -> None:
        self._error = self._error or error
        if self._timer:
            self._timer.cancel()
        self._transport.abort()
        if self._waiter and not self._waiter.done():
            if self._chunks or self._complete or (self._wants_head and self.status):
                self._waiter.set_result(self._take())
            else:
                self._waiter.set_exception(self._error)

    # What asyncio calls.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._fd: int = transport.get_extra_info("socket").fileno()
        self._encrypted = transport.get_extra_info("ssl_object") is not None
        self._readable = _readable_check(self._fd)

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._buffer

    def buffer_updated(self, nbytes: int) -> None:
        chunks = self._chunks
        known = len(chunks)
        try:
            self._parser.feed_data(self._buffer[:nbytes])
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self._fail(ConnectionError(f"the reply is not valid HTTP ({error})"))
        self._framing = 0 if len(chunks) > known else self._framing + nbytes
        if self._framing > _MAX_FRAMING:
            self._fail(ConnectionError("the reply's headers do not end"))
        waiter = self._waiter
        if waiter and not waiter.done():
            if chunks or self._complete or (self._wants_head and self.status):
                waiter.set_result(self._take())
        elif chunks:
            self._buffered += nbytes
            if self._buffered > _HIGH_WATER and not (self._complete or self._error):
                self._paused = True
                self._transport.pause_reading()

    def connection_lost(self, exc: Exception | None) -> None:
        if exc and not self.status and not self._encrypted:
            # A write fails when the server has refused the upload and gone. Its reason is unread.
            with suppress(OSError, httptools.HttpParserError, httptools.HttpParserUpgrade):
                self._parser.feed_data(os.read(self._fd, len(self._buffer)))
        if self.status and not (exc or self._error):
            self._complete |= self.headers.keys().isdisjoint(
                (b"content-length", b"transfer-encoding")
            )
        self._fail(ConnectionError(str(exc or "the server closed the connection")))
        self._on_lost(self)
        self._waiter = None
        del self._parser  # It refers back to this object.

    # What httptools calls.

    def on_message_begin(self) -> None:
        if self._complete:
            raise ValueError("bytes after the end of the reply")

    def on_headers_complete(self) -> None:
        fields = self._fields
        if (status := self._parser.get_status_code()) >= 200:
            self.status = status
            self.headers = dict(zip(map(bytes.lower, fields), fields.values(), strict=False))
        fields.clear()

    def on_message_complete(self) -> None:
        self._fields.clear()  # Trailers.
        if self.status:
            self._complete = True
            self._reusable = self._parser.should_keep_alive() and not will_close(self.headers)


def _readable_check(fd: int) -> Callable[[], object]:
    if not hasattr(select, "poll"):  # Windows
        return lambda: select.select([fd], [], [], 0)[0]
    poll = select.poll()
    poll.register(fd, select.POLLIN)
    return partial(poll.poll, 0)
