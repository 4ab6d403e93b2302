"""Connections on trio, which read only when asked and so need no backpressure of their own."""

from collections.abc import Callable
from itertools import takewhile
from time import monotonic

import trio

from turnpipe_wire.http.messages import PIECE

from .connection import Connection
from .transport import SOCKET_OPTIONS, DirectTransport


class TrioTransport(DirectTransport):
    def _reuse(self) -> Connection | None:
        """No timer closes an idle connection here, so those that have expired go first."""
        now = monotonic()
        for expired in list(takewhile(lambda idle: idle.idle_until < now, self.idle)):
            expired.close()
        return super()._reuse()

    async def _dial(self, host: str, port: int, deadline: float) -> Connection:
        with _until(deadline):
            stream = await trio.open_tcp_stream(host, port)
            for option in SOCKET_OPTIONS:
                stream.setsockopt(*option)
            return _Connection(stream, self._forget)
        raise TimeoutError


class _Connection(Connection):
    def __init__(self, stream: trio.SocketStream, on_lost: Callable[[Connection], None]) -> None:
        super().__init__(stream.socket)
        self._on_lost = on_lost
        self._unsent: list[memoryview] = []
        self._write = self._queue

    async def read(self, deadline: float) -> bytes:
        while not (self._chunks or self._wake_pending):
            if self._error:
                raise self._error
            with _until(deadline) as scope:
                await self._exchange_bytes()
            if scope.cancelled_caught:
                if self._error or not self._readable():
                    raise self._error or TimeoutError
                await self._receive_some()  # It came in time, while the event loop was busy.
        return self._take()

    async def _receive_some(self) -> None:
        try:
            data = await self.socket.recv(PIECE)
        except (OSError, trio.ClosedResourceError) as error:
            self._ended(error)
            return
        if data:
            self._receive(data)
        else:
            self._ended(None)

    async def _exchange_bytes(self) -> None:
        if self._unsent:
            await self._send_some()
        if not self._unsent:
            await self._receive_some()
            return
        async with trio.open_nursery() as nursery:  # A server may refuse an upload halfway.
            nursery.start_soon(self._send_all)
            await self._receive_some()
            nursery.cancel_scope.cancel()

    async def _send_some(self) -> None:
        try:
            sent = await self.socket.send(self._unsent[0])
        except (OSError, trio.ClosedResourceError):  # The server's reason may yet be read.
            self._unsent.clear()
            self._upload = None
        else:
            self._unsent[:1] = [rest] if (rest := self._unsent[0][sent:]) else []
            self._continue_upload()

    async def _send_all(self) -> None:
        while self._unsent:
            await self._send_some()

    def release(self) -> bool:
        return self._end_exchange(is_behind=bool(self._unsent))

    def _queue(self, data: bytes | memoryview) -> None:
        self._unsent.append(memoryview(data))

    def _has_room(self) -> bool:
        return not self._unsent

    def _abort(self) -> None:
        self.socket.close()
        self._on_lost(self)


def _until(deadline: float) -> trio.CancelScope:
    return trio.move_on_after(max(0, deadline - monotonic()))
