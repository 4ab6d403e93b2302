"""100,000 streams, 500 at a time, about one in ten cut, stalled or cancelled.

It fails on a wrong result, an open socket, growing memory, or a bill that is not the server's.

uv run python benchmarks/soak.py [STREAMS]
"""

import asyncio
import gc
import json
import os
import random
import sys
import time
from collections import Counter

import turnpipe as tp
from jobs import resident_kib
from processes import spawn
from unreliable import add_to_bill, answer_to, may_be_cancelled
from workload import APIS

TOTAL = int(sys.argv[1]) if len(sys.argv) > 1 else 100_000
MAX_GROWTH = 1.1


def is_same_bill(ours, servers):
    """A cancelled reply may not have been read as far as its usage. All the rest must be equal."""
    unsure = "tokens of cancellable replies"
    return ours | {unsure: 0} == servers | {unsure: 0} and 0 < ours[unsure] <= servers[unsure]


async def one(llm, number, outcomes, bill):
    def on_attempt(attempt):
        output_tokens = attempt.usage.output_tokens if attempt.outcome == "done" else 0
        add_to_bill(bill, number, attempt.usage.input_tokens, output_tokens)

    llm, text, expected = llm.with_options(on_attempt=on_attempt), "", answer_to(number)
    try:
        async with asyncio.timeout(None) as cancel, llm.stream(str(number)) as events:
            async for event in events:
                if isinstance(event, tp.TextDelta):
                    text += event.text
                    if may_be_cancelled(number) and cancel.when() is None:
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
    numbers, outcomes, bill, memory = iter(range(TOTAL)), Counter(), Counter(), []
    descriptors = len(os.listdir("/proc/self/fd"))

    async def work():
        for number in numbers:
            await one(llms[number % 7 % 3], number, outcomes, bill)
            if outcomes.total() % (TOTAL // 10) == 0:
                gc.collect()
                memory.append(resident_kib() / 1024)
                print(f"{outcomes.total():7} streams, {memory[-1]:.1f} MiB", flush=True)

    await asyncio.gather(*(work() for _ in range(500)))
    for llm in llms:
        await llm.aclose()
    await asyncio.sleep(1)
    print(file=server.stdin, flush=True)
    servers_sockets, servers_bill = json.loads(server.stdout.readline())
    still_open = len(os.listdir("/proc/self/fd")) - descriptors, servers_sockets
    print(f"{dict(outcomes)}; open sockets (client, server): {still_open}")
    for name, count in servers_bill.items():
        print(f"{name}: {bill[name]:,} by on_attempt, and {count:,} by the server")
    leaks = any(still_open) or max(memory) > memory[1] * MAX_GROWTH
    return outcomes["WRONG"] or leaks or not is_same_bill(dict(bill), servers_bill)


with spawn("unreliable.py", 0.04, 0.03, 60, 0.001, core=0) as process:
    sys.exit(bool(asyncio.run(main(process))))
