"""100,000 streams, 500 at a time, about one in ten cut, stalled or cancelled.

uv run python benchmarks/soak.py
"""

import asyncio
import gc
import os
import random
import sys
import time
from collections import Counter

import turnpipe as tp
from jobs import resident_kib
from processes import spawn
from unreliable import answer_to
from workload import APIS

TOTAL = int(sys.argv[1]) if len(sys.argv) > 1 else 100_000
MAX_GROWTH = 1.1


async def one(llm, number, outcomes):
    text, expected = "", answer_to(number)
    try:
        async with asyncio.timeout(None) as cancel, llm.stream(str(number)) as events:
            async for event in events:
                if isinstance(event, tp.TextDelta):
                    text += event.text
                    if number % 30 == 0 and cancel.when() is None:
                        cancel.reschedule(time.monotonic() + random.random() / 200)
        outcome = "right" if text == events.partial.text == expected else "WRONG"
    except TimeoutError:
        outcome = "cancelled"
    except tp.ProviderError as error:
        outcome = "stalled" if error.code == "timeout" else "cut"
    outcomes[outcome if expected.startswith(text) else "WRONG"] += 1


async def main(server):
    url = server.stdout.readline().strip()
    llms = [tp.LLM(api=api, base_url=url, api_key_env=False, idle_timeout=3) for api in APIS]
    numbers, outcomes, memory = iter(range(TOTAL)), Counter(), []
    descriptors = len(os.listdir("/proc/self/fd"))

    async def work():
        for number in numbers:
            await one(llms[number % 7 % 3], number, outcomes)
            if outcomes.total() % (TOTAL // 10) == 0:
                gc.collect()
                memory.append(resident_kib() / 1024)
                print(f"{outcomes.total():7} streams, {memory[-1]:.1f} MiB", flush=True)

    await asyncio.gather(*(work() for _ in range(500)))
    for llm in llms:
        await llm.aclose()
    await asyncio.sleep(1)
    print(file=server.stdin, flush=True)
    still_open = len(os.listdir("/proc/self/fd")) - descriptors, int(server.stdout.readline())
    print(f"{dict(outcomes)}; open sockets (client, server): {still_open}")
    return outcomes["WRONG"] or any(still_open) or max(memory) > memory[1] * MAX_GROWTH


with spawn("unreliable.py", 0.04, 0.03, 60, 0.001, core=0) as process:
    sys.exit(bool(asyncio.run(main(process))))
