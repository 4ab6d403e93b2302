"""The measurements of one client, in its own process. Each checks the client's output."""

import asyncio
import gc
import time
from pathlib import Path

import anyio

from workload import PACE, deltas


def check(client, got, kind, count):
    if getattr(client, "checks_output", True) and got != "".join(deltas(kind, count)):
        raise AssertionError(f"wrong output: {got!r:.200}")


async def streams(connect, kind, count, mode, concurrent, repeat=1):
    """CPU microseconds for each delta. Paced streams are timed once all of them have begun."""
    client = connect(f"{kind}-{count}-{mode}")
    outputs = []

    async def one(delay):
        await anyio.sleep(delay)
        for _ in range(repeat):
            outputs.append(pieces := [])
            await client.stream(pieces.append)

    start, untimed = time.process_time(), 0
    async with anyio.create_task_group() as group:
        for n in range(concurrent):
            group.start_soon(one, n * PACE / concurrent)
        if mode == "paced":  # Or a client that keeps idle connections briefly pays for handshakes.
            while len(outputs) < concurrent or not all(outputs):
                await anyio.sleep(PACE)
            untimed = sum(bool(piece) for pieces in outputs for piece in pieces)
            start = time.process_time()
    spent = time.process_time() - start
    for pieces in outputs:
        check(client, "".join(pieces), kind, count)
    return spent * 1e6 / (len(outputs) * len(deltas(kind, count)) - untimed)


async def calls(connect, large, seconds=0.25):
    """CPU microseconds for each call."""
    client = connect("text-20-burst")
    texts, start = [], time.process_time()
    while (spent := time.process_time() - start) < seconds:
        for _ in range(5):
            texts.append(await client.call(large))
    for text in set(texts):
        check(client, text, "text", 20)
    return spent * 1e6 / len(texts)


async def latency(connect, concurrent, count, repeat, ramp):
    """Percentiles in ms: from the call to its first delta, and from a delta's sending to its use.

    Streams start evenly over *ramp* seconds. `rate` is the share of 50 events/s that they got.
    """
    client = connect(f"stamped-{count}-paced")
    first, lags, spans = [], [], []
    clock = time.monotonic

    async def one(delay):
        await asyncio.sleep(delay)
        for _ in range(repeat):
            seen = []
            start = clock()
            await client.stream(lambda text, seen=seen: seen.append((clock(), text)))
            done.append((start, seen))

    done = []
    await asyncio.gather(*(one(n * ramp / concurrent) for n in range(concurrent)))
    for start, seen in done:
        seen = [(now, int(text) / 1e6) for now, text in seen if text]
        if len(seen) != count and getattr(client, "checks_output", True):
            raise AssertionError(f"{len(seen)} deltas of {count}")
        first.append(seen[0][0] - start)
        lags += [now - sent for now, sent in seen[1:]]
        spans.append(seen[-1][1] - seen[0][1])
    first.sort()
    lags.sort()
    named = {"first": first, "between": lags}
    return {
        f"{name} p{p}": values[len(values) * p // 100] * 1e3
        for name, values in named.items()
        for p in (50, 99)
    } | {"rate": (count - 1) * PACE * len(spans) / sum(spans)}


async def memory(connect, concurrent):
    """Resident KiB for each open stream that has had its first delta."""
    client = connect("text-20-hold")
    started, tasks = set(), []

    async def open_until(total):
        while len(tasks) < total:
            for n in range(len(tasks), len(tasks) + 50):
                tasks.append(asyncio.create_task(client.stream(lambda _, n=n: started.add(n))))
            async with asyncio.timeout(30):
                while len(started) < len(tasks):
                    await asyncio.sleep(0.01)
        gc.collect()
        return resident_kib()

    before = await open_until(50)
    return (await open_until(concurrent + 50) - before) / concurrent


def resident_kib():
    return int(Path("/proc/self/status").read_text().split("VmRSS:")[1].split()[0])
