"""uvicorn's HTTP protocol, but a reply's head goes out in one write with its first bytes.

That saves a system call and a packet, which are a tenth of a small call's CPU. It suits only an
app that sends some body straight after each head, as the gateway does.
"""

from asyncio import Transport
from collections.abc import Callable
from functools import partial
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol


class OneWriteProtocol(HttpToolsProtocol):
    def connection_made(self, transport: Transport) -> None:  # type: ignore[override]
        self._joiner = _HeadJoiner(transport)
        super().connection_made(cast(Transport, self._joiner))

    def on_response_complete(self) -> None:
        self._joiner.expect_head()
        super().on_response_complete()


class _HeadJoiner:
    """A transport whose `write` is the real one, except for the first two writes of a reply."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self.is_closing = transport.is_closing
        self.expect_head()

    def expect_head(self) -> None:
        self.write: Callable[[bytes], None] = self._hold

    def _hold(self, data: bytes) -> None:
        if data.startswith(b"HTTP/1.1 200 "):
            self.write = partial(self._join, data)
        else:
            self._transport.write(data)

    def _join(self, head: bytes, data: bytes) -> None:
        self.write = self._transport.write
        self.write(head + data)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)
