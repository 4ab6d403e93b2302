"""The benchmark's server, a process of its own. It prints its port, and runs until stdin closes.

The URL picks the reply: /KIND-COUNT-MODE/v1/..., where MODE is `burst`, `paced` or `hold`.
"""

import asyncio
import gc
import json
import re
import resource
import ssl
import sys
import time
from functools import cache

import turnpipe as tp
from turnpipe_wire.apis.script import Reply, renderer_for
from workload import ARGUMENT_KINDS, MODELS, PACE, STAMP, deltas

# A provider sends about this many headers, and every client has to read them.
HEADERS = (
    "date: Fri, 01 Jan 2027 00:00:00 GMT\r\nconnection: keep-alive\r\nserver: benchmark\r\n"
    "x-request-id: req_0123456789abcdef0123456789abcdef\r\nx-processing-ms: 312\r\n"
    "strict-transport-security: max-age=31536000; includeSubDomains; preload\r\n"
    "x-content-type-options: nosniff\r\naccess-control-expose-headers: X-Request-ID\r\n"
) + "".join(
    f"x-ratelimit-{what}-{unit}: 10000\r\n"
    for what in ("limit", "remaining", "reset")
    for unit in ("requests", "tokens")
)
TICKS = round(PACE * 1000)


@cache
def rendered(api, kind, count, streaming):
    """The reply as writes: each but the last ends with one delta."""
    pieces = deltas(kind, count)
    usage = tp.Usage(20, len(pieces))
    if kind in ARGUMENT_KINDS:
        call = tp.ToolCall("call_1", "tool_0", json.loads("".join(pieces)))
        reply = Reply(calls=[call], fragment_size=5, usage=usage)
    else:
        reply = Reply(**{"reasoning" if kind == "reasoning" else "text": pieces}, usage=usage)
    renderer, head = renderer_for(api), f"HTTP/1.1 200 OK\r\n{HEADERS}"
    if not streaming:
        body = json.dumps(renderer.body(reply, MODELS[api])).encode()
        head += f"content-type: application/json\r\ncontent-length: {len(body)}\r\n\r\n"
        return [head.encode() + body]
    writes = [
        f"{head}content-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n".encode()
    ]
    for frame in renderer.stream(reply, MODELS[api]):
        writes[-1] += b"%x\r\n%b\r\n" % (len(frame.data), frame.data)
        if frame.is_delta:
            writes.append(b"")
    writes[-1] += b"0\r\n\r\n"
    return writes


def stamped(data):
    return data.replace(STAMP.encode(), b"%016d" % (time.monotonic_ns() // 1000))


class Pacer:
    """Spreads the paced streams over the milliseconds of one interval."""

    def __init__(self):
        self.ticks = [[] for _ in range(TICKS)]
        self.now = 0

    def add(self, transport, writes):
        # The least busy of the ticks that are about one interval away.
        near = (self.ticks[(self.now - back) % TICKS] for back in range(TICKS))
        min(near, key=len).append((transport, iter(writes)))

    async def run(self):
        due = time.monotonic()
        while True:
            due = max(due + PACE / TICKS, time.monotonic() - PACE)
            await asyncio.sleep(due - time.monotonic())
            self.now = (self.now + 1) % TICKS
            going = []
            for stream in self.ticks[self.now]:
                if (data := next(stream[1], None)) and not stream[0].is_closing():
                    stream[0].write(stamped(data))
                    going.append(stream)
            self.ticks[self.now] = going


class Peer(asyncio.Protocol):
    def __init__(self, pacer):
        self.pacer, self.data, self.needed = pacer, bytearray(), None

    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        self.data += data
        if self.needed is None and (end := self.data.find(b"\r\n\r\n")) >= 0:
            self.needed = end + 4 + int(re.search(rb"(?i)content-length: *(\d+)", self.data)[1])
        if self.needed is not None and len(self.data) >= self.needed:
            request, self.data, self.needed = self.data, bytearray(), None
            self.answer(request)

    def answer(self, request):
        kind, count, mode, path = re.match(
            rb"POST /(\w+)-(\d+)-(\w+)/v1/([\w/]+)", request
        ).groups()
        streaming = b'"stream":true' in request or b'"stream": true' in request
        writes = rendered(path.decode().replace("/", "_"), kind.decode(), int(count), streaming)
        if mode == b"burst":
            self.transport.write(b"".join(writes))
        else:
            self.transport.write(stamped(writes[0]))
            if mode == b"paced":
                self.pacer.add(self.transport, writes[1:])


async def main():
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    gc.disable()
    tls = None
    if len(sys.argv) > 1:
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(sys.argv[1])
    loop, pacer = asyncio.get_running_loop(), Pacer()
    server = await loop.create_server(lambda: Peer(pacer), "127.0.0.1", 0, ssl=tls, backlog=4096)
    print(server.sockets[0].getsockname()[1], flush=True)
    pacing = asyncio.create_task(pacer.run())
    await asyncio.to_thread(sys.stdin.read)
    pacing.cancel()


if __name__ == "__main__":
    asyncio.run(main())
