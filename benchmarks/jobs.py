"""The measurements of one client, in its own process. Each checks the client's output.

`connect(scenario)` gives a client for one of the server's scenarios. The CPU that counts is this
process's, in all its threads, or that of the process *pid* when a gateway is measured.
"""

import asyncio
import gc
import time
from pathlib import Path

import anyio

from workload import PACE, deltas

TURN_SECONDS = 0.05  # A turn of calls or of bursts lasts until it has used this much CPU.


def cpu_seconds(pid=0):
    # This is how Linux numbers a process's CPU clock. Python has no clock_getcpuclockid.
    return time.clock_gettime(~pid << 3 | 2)


def check(client, got, kind, count):
    if getattr(client, "checks_output", True) and got != "".join(deltas(kind, count)):
        raise AssertionError(f"wrong output: {got!r:.200}")


async def paced(connect, count=30, concurrent=50, pid=0):
    """CPU microseconds for each delta, from when all the streams have begun until all have ended.

    If their start counted, a client that keeps idle connections briefly would pay for handshakes.
    """
    client = connect(f"text-{count}-wait")
    outputs = [[] for _ in range(concurrent)]
    async with anyio.create_task_group() as group:
        for pieces in outputs:
            group.start_soon(client.stream, pieces.append)
        while not all(map(any, outputs)):
            await anyio.sleep(PACE)
        await connect("text-1-release").stream(lambda _: None)
        untimed = sum(bool(piece) for pieces in outputs for piece in pieces)
        start = cpu_seconds(pid)
    spent = cpu_seconds(pid) - start
    assert untimed < concurrent * count / 2, "the machine is too busy to time paced streams"
    for pieces in outputs:
        check(client, "".join(pieces), "text", count)
    return spent * 1e6 / (concurrent * count - untimed)


async def bursts(connect, kind="text", count=2000, pid=0):
    """CPU microseconds for each delta of replies that arrive all at once."""
    client = connect(f"{kind}-{count}-burst")
    outputs, start = [], cpu_seconds(pid)
    while (spent := cpu_seconds(pid) - start) < TURN_SECONDS:
        outputs.append(pieces := [])
        await client.stream(pieces.append)
    for pieces in outputs:
        check(client, "".join(pieces), kind, count)
    return spent * 1e6 / (len(outputs) * len(deltas(kind, count)))


async def calls(connect, long, pid=0):
    """CPU microseconds for each call."""
    client = connect("text-20-long" if long else "text-20-burst")
    # The other clients' turns have emptied the CPU's caches, and the connection may have closed.
    texts, start = [await client.call(long)], cpu_seconds(pid)
    while (spent := cpu_seconds(pid) - start) < TURN_SECONDS:
        for _ in range(3):
            texts.append(await client.call(long))
    for text in set(texts):
        check(client, text, "text", 20)
    return spent * 1e6 / (len(texts) - 1)


async def conversation(connect, images, turns=200):
    """CPU milliseconds for a whole tool conversation. Its answer comes only after every result."""
    client = connect(f"text-{turns}-agent")
    request, start = client.opening(images), cpu_seconds()
    text = await client.converse(request, turns)
    spent = cpu_seconds() - start
    check(client, text, "text", 20)
    return spent * 1e3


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
    client = connect("text-20-wait")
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
