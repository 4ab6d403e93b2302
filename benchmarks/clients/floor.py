"""A bare socket read: what the kernel, the event loop and its TLS layer cost a client."""

import asyncio
import json
import re
import ssl
from urllib.parse import urlsplit

from . import bodies

_STAMP = re.compile(rb'(?:"delta"|"content"|text_delta","text"):"(\d{16})"')


class Client:
    checks_output = False

    def __init__(self, api, base_url):
        url = urlsplit(base_url)
        self.port, self.idle = url.port, []
        self.head = (
            f"POST {url.path}/{api.replace('_', '/')} HTTP/1.1\r\ncontent-length: %d\r\n\r\n"
        )
        self.bodies = [json.dumps(getattr(bodies, api)(long)) for long in (0, 1)]
        self.buffer = memoryview(bytearray(1 << 16))
        self.tls = ssl.create_default_context() if url.scheme == "https" else None
        self.stamped = "stamped" in url.path

    async def stream(self, on_delta):
        await self.exchange('{"stream":true}', b"0\r\n\r\n", on_delta)

    async def call(self, long):
        await self.exchange(self.bodies[long], b"}", None)

    async def exchange(self, body, ending, on_delta):
        loop = asyncio.get_running_loop()
        if not self.idle:
            connection = await loop.create_connection(
                lambda: _Reader(self), "127.0.0.1", self.port, ssl=self.tls
            )
            self.idle.append(connection)
        transport, reader = self.idle.pop()
        reader.ending, reader.on_delta, reader.done = ending, on_delta, loop.create_future()
        transport.write((self.head % len(body) + body).encode())
        await reader.done
        self.idle.append((transport, reader))


class _Reader(asyncio.BufferedProtocol):
    def __init__(self, client):
        self.client = client

    def get_buffer(self, sizehint):
        return self.client.buffer

    def buffer_updated(self, nbytes):
        data = self.client.buffer[:nbytes]
        if self.client.stamped:
            for match in _STAMP.finditer(data):
                self.on_delta(match[1])
        elif self.on_delta:
            self.on_delta("a read")
        if data[-len(self.ending) :] == self.ending and not self.done.done():
            self.done.set_result(None)
