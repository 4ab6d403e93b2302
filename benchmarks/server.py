"""The benchmark's server, a process of its own. It prints its port, and runs until stdin closes.

A request picks its reply by naming a scenario, KIND-COUNT-MODE, in its URL or else in its prompt.
KIND and COUNT are as for `workload.deltas`. MODE is one of these:

    burst    The reply is written at once.
    long     The same, after a check that the request holds all of the long call.
    paced    The deltas come 20 ms apart.
    wait     The first delta comes at once. The others are paced, and wait for a release.
    release  A burst, which also lets all the waiting streams go on.
    agent    The reply is a tool call, until the request holds COUNT results.
"""

import asyncio
import gc
import re
import resource
import ssl
import sys
import time

from replies import refusal, writes_of
from workload import PACE, RESULT_MARK, STAMP, is_whole_long_request

TICKS = round(PACE * 1000)
ROUTE = re.compile(rb"POST \S*/(responses|chat/completions|messages)[ ?]")
SCENARIO = re.compile(rb"\b([a-z]+)-(\d+)-(burst|long|paced|wait|release|agent)\b")


def stamped(data):
    return data.replace(STAMP.encode(), b"%016d" % (time.monotonic_ns() // 1000))


class Pacer:
    """Spreads the paced streams over the milliseconds of one interval."""

    def __init__(self):
        self.ticks = [[] for _ in range(TICKS)]
        self.now = 0
        self.waiting = []

    def release(self):
        """The delay lets the client finish the request that asked for this."""
        while self.waiting:
            asyncio.get_running_loop().call_later(2 * PACE, self.add, *self.waiting.pop())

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
            length = re.search(rb"(?i)content-length: *(\d+)", self.data[:end])
            self.body_size = int(length[1]) if length else 0
            self.needed = end + 4 + self.body_size
        if self.needed is not None and len(self.data) >= self.needed:
            request, self.data, self.needed = self.data, bytearray(), None
            self.answer(request)

    def answer(self, request):
        if not (route := ROUTE.match(request)):
            self.transport.write(refusal(404, "no such route"))
            return
        api = route[1].decode().replace("/", "_")
        kind, count, mode = (part.decode() for part in SCENARIO.search(request).groups())
        if mode == "long" and not is_whole_long_request(request):
            self.transport.write(refusal(400, "a part of the long call is missing"))
            return
        if mode == "agent":
            is_over = request.count(RESULT_MARK.encode()) == int(count)
            kind, count = ("text", 20) if is_over else ("arguments", 5)
        streaming = b'"stream":true' in request or b'"stream": true' in request
        # A token is about four bytes. With too low a count, a prompt would look as if it were cut.
        writes = writes_of(api, kind, int(count), streaming, self.body_size // 4)
        self.transport.write(stamped(writes[0]) if mode in ("paced", "wait") else b"".join(writes))
        if mode == "paced":
            self.pacer.add(self.transport, writes[1:])
        elif mode == "wait":
            self.pacer.waiting.append((self.transport, writes[1:]))
        elif mode == "release":
            self.pacer.release()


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
