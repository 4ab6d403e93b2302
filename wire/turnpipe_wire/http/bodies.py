"""A reply's body, read against a deadline, and through gzip."""

import zlib
from collections.abc import Awaitable, Callable
from time import monotonic
from typing import Protocol

import anyio
from msgspec import Struct

from turnpipe_wire.decode.decoder import malformed

from .headers import request_id

PIECE = 64 * 1024


class Body(Protocol):
    @property
    def read(self) -> Callable[[float], Awaitable[bytes]]:
        """Gives the next bytes, or none at the end. Raises TimeoutError at the deadline."""

    async def aclose(self) -> None: ...


class HttpReply(Struct):
    status: int
    headers: dict[bytes, bytes]
    body: Body

    def __repr__(self) -> str:
        return f"HttpReply({self.status})"  # A server may echo the key in a header.

    @property
    def request_id(self) -> str | None:
        return request_id(self.headers)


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
                piece = inflater.decompress(compressed, PIECE)
            except zlib.error as error:
                raise malformed(f"its gzip encoding is broken ({error})") from None
            self._has_more = len(piece) == PIECE and not inflater.eof
            if piece:
                return piece
            if monotonic() > deadline:
                raise TimeoutError

    async def aclose(self) -> None:
        await self._body.aclose()
