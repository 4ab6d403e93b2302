"""One HTTP/1.1 connection on asyncio: httptools parses, and this adds backpressure and a timer."""

import asyncio
import os
import select
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import cast

import httptools
import httpx

KEEP_ALIVE = 15.0
_HIGH_WATER = 128 * 1024
_MAX_FRAMING = 256 * 1024  # Of headers, trailers and interim replies, with no body between.


class Connection(asyncio.BufferedProtocol):
    def __init__(self, buffer: memoryview, on_lost: Callable[["Connection"], None]) -> None:
        self._buffer = buffer  # Shared: it is parsed before the next read of any connection.
        self._on_lost = on_lost
        self._loop = asyncio.get_running_loop()
        self._waiter: asyncio.Future[None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._timer_due = self._deadline = 0.0
        self._chunks: list[bytes] = []
        self._buffered = self._framing = 0
        self._paused = False
        self._error: Exception | None = None
        self._reusable = False
        self.complete = True
        self.idle = False
        self.status = 0
        self.headers: list[tuple[bytes, bytes]] = []
        self.on_body = self._chunks.append
        self._parser = httptools.HttpResponseParser(self)

    def send(self, head: bytes, body: bytes) -> None:
        self.complete = self.idle = self._reusable = False
        self.status = self._framing = self._buffered = 0
        if len(body) < _HIGH_WATER:
            self._transport.write(head + body)
        else:
            self._transport.write(head)
            self._transport.write(memoryview(body))

    async def read_head(self, deadline: float) -> None:
        while not self.status:
            await self._more(deadline)

    async def read(self, deadline: float) -> bytes:
        """All of the body that has arrived, or nothing at its end."""
        chunks = self._chunks
        while not chunks:
            if self.complete:
                return b""
            await self._more(deadline)
        data = b"".join(chunks)
        chunks.clear()
        self._buffered = 0
        if self._paused:
            self._paused = False
            self._transport.resume_reading()
        return data

    def release(self) -> bool:
        """End the exchange. True if the connection can take another."""
        sent_all = not self._error and not self._transport.get_write_buffer_size()
        if not (self._reusable and sent_all) or self._paused:
            self.close()
            return False
        self._chunks.clear()
        self.idle = True
        self._arm(monotonic() + KEEP_ALIVE)
        return True

    def is_fresh(self) -> bool:
        """A blocked event loop has not seen the server close, so this asks the socket itself."""
        if self._error or monotonic() > self._deadline:
            return False
        if not hasattr(select, "poll"):  # Windows
            return not select.select([self._fd], [], [], 0)[0]
        poll = select.poll()
        poll.register(self._fd, select.POLLIN)
        return not poll.poll(0)

    def close(self) -> None:
        self._fail(httpx.ReadError("the connection was closed"))

    def _more(self, deadline: float) -> asyncio.Future[None]:
        if self._error:
            raise self._error
        self._arm(deadline)
        self._waiter = self._loop.create_future()
        return self._waiter

    def _arm(self, deadline: float) -> None:
        """A deadline that only moves later needs no new timer: the old one re-arms itself."""
        self._deadline = deadline
        if self._timer is None or deadline < self._timer_due:
            if self._timer:
                self._timer.cancel()
            self._timer_due = deadline
            self._timer = self._loop.call_later(deadline - monotonic(), self._on_timer)

    def _on_timer(self) -> None:
        self._timer = None
        if monotonic() < self._deadline:
            self._arm(self._deadline)
        elif self.idle:
            self.close()
        elif self._waiter and not self._waiter.done():
            self._waiter.set_exception(TimeoutError())

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def _fail(self, error: Exception) -> None:
        self._error = self._error or error
        if self._timer:
            self._timer.cancel()
        self._transport.abort()
        self._wake()

    # What asyncio calls.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._fd: int = transport.get_extra_info("socket").fileno()
        self._encrypted = transport.get_extra_info("ssl_object") is not None

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._buffer

    def buffer_updated(self, nbytes: int) -> None:
        known = len(self._chunks)
        try:
            self._parser.feed_data(self._buffer[:nbytes])
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self._fail(httpx.RemoteProtocolError(f"the reply is not valid HTTP ({error})"))
        if len(self._chunks) > known:
            self._framing = 0
            self._buffered += nbytes
            if self._buffered > _HIGH_WATER and not (self.complete or self._error):
                self._paused = True
                self._transport.pause_reading()
        else:
            self._framing += nbytes
            if self._framing > _MAX_FRAMING:
                self._fail(httpx.RemoteProtocolError("the reply's headers do not end"))
        self._wake()

    def connection_lost(self, exc: Exception | None) -> None:
        if exc and not self.status and not self._encrypted:
            # A write fails when the server has refused the upload and gone. Its reason is unread.
            with suppress(OSError):
                data = os.read(self._fd, len(self._buffer))
                self._buffer[: len(data)] = data
                self.buffer_updated(len(data))
        if self.status and not (exc or self._error):
            framing = (b"content-length", b"transfer-encoding")
            self.complete |= not any(name.lower() in framing for name, _ in self.headers)
        self._fail(httpx.ReadError(str(exc or "the server closed the connection")))
        self._on_lost(self)
        del self._parser  # It refers back to this object.

    # What httptools calls.

    def on_message_begin(self) -> None:
        if self.complete:
            raise ValueError("bytes after the end of the reply")
        self.headers = []

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:
            self.headers.append((name, value))

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) >= 200:
            self.status = status

    def on_message_complete(self) -> None:
        if self.status:
            self.complete = True
            self._reusable = self._parser.should_keep_alive()
