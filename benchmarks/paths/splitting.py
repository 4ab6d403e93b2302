"""Splitting server-sent events, with no network and no parsing, beside httpx-sse."""

import asyncio

import httpx
import httpx_sse

from turnpipe_wire.decode.sse import SSESplitter

from . import Path, least_ms

EVENT = (
    b"event: content_block_delta\n"
    b'data: {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"a"}}\n\n'
)
EVENTS_IN_A_READ = 100


async def reads(count):
    for _ in range(count // EVENTS_IN_A_READ):
        yield EVENT * EVENTS_IN_A_READ


async def with_turnpipe(count):
    splitter = SSESplitter()
    assert sum([len(splitter.feed(chunk)) async for chunk in reads(count)]) == count


async def with_httpx_sse(count):
    reply = httpx.Response(200, headers={"content-type": "text/event-stream"}, content=reads(count))
    assert sum([1 async for _ in httpx_sse.EventSource(reply).aiter_sse()]) == count


def paths():
    for name, split in ("turnpipe", with_turnpipe), ("httpx-sse", with_httpx_sse):

        def cpu_ms(count, split=split):
            return asyncio.run(least_ms(lambda: split(count)))

        yield Path(f"Splitting SSE with {name}", 10_000, "events", cpu_ms)
