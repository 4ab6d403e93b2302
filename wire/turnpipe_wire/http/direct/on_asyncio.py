"""Connections on asyncio: a protocol with backpressure, and one timer for all of its deadlines."""

import asyncio
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from time import monotonic
from typing import Any, cast

import aiohappyeyeballs

from turnpipe_wire.http.endpoint import Endpoint
from turnpipe_wire.http.environment import Proxy
from turnpipe_wire.http.messages import PIECE

from .connection import Connection
from .transport import SOCKET_OPTIONS, DirectTransport

_HIGH_WATER = 128 * 1024
_NEXT_ADDRESS_DELAY = 0.25  # RFC 8305 tries a name's next address after this many seconds.


class AsyncioTransport(DirectTransport):
    def __init__(self, endpoint: Endpoint, proxy: Proxy | None) -> None:
        super().__init__(endpoint, proxy)
        self._buffer = memoryview(bytearray(PIECE))

    async def aclose(self) -> None:
        await super().aclose()
        await asyncio.sleep(0)  # asyncio closes a socket on its next turn.

    async def _dial(self, host: str, port: int, deadline: float) -> Connection:
        async with asyncio.timeout(deadline - monotonic()):
            sock = await aiohappyeyeballs.start_connection(
                await _addresses(host, port), happy_eyeballs_delay=_NEXT_ADDRESS_DELAY
            )
            try:
                for option in SOCKET_OPTIONS:
                    sock.setsockopt(*option)
                transport, connection = await asyncio.get_running_loop().create_connection(
                    lambda: _Connection(sock, self._buffer, self._forget), sock=sock
                )
            except OSError:
                sock.close()
                raise
        if transport.is_closing():
            raise ConnectionResetError("the server closed the connection at once")
        return connection


async def _addresses(host: str, port: int) -> Any:
    try:  # An IP address needs no lookup, and so no thread.
        return socket.getaddrinfo(host, port, type=socket.SOCK_STREAM, flags=socket.AI_NUMERICHOST)
    except socket.gaierror:
        return await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)


class _Connection(Connection, asyncio.BufferedProtocol):
    __slots__ = (
        *("_transport", "_buffer", "_on_lost", "_loop", "_unread", "_is_writing_paused"),
        *("_waiter", "_deadline", "_timer", "_timer_due"),
    )

    def __init__(
        self, sock: socket.socket, buffer: memoryview, on_lost: Callable[[Connection], None]
    ) -> None:
        super().__init__(sock)
        self._buffer = buffer  # All connections share it, as it is parsed before the next read.
        self._on_lost = on_lost
        self._loop = asyncio.get_running_loop()
        self._waiter: asyncio.Future[bytes] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._timer_due = self._deadline = 0.0
        self._unread = 0
        self._is_writing_paused = False

    def read(self, deadline: float) -> Awaitable[bytes]:
        if self._unread:
            if self._unread > _HIGH_WATER and not self._error:
                self._transport.resume_reading()
            self._unread = 0
        if self._chunks or self._wake_pending:
            return _at_once(self._take())
        if self._error:
            raise self._error
        self._waiter, self._deadline = asyncio.Future(loop=self._loop), deadline
        if self._timer is None or deadline < self._timer_due:
            self._arm()
        return self._waiter

    def release(self) -> bool:
        is_behind = self._unread > _HIGH_WATER or self._transport.get_write_buffer_size() > 0
        if not self._end_exchange(is_behind):
            return False
        self._deadline = self.idle_until
        if self._timer is None or self._deadline < self._timer_due:
            self._arm()
        return True

    def _has_room(self) -> bool:
        return not (self._is_writing_paused or self._transport.is_closing())

    def _abort(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._transport.abort()
        if self._error and self._waiter and not self._waiter.done():
            if self._chunks or self._wake_pending:
                self._waiter.set_result(self._take())
            else:
                self._waiter.set_exception(self._error)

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
        elif self._waiter and not self._waiter.done():
            self._waiter.set_exception(TimeoutError())
        elif self._deadline == self.idle_until:
            self.close()

    # asyncio calls the methods below.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._write = self._transport.write

    def pause_writing(self) -> None:
        self._is_writing_paused = True

    def resume_writing(self) -> None:
        self._is_writing_paused = False
        # asyncio calls this in the middle of its own write, where a failed one would upset it.
        self._loop.call_soon(self._continue_upload)

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._buffer

    def buffer_updated(self, nbytes: int) -> None:
        self._receive(self._buffer[:nbytes])
        if not (self._chunks or self._wake_pending):
            return
        waiter = self._waiter
        if waiter and not waiter.done():
            # The reader runs in the loop's next round. To run it from here would be cheaper, but a
            # nested event loop, as notebooks have, could then not read this socket.
            waiter.set_result(self._take())
        else:
            self._unread += nbytes
            if self._unread > _HIGH_WATER and not self._error:
                self._transport.pause_reading()

    def eof_received(self) -> None:
        self._ended(None)  # asyncio would wait for an upload that nobody reads.

    def connection_lost(self, exc: Exception | None) -> None:
        if exc and not self.status:
            # A write fails when the server has refused the upload and gone. Its reason is unread.
            with suppress(OSError):
                self._receive(self.socket.recv(PIECE))
        self._ended(exc)
        self._on_lost(self)
        self._waiter = None
        del self._parser  # It refers back to this object.


async def _at_once(data: bytes) -> bytes:
    return data
