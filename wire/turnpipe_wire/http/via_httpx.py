"""A transport of httpx or httpx2, behind turnpipe's interface. Each read takes a cancel scope."""

import socket
import ssl
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from functools import cache
from time import monotonic
from typing import Any, Protocol, Self

import anyio
import httpx

from turnpipe_wire.secrets import Secrets

from .endpoint import Endpoint
from .environment import Proxy, default_tls, tls_for
from .errors import proxy_refusal
from .messages import (
    CONNECT_TIMEOUT,
    KEEP_ALIVE,
    PIECE,
    ConnectError,
    HttpReply,
    HttpRequest,
    read_headers,
)


class AnyHttpxTransport(Protocol):
    """An `AsyncBaseTransport` of httpx or of httpx2."""

    async def handle_async_request(self, request: Any) -> Any: ...


def own_transport(endpoint: Endpoint, proxy: Proxy | None) -> "HttpxTransport":
    """Make the transport that `transport="httpx"` stands for."""
    return HttpxTransport(endpoint, network_transport(endpoint, proxy, keep_alive=True))


def network_transport(
    endpoint: Endpoint, proxy: Proxy | None, keep_alive: bool
) -> httpx.AsyncHTTPTransport:
    """Make httpx's own transport, with the trust store and the proxy that the direct one has."""
    limits = httpx.Limits(
        max_connections=None,
        max_keepalive_connections=None if keep_alive else 0,
        keepalive_expiry=KEEP_ALIVE,
    )
    proxy_tls = default_tls() if proxy and proxy.is_https else None
    through = httpx.Proxy(proxy.url, ssl_context=proxy_tls) if proxy else None
    # Plain http needs no trust store, and loading one takes milliseconds.
    verify = tls_for(endpoint) or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    return httpx.AsyncHTTPTransport(verify, proxy=through, limits=limits)


def library_of(transport: object) -> Any:
    """httpx2 has httpx's interface, but each takes only its own classes."""
    httpx2 = sys.modules.get("httpx2")
    return httpx2 if httpx2 and isinstance(transport, httpx2.AsyncBaseTransport) else httpx


class HttpxTransport:
    """With no `AsyncClient` there are no redirects, cookies or `.netrc` to turn off."""

    def __init__(self, endpoint: Endpoint, transport: Any) -> None:
        self._endpoint = endpoint
        self._transport = transport
        self._library = library_of(transport)
        self._in_flight = 0
        self._closing = False
        self._sockets: dict[int, Any] = {}

    async def send(self, request: HttpRequest, secrets: Secrets, deadline: float) -> HttpReply:
        # A cassette needs these to keep the host and the secrets out of its file.
        extensions = {
            "timeout": {"connect": CONNECT_TIMEOUT},
            "turnpipe": (self._endpoint, self._endpoint.relative_path(request.url), secrets),
        }
        sent = self._library.Request(
            request.method,
            request.url,
            headers=request.headers,
            content=request.body,
            extensions=extensions,
        )
        sent.stream = _upload_class(self._library)(request.body)
        self._in_flight += 1
        try:
            with anyio.fail_after(deadline - monotonic()):
                response = await self._transport.handle_async_request(sent)
        except BaseException as error:
            await self._on_exchange_end()
            if translated := _translated(error):
                raise translated from error
            raise
        if sock := _socket_of(response):
            self._sockets[sock.fileno()] = sock
        fields = dict(response.headers.raw)
        body = HttpxBody(response, self._on_exchange_end)
        return HttpReply(response.status_code, fields, read_headers(fields), body)

    async def aclose(self) -> None:
        self._closing = True
        if not self._in_flight:
            await self._transport.aclose()

    def discard(self) -> None:
        for sock in self._sockets.values():
            _shut_down(sock)

    async def _on_exchange_end(self) -> None:
        self._in_flight -= 1
        if self._closing:
            with anyio.CancelScope(shield=True):
                await self.aclose()


