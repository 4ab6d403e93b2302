"""One client's end of an ASGI exchange: its request's body, and the reply on its way out."""

from collections.abc import Awaitable, Callable, Mapping, MutableMapping
from typing import Any, TypeAlias

import anyio

from .admission import check_size
from .tasks import ClientLeftError, new_event

Scope: TypeAlias = MutableMapping[str, Any]
Receive: TypeAlias = Callable[[], Awaitable[MutableMapping[str, Any]]]
Send: TypeAlias = Callable[[MutableMapping[str, Any]], Awaitable[None]]

_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-store"),
    (b"x-accel-buffering", b"no"),  # Else nginx would hold the events back.
]


class Client:
    """`status` is 0 until the reply's head has gone out."""

    def __init__(self, receive: Receive, send: Send) -> None:
        self._receive, self._send = receive, send
        self.status = 0
        self.is_writing = False
        self.has_written = True  # The watcher clears this, to notice a silence.
        self._idle: Any = None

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
        try:
            await self._start(status, fields)
            await self._send({"type": "http.response.body", "body": body})
        except OSError:  # This is how some ASGI servers say that the client has gone.
            raise ClientLeftError from None

    async def send_events(self, frames: list[bytes], more: bool = True) -> None:
        """Send the frames as one write, and empty the list."""
        message = {"type": "http.response.body", "body": b"".join(frames), "more_body": more}
        frames.clear()
        self.is_writing = self.has_written = True
        try:
            if not self.status:
                await self._start(200, [*_STREAM_HEADERS])
            await self._send(message)
        except OSError:
            raise ClientLeftError from None
        finally:
            self.is_writing = False
            if self._idle:
                self._idle.set()

    async def wait_until_idle(self) -> None:
        while self.is_writing:
            self._idle = new_event()
            await self._idle.wait()
        self._idle = None

    def _start(self, status: int, headers: list[tuple[bytes, bytes]]) -> Awaitable[None]:
        self.status = status
        return self._send({"type": "http.response.start", "status": status, "headers": headers})
