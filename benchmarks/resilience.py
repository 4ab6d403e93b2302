"""Success and latency with and without stages, where 20% of streams fail and 5% stall.

uv run python benchmarks/resilience.py
"""

import asyncio
import time

import turnpipe as tp
from processes import spawn
from unreliable import answer_to

CALLS = 2000


def stacks(backup):
    return {
        "None": [],
        "`Retry()`": [tp.Retry()],
        "`Retry(restart=True)`": [tp.Retry(restart=True)],
        "`Fallback(backup, restart=True)`": [tp.Fallback(backup, restart=True)],
        "`Hedge(0.2)`": [tp.Hedge(0.2)],
        "`Fallback`, `Retry` (both with `restart`), `Hedge(0.2)`": [
            tp.Fallback(backup, restart=True),
            tp.Retry(restart=True),
            tp.Hedge(0.2),
        ],
    }


async def measure(llm):
    numbers, latencies = iter(range(CALLS)), []

    async def work():
        for number in numbers:
            text, start = "", time.perf_counter()
            try:
                async with llm.stream(str(number)) as events:
                    async for event in events:
                        if isinstance(event, tp.TextDelta):
                            text += event.text
                        elif isinstance(event, tp.Restart):
                            text = ""
            except tp.ProviderError:
                continue
            assert text == answer_to(number)
            latencies.append(time.perf_counter() - start)

    await asyncio.gather(*(work() for _ in range(40)))
    latencies.sort()
    p50, p99 = (latencies[len(latencies) * p // 100] * 1e3 for p in (50, 99))
    return f"{len(latencies) / CALLS:.1%} | {p50:,.0f} | {p99:,.0f}"


async def main(url):
    options = {"base_url": url, "api_key_env": False, "idle_timeout": 2}
    print("| Stages | Success | p50, ms | p99, ms |\n|---|--:|--:|--:|")
    async with tp.LLM(api="messages", **options) as backup:
        for name, stages in stacks(backup).items():
            async with tp.LLM(stages=stages, **options) as llm:
                print(f"| {name} | {await measure(llm)} |", flush=True)


with spawn("unreliable.py", 0.2, 0.05, 60, 0.01, core=0) as server:
    asyncio.run(main(server.stdout.readline().strip()))