class HttpxBody:
    """The body of an httpx response, read against a deadline."""

    def __init__(
        self, response: Any, on_close: Callable[[], Awaitable[None]] | None = None
    ) -> None:
        self._stream = response.stream
        self._socket = _socket_of(response)
        self._on_close = on_close
        self._chunks: AsyncIterator[bytes] | None = aiter(self._stream)
        self._rest = memoryview(b"")
        self._scope: anyio.CancelScope | None = None

    async def read(self, deadline: float) -> bytes:
        while not self._rest and self._chunks:
            chunk = None
            try:
                with anyio.move_on_after(deadline - monotonic()) as scope:
                    self._scope = scope
                    chunk = await anext(self._chunks, None)
            except Exception as error:
                if translated := _translated(error):
                    raise translated from error
                raise
            if chunk is None:
                self._chunks = None
                if scope.cancelled_caught:
                    raise TimeoutError
            self._rest = memoryview(chunk or b"")
        piece, self._rest = self._rest[:PIECE], self._rest[PIECE:]
        return bytes(piece)

    def abort(self) -> None:
        if self._scope:
            self._scope.cancel()

    async def aclose(self, reuse: bool = True) -> None:
        with anyio.CancelScope(shield=True):
            try:
                try:
                    await self._stop_reading()
                    if self._socket and not (reuse and _has_no_leftovers(self._stream)):
                        _shut_down(self._socket)
                finally:
                    await self._stream.aclose()
            except Exception as error:  # The network's failure here is not the reply's.
                if not (isinstance(error, OSError) or _translated(error)):
                    raise
            finally:
                if self._on_close:
                    await self._on_close()

    async def _stop_reading(self) -> None:
        if self._chunks and hasattr(self._stream, "_httpcore_stream"):
            # httpcore's inner generators close only when an exception passes through them.
            with anyio.CancelScope() as scope:
                scope.cancel()
                async for _ in self._chunks:
                    pass
        elif close := getattr(self._chunks, "aclose", None):
            await close()


def _has_no_leftovers(stream: Any) -> bool:
    """httpcore would read bytes that follow a reply as the next reply, and does not say if any do.

    Only its private attributes tell. If they cannot be read, the connection is not used again.
    """
    try:
        return not stream._httpcore_stream._stream._connection._h11_state.trailing_data[0]
    except AttributeError:
        return False


def _socket_of(response: Any) -> Any:
    """Return the socket of an HTTP/1 response. An HTTP/2 one shares its socket with others."""
    network = response.extensions.get("network_stream")
    is_http_1 = response.extensions.get("http_version", b"HTTP/1").startswith(b"HTTP/1")
    return network.get_extra_info("socket") if network and is_http_1 else None


def _shut_down(sock: Any) -> None:
    """The pool then sees the connection's end, as if the server had closed it, and drops it."""
    # It takes a duplicate, because uvloop's sockets refuse `shutdown`.
    with suppress(OSError), socket.fromfd(sock.fileno(), sock.family, sock.type) as duplicate:
        duplicate.shutdown(socket.SHUT_RDWR)


@cache
def _upload_class(library: Any) -> Any:
    class Upload(library.ByteStream):  # type: ignore[misc]
        """This is no generator: httpcore abandons one when an upload is cut, and trio warns."""

        def __aiter__(self) -> Self:
            self._chunks: Any = iter(list(self))
            return self

        async def __anext__(self) -> bytes:
            chunk: bytes | None = next(self._chunks, None)
            if chunk is None:
                raise StopAsyncIteration
            return chunk

    return Upload


def _translated(error: BaseException) -> Exception | None:
    """Return the error that the direct transport would raise, if *error* is the network's."""
    detail = str(error) or type(error).__name__
    for library in filter(None, (httpx, sys.modules.get("httpx2"))):
        if isinstance(error, library.ProxyError) and detail[:3].isdigit():
            return proxy_refusal(int(detail[:3]))
        if isinstance(error, library.ConnectError | library.ConnectTimeout):
            return ConnectError(detail)
        if isinstance(error, library.TimeoutException):
            return TimeoutError()
        if isinstance(error, library.HTTPError | library.StreamError | anyio.EndOfStream):
            return ConnectionError(detail)
    return None
