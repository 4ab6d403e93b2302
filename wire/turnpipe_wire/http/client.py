"""Posts to one endpoint, through the direct transport or one of the application's."""

from contextlib import suppress
from time import monotonic
from typing import TYPE_CHECKING

from turnpipe_wire.decode.decoder import malformed
from turnpipe_wire.errors import ProviderError
from turnpipe_wire.errors.classify import error_for_status
from turnpipe_wire.errors.limits import MAX_ERROR_BODY

from .bodies import Body, GzipBody, HttpReply
from .endpoint import Endpoint
from .headers import retry_after
from .pools import Pools

if TYPE_CHECKING:
    import httpx

_ERROR_BODY_WAIT = 5.0


class HttpClient:
    """A transport that the application passed in stays the application's to close."""

    def __init__(self, endpoint: Endpoint, transport: "httpx.AsyncBaseTransport | None") -> None:
        self.endpoint = endpoint
        self._pools = Pools(endpoint) if transport is None else None
        if transport is not None:
            from .via_httpx import HttpxTransport

            self._given = HttpxTransport(endpoint, transport)

    async def aclose(self) -> None:
        if self._pools:
            await self._pools.aclose()

    async def post(self, content: bytes, deadline: float) -> HttpReply:
        """A 2xx reply, whose body the caller must close."""
        transport = await self._pools.current() if self._pools else self._given
        reply = await transport.post(content, deadline)
        encoding = reply.headers.get(b"content-encoding", b"").strip().lower()
        if encoding in (b"gzip", b"x-gzip"):
            reply.body, encoding = GzipBody(reply.body), b""
        readable = encoding in (b"", b"identity")
        if 200 <= reply.status < 300 and readable:
            return reply
        try:
            if 200 <= reply.status < 300:
                error = malformed(f"its content encoding is {encoding.decode('latin-1')}, not gzip")
            else:
                text = await _error_body(reply.body, deadline) if readable else b""
                error = error_for_status(reply.status, text)
                error.retry_after = retry_after(reply.headers)
        finally:
            await reply.body.aclose()
        error.request_id = reply.request_id or error.request_id
        raise error


async def _error_body(body: Body, deadline: float) -> bytes:
    """As much as comes soon. The status is the news, so a failure here is not."""
    deadline = min(deadline, monotonic() + _ERROR_BODY_WAIT)
    text = bytearray()
    with suppress(ProviderError, OSError):
        while len(text) < MAX_ERROR_BODY and (chunk := await body.read(deadline)):
            text += chunk
    return bytes(text)
