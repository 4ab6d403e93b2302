"""The default transport: one URL, only POST, and a list of idle connections.

It does without httpx, whose objects would be a seventh of a small call's CPU, and whose import
would be a third of a program's start.
"""

import socket
import ssl
from abc import ABC, abstractmethod
from time import monotonic

from turnpipe_wire.errors import ProviderError
from turnpipe_wire.http.bodies import HttpReply
from turnpipe_wire.http.endpoint import Endpoint
from turnpipe_wire.http.environment import Proxy, tls_for
from turnpipe_wire.http.faults import ConnectError

from .connection import Connection

CONNECT_TIMEOUT = 30.0
SOCKET_OPTIONS = [(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)]
if hasattr(socket, "TCP_KEEPIDLE"):  # A NAT forgets a call that is silent for minutes.
    SOCKET_OPTIONS.append((socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 60))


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


class DirectTransport(ABC):
    """Belongs to one event loop, whose kind of connection a subclass makes."""

    def __init__(self, endpoint: Endpoint, proxy: Proxy | None) -> None:
        self._endpoint, self._proxy = endpoint, proxy
        self._tls = tls_for(endpoint)
        self._closed = False
        fields = [f"{name}: {value}" for name, value in endpoint.headers.items()]
        self._head = "\r\n".join([f"POST {endpoint.target} HTTP/1.1", *fields]).encode()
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
        self._closed = True
        for connection in list(self._open):
            connection.close()

    @abstractmethod
    async def _dial(self, host: str, port: int, deadline: float) -> Connection:
        """A TCP connection, which calls `_forget` once it is closed."""

    def _reuse(self) -> Connection | None:
        while self._idle:
            connection, _ = self._idle.popitem()
            if connection.is_fresh():
                return connection
            connection.close()
        return None

    async def _connect(self, deadline: float) -> Connection:
        deadline = min(deadline, monotonic() + CONNECT_TIMEOUT)
        first = self._proxy or self._endpoint
        through = "through HTTPS_PROXY: " if self._proxy else ""
        try:
            connection = await self._dial(first.host, first.port, deadline)
            self._open.add(connection)
            try:
                if self._closed:
                    raise ConnectionError("the client was closed")
                await self._secure(connection, deadline)
            except BaseException:
                connection.close()
                raise
        except TimeoutError:
            raise ConnectError(f"{through}timed out") from None
        except OSError as error:
            raise ConnectError(f"{through}{error}") from error
        return connection

    async def _secure(self, connection: Connection, deadline: float) -> None:
        if self._tls is None:
            return
        if proxy := self._proxy:
            if proxy.is_https:
                try:
                    await connection.start_tls(self._tls, proxy.host, deadline)
                except ssl.SSLError as error:
                    problem = f"TLS failed with HTTPS_PROXY (is it an http:// proxy?): {error}"
                    raise ProviderError(problem, code="tls") from None
            await connection.open_tunnel(proxy.tunnel_request, deadline)
        await connection.start_tls(self._tls, self._endpoint.host, deadline)

    def _forget(self, connection: Connection) -> None:
        self._open.discard(connection)
        self._idle.pop(connection, None)
