"""One client's end of an ASGI exchange: its request's body, and the reply on its way out."""

from collections.abc import Awaitable, Callable, Mapping, MutableMapping
from time import monotonic
from typing import Any, TypeAlias

import anyio

from .admission import check_size

Scope: TypeAlias = MutableMapping[str, Any]
Receive: TypeAlias = Callable[[], Awaitable[MutableMapping[str, Any]]]
Send: TypeAlias = Callable[[MutableMapping[str, Any]], Awaitable[None]]

_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-store"),
    (b"x-accel-buffering", b"no"),  # Else nginx would hold the events back.
]


class ClientLeftError(Exception):
    pass


class Client:
    """`status` is 0 until the reply's head has gone out."""

    def __init__(self, receive: Receive, send: Send) -> None:
        self._receive, self._send = receive, send
        self.status = 0
        self.last_write = monotonic()

    async def read_body(self) -> bytes:
        pieces, size = [], 0
        while True:
            message = await self._receive()
            if message["type"] != "http.request":
                raise ClientLeftError
            pieces.append(message.get("body", b""))
            check_size(size := size + len(pieces[-1]))
            if not message.get("more_body"):
                return b"".join(pieces)

    async def wait_until_gone(self) -> None:
        if (await self._receive())["type"] != "http.disconnect":
            await anyio.sleep_forever()

    async def send_json(self, status: int, body: bytes, headers: Mapping[str, str]) -> None:
        fields = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
        fields += [(name.encode(), value.encode()) for name, value in headers.items()]
        await self._write(status, fields, body, more=False)

    def send_events(self, frames: list[bytes], more: bool) -> Awaitable[None]:
        """Send the frames as one write, and empty the list."""
        data = b"".join(frames)
        frames.clear()
        self.last_write = monotonic()
        return self._write(200, _STREAM_HEADERS, data, more)

    async def _write(
        self, status: int, headers: list[tuple[bytes, bytes]], body: bytes, more: bool
    ) -> None:
        try:
            if not self.status:
                self.status = status
                start = {"type": "http.response.start", "status": status, "headers": [*headers]}
                await self._send(start)
            await self._send({"type": "http.response.body", "body": body, "more_body": more})
        except OSError:  # This is how some ASGI servers say that the client has gone.
            raise ClientLeftError from None
