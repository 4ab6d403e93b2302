"""Connections on trio, which read only when asked and so need no backpressure of their own."""

from collections.abc import Callable
from time import monotonic

import trio

from .bodies import PIECE
from .connection import Connection
from .transport import SOCKET_OPTIONS, DirectTransport


class TrioTransport(DirectTransport):
    async def _dial(self, host: str, port: int, deadline: float) -> Connection:
        with _until(deadline):
            stream = await trio.open_tcp_stream(host, port)
            for option in SOCKET_OPTIONS:
                stream.setsockopt(*option)
            return _Connection(stream, self._forget)
        raise TimeoutError


class _Connection(Connection):
    def __init__(self, stream: trio.SocketStream, on_lost: Callable[[Connection], None]) -> None:
        super().__init__()
        self._stream = stream
        self._on_lost = on_lost
        self._unsent: list[bytes | memoryview] = []
        self._watch(stream.socket.fileno())

    async def read(self, deadline: float) -> bytes:
        while not (self._chunks or self._news):
            if self._error:
                raise self._error
            with _until(deadline) as scope:
                await self._exchange_bytes()
            if scope.cancelled_caught:
                raise TimeoutError
        return self._take()

    async def _exchange_bytes(self) -> None:
        try:
            if self._unsent:
                await self._flush()
            # A stream is mostly silent, so trying the socket first would be a wasted call.
            await trio.lowlevel.wait_readable(self._stream.socket)
            data = await self._stream.socket.recv(PIECE)
        except (OSError, trio.ClosedResourceError) as error:
            self._ended(error)
        else:
            if data:
                self._receive(data)
            else:
                self._ended(None)

    async def _flush(self) -> None:
        try:
            while self._unsent:
                await self._stream.send_all(self._unsent.pop(0))
        except trio.BrokenResourceError:  # The server refused the upload. Its reason is unread.
            self._unsent.clear()

    def _write(self, data: bytes | memoryview) -> None:
        self._unsent.append(data)

    def _abort(self) -> None:
        self._stream.socket.close()
        self._on_lost(self)


def _until(deadline: float) -> trio.CancelScope:
    return trio.move_on_after(max(0, deadline - monotonic()))
