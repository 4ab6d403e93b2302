"""Connections on asyncio: a protocol with backpressure, and one timer for all of its deadlines."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from time import monotonic
from typing import cast

from turnpipe_wire.http.bodies import PIECE
from turnpipe_wire.http.endpoint import Endpoint
from turnpipe_wire.http.environment import Proxy

from .connection import Connection
from .transport import SOCKET_OPTIONS, DirectTransport

_HIGH_WATER = 128 * 1024


class AsyncioTransport(DirectTransport):
    def __init__(self, endpoint: Endpoint, proxy: Proxy | None) -> None:
        super().__init__(endpoint, proxy)
        self._buffer = memoryview(bytearray(PIECE))

    async def aclose(self) -> None:
        await super().aclose()
        await asyncio.sleep(0)  # asyncio closes a socket on its next turn.

    async def _dial(self, host: str, port: int, deadline: float) -> Connection:
        async with asyncio.timeout(deadline - monotonic()):
            transport, connection = await asyncio.get_running_loop().create_connection(
                lambda: _Connection(self._buffer, self._forget), host, port
            )
        if transport.is_closing():
            raise ConnectionResetError("the server closed the connection at once")
        for option in SOCKET_OPTIONS:
            transport.get_extra_info("socket").setsockopt(*option)
        return connection


class _Connection(Connection, asyncio.BufferedProtocol):
    def __init__(self, buffer: memoryview, on_lost: Callable[[Connection], None]) -> None:
        super().__init__()
        self._buffer = buffer  # Shared: it is parsed before the next read of any connection.
        self._on_lost = on_lost
        self._loop = asyncio.get_running_loop()
        self._waiter: asyncio.Future[bytes] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._timer_due = self._deadline = 0.0
        self._unread = 0

    def read(self, deadline: float) -> Awaitable[bytes]:
        if self._unread:
            if self._unread > _HIGH_WATER and not self._error:
                self._transport.resume_reading()
            self._unread = 0
        if self._chunks or self._news:
            return _at_once(self._take())
        if self._error:
            raise self._error
        self._waiter, self._deadline = asyncio.Future(), deadline
        if self._timer is None or deadline < self._timer_due:
            self._arm()
        return self._waiter

    def release(self) -> bool:
        if not super().release():
            return False
        self._deadline = self.idle_until
        if self._timer is None or self._deadline < self._timer_due:
            self._arm()
        return True

    def _write(self, data: bytes | memoryview) -> None:
        self._transport.write(data)

    def _is_behind(self) -> bool:
        return self._unread > _HIGH_WATER or self._transport.get_write_buffer_size() > 0

    def _abort(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._transport.abort()
        if self._error and self._waiter and not self._waiter.done():
            if self._chunks or self._news:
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

    # What asyncio calls.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._watch(transport.get_extra_info("socket").fileno())

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._buffer

    def buffer_updated(self, nbytes: int) -> None:
        self._receive(self._buffer[:nbytes])
        if not (self._chunks or self._news):
            return
        waiter = self._waiter
        if waiter and not waiter.done():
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
                self._receive(os.read(self._transport.get_extra_info("socket").fileno(), PIECE))
        self._ended(exc)
        self._on_lost(self)
        self._waiter = None
        del self._parser  # It refers back to this object.


async def _at_once(data: bytes) -> bytes:
    return data
