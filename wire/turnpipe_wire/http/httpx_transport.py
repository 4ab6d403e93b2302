"""Any httpx transport, with the interface of the fast one. It takes a cancel scope per read."""

from time import monotonic
from typing import Self

import anyio
import httpx

from .bodies import HttpReply, ScopedBody
from .endpoint import Endpoint
from .transport import CONNECT_TIMEOUT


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

    async def post(self, content: bytes, deadline: float) -> HttpReply:
        endpoint = self._endpoint
        extensions = {"timeout": {"connect": CONNECT_TIMEOUT}, "endpoint": endpoint}
        request = httpx.Request(
            "POST", endpoint.url, headers=endpoint.headers, content=content, extensions=extensions
        )
        request.stream = _Upload(content)
        with anyio.fail_after(deadline - monotonic()):
            response = await self._transport.handle_async_request(request)
        headers = {name.lower(): value for name, value in response.headers.raw}
        return HttpReply(response.status_code, headers, ScopedBody(response))

    async def aclose(self) -> None:
        await self._transport.aclose()
