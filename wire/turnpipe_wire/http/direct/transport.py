"""The connections of one event loop to one endpoint: how they are made, lent and kept."""

import socket
import ssl
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from time import monotonic

from msgspec import Struct

from turnpipe_wire.errors import ProviderError
from turnpipe_wire.http.endpoint import Endpoint
from turnpipe_wire.http.environment import Proxy, default_tls, tls_for
from turnpipe_wire.http.messages import CONNECT_TIMEOUT, ConnectError, HttpReply, HttpRequest
from turnpipe_wire.secrets import Secrets

from .connection import Connection

SOCKET_OPTIONS = [(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)]
if hasattr(socket, "TCP_KEEPIDLE"):  # A NAT forgets a call that is silent for minutes.
    SOCKET_OPTIONS.append((socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 60))


class _Lease(Struct):
    """A connection, as the body of the one reply that it is lent for."""

    read: Callable[[float], Awaitable[bytes]]
    _connection: Connection | None
    _transport: "DirectTransport"

    def abort(self) -> None:
        if self._connection:
            self._connection.close()

    async def aclose(self, reuse: bool = True) -> None:
        connection, self._connection = self._connection, None
        if connection is None:
            return
        if not reuse or self._transport.is_closed:
            connection.close()
        elif connection.release():
            self._transport.idle[connection] = None


class DirectTransport(ABC):
    """Belongs to one event loop, whose kind of connection a subclass makes."""

    def __init__(self, endpoint: Endpoint, proxy: Proxy | None) -> None:
        self._endpoint, self._proxy = endpoint, proxy
        self._tls = tls_for(endpoint)
        self.is_closed = False
        self.idle: dict[Connection, None] = {}
        self._last_heading: object = None
        self._last_lines = b""

    async def send(self, request: HttpRequest, secrets: Secrets, deadline: float) -> HttpReply:
        connection = self._reuse() or await self._connect(deadline)
        try:
            await connection.send(self._head(request), request.body, deadline)
        except BaseException:
            connection.close()
            raise
        lease = _Lease(connection.read, connection, self)
        is_whole = connection.parsing != "reply"
        return HttpReply(connection.status, connection.fields, connection.headers, lease, is_whole)

    async def aclose(self) -> None:
        self.is_closed = True
        while self.idle:
            self.idle.popitem()[0].close()

    def discard(self) -> None:
        while self.idle:
            self.idle.popitem()[0].socket.close()

    @abstractmethod
    async def _dial(self, host: str, port: int, deadline: float) -> Connection:
        """Open a TCP connection, which calls `_forget` once it is closed."""

    def _head(self, request: HttpRequest) -> bytes:
        """Most requests differ from the one before only in their length, so the rest is kept."""
        heading = request.method, request.url, request.headers
        if heading != self._last_heading:
            target = request.url.removeprefix(self._endpoint.origin)
            fields = "".join([f"{name}: {value}\r\n" for name, value in request.headers.items()])
            self._last_lines = f"{request.method} {target} HTTP/1.1\r\n{fields}".encode()
            self._last_heading = heading
        if request.method == "GET":
            return self._last_lines + b"\r\n"
        return b"%bcontent-length: %d\r\n\r\n" % (self._last_lines, len(request.body))

    def _reuse(self) -> Connection | None:
        while self.idle:
            connection, _ = self.idle.popitem()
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
            try:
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
                    await connection.start_tls(default_tls(), proxy.host, deadline)
                except ssl.SSLError as error:
                    problem = f"TLS failed with HTTPS_PROXY (is it an http:// proxy?): {error}"
                    raise ProviderError(problem, code="tls") from None
            await connection.open_tunnel(proxy.tunnel_request, deadline)
        await connection.start_tls(self._tls, self._endpoint.host, deadline)

    def _forget(self, connection: Connection) -> None:
        self.idle.pop(connection, None)
