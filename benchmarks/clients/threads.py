"""Streams for clients that block. Each open stream needs a thread; a call needs none."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

_THREADS = ThreadPoolExecutor(100)


class BlockingClient:
    async def stream(self, on_delta):
        await asyncio.get_running_loop().run_in_executor(_THREADS, self.read_stream, on_delta)
