"""A loopback server that speaks all three APIs from a script."""

import asyncio
import socket
import ssl
from collections.abc import Callable, Iterable
from contextlib import ExitStack, aclosing, suppress
from typing import Any, Self

import httptools
import httpx
import msgspec
from anyio.from_thread import start_blocking_portal
from msgspec import Struct

from turnpipe_wire.apis import APIS, codec_for

from .playback import Entry, RawReply, Script, as_http, chunks_of

_ENDS = (OSError, EOFError, httptools.HttpParserError, httpx.ReadError, asyncio.CancelledError)


class ReceivedRequest(Struct, frozen=True):
    """A request that a `ScriptedServer` got. `body` is its JSON, and `raw` is the same as bytes."""

    api: str
    path: str
    headers: dict[str, str]
    body: dict[str, Any]
    raw: bytes


class ScriptedServer:
    """Runs in a thread of its own, so any client can use it: asyncio, trio or another process.

    *script* is as for `FakeLLM`, but a function gets a `ReceivedRequest`, and an error is sent as
    an HTTP error. Use it with `with` or `async with`, and point an LLM at `base_url`.
    """

    def __init__(
        self,
        script: Entry | Iterable[Entry] | Callable[[ReceivedRequest], Entry] = (),
        *,
        host: str = "127.0.0.1",
        tls: ssl.SSLContext | None = None,
    ) -> None:
        self.requests: list[ReceivedRequest] = []
        self.connections = 0  # Accepted so far.
        self.base_url = ""
        self._script = Script(script)
        self._host, self._tls = host, tls
        self._apis = {f"/v1/{codec_for(api).path}": api for api in APIS}
        self._open: set[asyncio.Task[Any]] = set()
        self._stack = ExitStack()

    @property
    def open_connections(self) -> int:
        """The number of connections that are open now."""
        return len(self._open)

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            portal = stack.enter_context(start_blocking_portal())
            stack.callback(portal.call, self._stop, portal.call(self._start))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._stack.close()

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, *exc_info: object) -> None:
        self.__exit__()

    async def _start(self) -> asyncio.Server:
        server = await asyncio.get_running_loop().create_server(
            lambda: _Peer(asyncio.StreamReader(), self._serve),
            self._host,
            0,
            ssl=self._tls,
            backlog=socket.SOMAXCONN,
        )
        host = f"[{self._host}]" if ":" in self._host else self._host
        port = server.sockets[0].getsockname()[1]
        self.base_url = f"{'https' if self._tls else 'http'}://{host}:{port}/v1"
        return server

    async def _stop(self, server: asyncio.Server) -> None:
        await asyncio.sleep(0.002)  # Lets a connection that was just accepted start, to be closed.
        server.close()
        for task in self._open:
            task.cancel()
        await asyncio.gather(*self._open, return_exceptions=True)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task, peer = asyncio.current_task(), writer.transport.get_protocol()
        assert task and isinstance(peer, _Peer)
        peer.task = task
        self._open.add(task)
        self.connections += 1
        try:
            with suppress(*_ENDS):
                while True:
                    await _write(await self._reply_to(reader), writer)
        finally:
            writer.transport.abort()
            self._open.discard(task)

    async def _reply_to(self, reader: asyncio.StreamReader) -> RawReply:
        message = _Message()
        parser = httptools.HttpRequestParser(message)
        while not message.is_complete:
            if not (data := await reader.read(1 << 20)):
                raise EOFError
            parser.feed_data(data)
        path, headers, raw = message.path, message.headers, b"".join(message.body)
        if (api := self._apis.get(path.partition("?")[0])) is None:
            return RawReply(b"404 page not found", 404)
        try:
            request = ReceivedRequest(api, path, headers, msgspec.json.decode(raw), raw)
            self.requests.append(request)
            return as_http(self._script.next(request), api, request.body)
        except Exception as error:  # A fault in the script must reach the test that wrote it.
            return as_http(ValueError(f"the script raised {error!r}"), api, {})


class _Message:
    """Collects one request from httptools."""

    def __init__(self) -> None:
        self.path = ""
        self.headers: dict[str, str] = {}
        self.body: list[bytes] = []
        self.is_complete = False

    def on_url(self, piece: bytes) -> None:
        self.path += piece.decode("latin-1")

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.decode("latin-1").lower()] = value.decode("latin-1")

    def on_body(self, piece: bytes) -> None:
        self.body.append(piece)

    def on_message_complete(self) -> None:
        self.is_complete = True


class _Peer(asyncio.StreamReaderProtocol):
    """Ends a reply that is stalling as soon as its client leaves."""

    task: asyncio.Task[Any] | None = None

    def eof_received(self) -> bool:
        super().eof_received()
        return False

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(None)
        if self.task:
            self.task.cancel()


async def _write(reply: RawReply, writer: asyncio.StreamWriter) -> None:
    framing = ("content-length", "transfer-encoding", "connection")
    fields = [f"{k}: {v}\r\n" for k, v in reply.headers.items() if k.lower() not in framing]
    head = (
        f"HTTP/1.1 {reply.status} Scripted\r\n{''.join(fields)}transfer-encoding: chunked\r\n\r\n"
    )
    writer.write(head.encode())
    async with aclosing(chunks_of(reply)) as chunks:
        async for chunk in chunks:
            if chunk:
                writer.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
                await writer.drain()
    writer.write(b"0\r\n\r\n")
