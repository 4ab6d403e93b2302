"""The rows of wide.py. Each module's `paths(origin)` yields its rows, and checks their results."""

import asyncio
import time
from collections.abc import Callable
from typing import NamedTuple

import turnpipe as tp
from clients.turnpipe import Client
from workload import MODELS, deltas

ANSWER = "".join(deltas("text", 20))


class Path(NamedTuple):
    name: str
    size: int
    unit: str
    cpu_ms: Callable[[int], float]  # For an input of the given size.
    paced: Callable[[], float] | None = None  # CPU microseconds for each delta of paced streams.


async def least_ms(work):
    """The least CPU of three runs of an async function. After a slow run, one more is enough."""
    times = []
    while len(times) < (2 if times and times[0] > 0.5 else 3):
        start = time.process_time()
        await work()
        times.append(time.process_time() - start)
    return min(times) * 1e3


def connector(origin, api="responses", **options):
    return lambda scenario: Client(api, f"{origin}/{scenario}/v1", **options)


def with_llm(origin, work, api="responses", **options):
    """CPU ms for `await work(llm)`, which gives a response, where each call gets `ANSWER`."""

    async def checked(llm):
        assert (await work(llm)).text == ANSWER

    async def main():
        url = f"{origin}/text-20-burst/v1"
        defaults = {"model": MODELS[api], "api_key_env": "KEY"}
        async with tp.LLM(api=api, base_url=url, **defaults | options) as llm:
            return await least_ms(lambda: checked(llm))

    return asyncio.run(main())
