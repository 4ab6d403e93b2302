"""A body that is compressed with gzip."""

import zlib
from time import monotonic

import anyio

from turnpipe_wire.errors.classify import malformed

from .messages import PIECE, Body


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

    def abort(self) -> None:
        self._body.abort()

    async def aclose(self, reuse: bool = True) -> None:
        await self._body.aclose(reuse)
