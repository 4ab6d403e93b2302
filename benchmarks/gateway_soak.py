"""20,000 streams through `turnpipe serve`, 200 at a time, about one in ten cut or abandoned.

Clients of all three APIs reach an upstream of each. It fails on a wrong result, an open socket,
growing memory, or a request that the log lacks.

uv run python benchmarks/gateway_soak.py [STREAMS]
"""

import asyncio
import json
import os
import re
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import turnpipe as tp
from processes import running, spawn
from unreliable import answer_to
from workload import APIS

TOTAL = int(sys.argv[1]) if len(sys.argv) > 1 else 20_000
AT_ONCE = 200
CUT_SHARE = 0.05
ABANDON_EVERY = 20
MAX_GROWTH = 1.1
# The gateway keeps its idle upstream connections for a while, to use them again.
WAIT_FOR_IDLE_SOCKETS = 120


class Gateway:
    """A process of `turnpipe serve`, with its log in a file."""

    def __init__(self, api, upstream, stack):
        self.log = Path(stack.enter_context(tempfile.TemporaryDirectory()), "log")
        command = [sys.executable, "-m", "turnpipe", "serve", "--port", 0, "--model", "m"]
        command += ["--api", api, "--base-url", upstream]
        log = stack.enter_context(self.log.open("w"))
        self.process = stack.enter_context(running(*command, stderr=log))
        while not (found := re.search(r"listening on (\S+) ", self.log.read_text())):
            assert self.process.poll() is None, self.log.read_text()
            time.sleep(0.1)
        self.url = found[1]
        time.sleep(1)  # The event loop opens descriptors of its own as it starts.
        self._sockets_at_start = 0
        self._sockets_at_start = self.open_sockets()

    def open_sockets(self):
        descriptors = Path(f"/proc/{self.process.pid}/fd").iterdir()
        count = sum("socket:" in os.path.realpath(descriptor) for descriptor in descriptors)
        return count - self._sockets_at_start

    def resident_mib(self):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(r"VmRSS:\s*(\d+)", status)[1]) / 1024


async def one(llm, number):
    text, expected = "", answer_to(number)
    try:
        async with llm.stream(str(number)) as events:
            async for event in events:
                if isinstance(event, tp.TextDelta):
                    text += event.text
                    if number % ABANDON_EVERY == 0:
                        return "abandoned" if expected.startswith(text) else "WRONG"
        return "right" if text == expected and events.partial.finish == "stop" else "WRONG"
    except tp.ProviderError as error:
        # The failure must be the upstream's, as the gateway reported it.
        is_reported = re.search("upstream|overloaded", str(error))
        return "failed" if is_reported and expected.startswith(text) else "WRONG"


async def main(server, gateways):
    llms = [
        tp.LLM("m", api=api, base_url=gateway.url, api_key_env=False)
        for gateway in gateways
        for api in APIS
    ]
    numbers, outcomes, memory = iter(range(TOTAL)), Counter(), []

    async def work():
        for number in numbers:
            outcome = await one(llms[number % len(llms)], number)
            outcomes[outcome] += 1
            if outcomes.total() % (TOTAL // 10) == 0:
                memory.append(sum(gateway.resident_mib() for gateway in gateways))
                print(f"{outcomes.total():7} streams, {memory[-1]:.1f} MiB in all", flush=True)

    await asyncio.gather(*(work() for _ in range(AT_ONCE)))
    for llm in llms:
        await llm.aclose()
    deadline = time.monotonic() + WAIT_FOR_IDLE_SOCKETS
    while any(gateway.open_sockets() for gateway in gateways) and time.monotonic() < deadline:
        await asyncio.sleep(1)
    await asyncio.sleep(1)
    print(file=server.stdin, flush=True)
    still_open = sum(g.open_sockets() for g in gateways), json.loads(server.stdout.readline())[0]
    lines = [line for gateway in gateways for line in gateway.log.read_text().splitlines()[1:]]
    strays = [line for line in lines if not line.startswith("POST ")]
    print(f"{dict(outcomes)}; open sockets (gateways, upstream): {still_open}")
    print(f"{len(lines) - len(strays):,} requests in the logs", *strays[:20], sep="\n")
    leaks = any(still_open) or max(memory) > memory[1] * MAX_GROWTH
    return outcomes["WRONG"] or leaks or strays or len(lines) != TOTAL


with ExitStack() as stack:
    server = stack.enter_context(spawn("unreliable.py", CUT_SHARE, 0, 0, 0.001, core=0))
    upstream = server.stdout.readline().strip()
    gateways = [Gateway(api, upstream, stack) for api in APIS]
    sys.exit(bool(asyncio.run(main(server, gateways))))
