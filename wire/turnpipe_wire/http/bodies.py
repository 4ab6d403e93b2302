"""A reply's body, read against a deadline, from any transport and through gzip."""

import zlib
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from time import monotonic
from typing import Any, Protocol, cast

import anyio
import httpx
from msgspec import Struct

from ..decoder import malformed
from ..failures import request_id

_PIECE = 64 * 1024


class Body(Protocol):
    @property
    def read(self) -> Callable[[float], Awaitable[bytes]]:
        """Gives the next bytes, or none at the end. Raises TimeoutError at the deadline."""

    async def aclose(self) -> None: ...


class HttpReply(Struct):
    """Header names are in lower case."""

    status: int
    headers: dict[bytes, bytes]
    body: Body

    def __repr__(self) -> str:
        return f"HttpReply({self.status})"  # A server may echo the key in a header.

    @property
    def request_id(self) -> str | None:
        return request_id(self.headers)


class ScopedBody:
    """The body from a transport that knows no deadlines."""

    def __init__(self, response: httpx.Response) -> None:
        self._stream = cast(httpx.AsyncByteStream, response.stream)
        self._chunks: AsyncIterator[bytes] | None = aiter(self._stream)
        self._rest = memoryview(b"")

    async def read(self, deadline: float) -> bytes:
        while not self._rest and self._chunks:
            with anyio.fail_after(deadline - monotonic()):
                chunk = await anext(self._chunks, None)
            if chunk is None:
                self._chunks = None
            self._rest = memoryview(chunk or b"")
        piece, self._rest = self._rest[:_PIECE], self._rest[_PIECE:]
        return bytes(piece)

    async def aclose(self) -> None:
        with anyio.CancelScope(shield=True), suppress(httpx.HTTPError, OSError):
            try:
                if hasattr(self._stream, "_httpcore_stream"):
                    await _tidy_httpcore(self._stream, self._chunks)
                elif close := getattr(self._chunks, "aclose", None):
                    await close()
            finally:
                await self._stream.aclose()


async def _tidy_httpcore(stream: Any, chunks: AsyncIterator[bytes] | None) -> None:
    if chunks:  # Its inner generators close only when an exception passes through them.
        with anyio.CancelScope() as scope:
            scope.cancel()
            async for _ in chunks:
                pass
    # It would read bytes after the reply as the next call's, and has no public way to tell.
    with suppress(AttributeError):
        parser = stream._httpcore_stream._stream._connection._h11_state
        if parser.trailing_data[0]:
            parser.send_failed()


class GzipBody:
    """Inflates a piece at a time, so that the size limits stop a compression bomb."""

    def __init__(self, body: Body) -> None:
        self._body = body
        self._inflater = zlib.decompressobj(wbits=31)
        self._has_more = False

    async def read(self, deadline: float) -> bytes:
        while True:
            inflater = self._inflater
            compressed = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
            if compressed or self._has_more:
                await anyio.lowlevel.checkpoint()
            elif not (compressed := await self._body.read(deadline)):
                return b""
            if inflater.eof:  # A gzip body may have several members.
                inflater = self._inflater = zlib.decompressobj(wbits=31)
            try:
                piece = inflater.decompress(compressed, _PIECE)
            except zlib.error as error:
                raise malformed(f"its gzip encoding is broken ({error})") from None
            self._has_more = len(piece) == _PIECE and not inflater.eof
            if piece:
                return piece
            if monotonic() > deadline:
                raise TimeoutError

    async def aclose(self) -> None:
        await self._body.aclose()
