"""Any httpx transport, with the interface of the direct one. It takes a cancel scope per read."""

from collections.abc import AsyncIterator
from contextlib import suppress
from time import monotonic
from typing import Any, Self, cast

import anyio
import httpx

from .bodies import PIECE, HttpReply
from .direct.transport import CONNECT_TIMEOUT
from .endpoint import Endpoint
from .faults import ConnectError
from .headers import needed, will_close

_FAILURES = (httpx.HTTPError, httpx.StreamError, anyio.EndOfStream)


class _Upload(httpx.ByteStream):
    """Not a generator: httpcore abandons one when an upload is cut short, and trio warns."""

    def __aiter__(self) -> Self:
        self._chunks = iter(list(self))
        return self

    async def __anext__(self) -> bytes:
        if (chunk := next(self._chunks, None)) is None:
            raise StopAsyncIteration
        return chunk


class HttpxTransport:
    """With no `AsyncClient` there are no redirects, cookies or `.netrc` to turn off."""

    def __init__(self, endpoint: Endpoint, transport: httpx.AsyncBaseTransport) -> None:
        self._endpoint = endpoint
        self._transport = transport
        self._url = httpx.URL(endpoint.origin + endpoint.target)

    async def post(self, content: bytes, deadline: float) -> HttpReply:
        endpoint = self._endpoint
        extensions = {"timeout": {"connect": CONNECT_TIMEOUT}, "endpoint": endpoint}
        request = httpx.Request(
            "POST", self._url, headers=endpoint.headers, content=content, extensions=extensions
        )
        request.stream = _Upload(content)
        try:
            with anyio.fail_after(deadline - monotonic()):
                response = await self._transport.handle_async_request(request)
        except _FAILURES as error:
            raise _as_os_error(error) from error
        headers = needed(dict(response.headers.raw))
        return HttpReply(response.status_code, headers, ScopedBody(response, will_close(headers)))

    async def aclose(self) -> None:
        await self._transport.aclose()


class ScopedBody:
    """The body from a transport that knows no deadlines."""

    def __init__(self, response: httpx.Response, doomed: bool = False) -> None:
        self._doomed = doomed
        self._stream = cast(httpx.AsyncByteStream, response.stream)
        self._chunks: AsyncIterator[bytes] | None = aiter(self._stream)
        self._rest = memoryview(b"")

    async def read(self, deadline: float) -> bytes:
        while not self._rest and self._chunks:
            chunk = None
            try:
                with anyio.move_on_after(deadline - monotonic()) as scope:
                    chunk = await anext(self._chunks, None)
            except _FAILURES as error:
                raise _as_os_error(error) from error
            if chunk is None:
                self._chunks = None
                if scope.cancelled_caught:
                    raise TimeoutError
            self._rest = memoryview(chunk or b"")
        piece, self._rest = self._rest[:PIECE], self._rest[PIECE:]
        return bytes(piece)

    async def aclose(self) -> None:
        with anyio.CancelScope(shield=True), suppress(OSError, *_FAILURES):
            try:
                if hasattr(self._stream, "_httpcore_stream"):
                    await _tidy_httpcore(self._stream, self._chunks, self._doomed)
                elif close := getattr(self._chunks, "aclose", None):
                    await close()
            finally:
                await self._stream.aclose()


async def _tidy_httpcore(stream: Any, chunks: AsyncIterator[bytes] | None, doomed: bool) -> None:
    if chunks:  # Its inner generators close only when an exception passes through them.
        with anyio.CancelScope() as scope:
            scope.cancel()
            async for _ in chunks:
                pass
    # It would read bytes after the reply as the next call's, and has no public way to tell.
    with suppress(AttributeError):
        parser = stream._httpcore_stream._stream._connection._h11_state
        if doomed or parser.trailing_data[0]:
            parser.send_failed()  # So that the connection is closed, and not pooled.


def _as_os_error(error: Exception) -> OSError:
    detail = str(error) or type(error).__name__
    if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout):
        return ConnectError(detail)
    return TimeoutError() if isinstance(error, httpx.TimeoutException) else ConnectionError(detail)
