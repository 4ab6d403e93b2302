"""The default transport on asyncio: one URL, only POST, and a list of idle connections.

It does without httpx, whose objects would be a seventh of a small call's CPU, and whose import
would be a third of a program's start.
"""

import asyncio
import socket
import ssl
from time import monotonic

from .bodies import HttpReply
from .connection import Connection
from .endpoint import Endpoint
from .faults import ConnectError

CONNECT_TIMEOUT = 30.0
SOCKET_OPTIONS = [(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)]
if hasattr(socket, "TCP_KEEPIDLE"):  # A NAT forgets a call that is silent for minutes.
    SOCKET_OPTIONS.append((socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 60))

_READ_SIZE = 64 * 1024


class _Lease:
    """A connection, as the body of the one reply that it is lent for."""

    __slots__ = ("_connection", "_idle", "read")

    def __init__(self, connection: Connection, idle: dict[Connection, None]) -> None:
        self._connection: Connection | None = connection
        self._idle = idle
        self.read = connection.read

    async def aclose(self) -> None:
        connection, self._connection = self._connection, None
        if connection and connection.release():
            self._idle[connection] = None


class FastTransport:
    """Belongs to one event loop."""

    def __init__(self, endpoint: Endpoint, tls: ssl.SSLContext | None) -> None:
        self._host, self._port, self._tls = endpoint.host, endpoint.port, tls
        fields = [f"{name}: {value}" for name, value in endpoint.headers.items()]
        self._head = "\r\n".join([f"POST {endpoint.target} HTTP/1.1", *fields]).encode()
        self._buffer = memoryview(bytearray(_READ_SIZE))
        self._idle: dict[Connection, None] = {}
        self._open: set[Connection] = set()

    async def post(self, content: bytes, deadline: float) -> HttpReply:
        connection = self._reuse() or await self._connect(deadline)
        try:
            await connection.send(
                b"%b\r\ncontent-length: %d\r\n\r\n" % (self._head, len(content)), content, deadline
            )
        except BaseException:
            connection.close()
            raise
        return HttpReply(connection.status, connection.headers, _Lease(connection, self._idle))

    async def aclose(self) -> None:
        for connection in list(self._open):
            connection.close()
        for _ in range(3):  # asyncio closes a socket, and then its TLS layer, on later turns.
            await asyncio.sleep(0)

    def _reuse(self) -> Connection | None:
        while self._idle:
            connection, _ = self._idle.popitem()
            if connection.is_fresh():
                return connection
            connection.close()
        return None

    async def _connect(self, deadline: float) -> Connection:
        try:
            async with asyncio.timeout(min(CONNECT_TIMEOUT, deadline - monotonic())):
                transport, connection = await asyncio.get_running_loop().create_connection(
                    lambda: Connection(self._buffer, self._forget),
                    self._host,
                    self._port,
                    ssl=self._tls,
                )
            if transport.is_closing():
                raise ConnectionResetError("the server closed the connection at once")
            for option in SOCKET_OPTIONS:
                transport.get_extra_info("socket").setsockopt(*option)
        except TimeoutError:
            raise ConnectError("timed out") from None
        except OSError as error:
            raise ConnectError(str(error)) from error
        self._open.add(connection)
        return connection

    def _forget(self, connection: Connection) -> None:
        self._open.discard(connection)
        self._idle.pop(connection, None)
