"""The default httpx transport on asyncio: one origin, and a list of idle connections."""

import asyncio
import math
import socket
import ssl
from collections.abc import AsyncIterator
from time import monotonic

import httpx

from .connection import Connection

CONNECT_TIMEOUT = 30.0
SOCKET_OPTIONS = [(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)]
if hasattr(socket, "TCP_KEEPIDLE"):  # A NAT forgets a call that is silent for minutes.
    SOCKET_OPTIONS.append((socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 60))

_READ_SIZE = 64 * 1024


class FastBody(httpx.AsyncByteStream):
    """A reply's body. `read` takes a deadline, so that no read needs a cancel scope."""

    def __init__(self, connection: Connection, idle: dict[Connection, None]) -> None:
        self._connection: Connection | None = connection
        self._idle = idle
        self.read = connection.read

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while chunk := await self.read(math.inf):
            yield chunk

    async def aclose(self) -> None:
        connection, self._connection = self._connection, None
        if connection and connection.release():
            self._idle[connection] = None


class FastTransport(httpx.AsyncBaseTransport):
    """Belongs to one event loop. A request's `deadline` extension bounds the wait for headers."""

    def __init__(self, url: httpx.URL, port: int, tls: ssl.SSLContext | None) -> None:
        self._host, self._port, self._tls = url.raw_host.decode(), port, tls
        self._request_line = b"POST " + url.raw_path + b" HTTP/1.1"
        self._buffer = memoryview(bytearray(_READ_SIZE))
        self._idle: dict[Connection, None] = {}
        self._open: set[Connection] = set()

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        deadline = request.extensions["deadline"]
        connection = self._reuse() or await self._connect(deadline)
        try:
            lines = [self._request_line, *map(b": ".join, request.headers.raw), b"\r\n"]
            connection.send(b"\r\n".join(lines), request.content)
            await connection.read_head(deadline)
        except BaseException:
            connection.close()
            raise
        body = FastBody(connection, self._idle)
        return httpx.Response(connection.status, headers=connection.headers, stream=body)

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
            raise httpx.ConnectTimeout("timed out") from None
        except OSError as error:
            raise httpx.ConnectError(str(error)) from error
        self._open.add(connection)
        return connection

    def _forget(self, connection: Connection) -> None:
        self._open.discard(connection)
        self._idle.pop(connection, None)
