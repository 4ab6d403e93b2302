"""turnpipe beside its peers. Prints a table, and writes it with a chart under --out.

uv run --group peers python benchmarks/run.py
"""

import argparse
import compileall
import json
import sys
import sysconfig
import time
from collections import defaultdict
from contextlib import ExitStack
from itertools import product
from pathlib import Path
from statistics import median

import report
from processes import HERE, Worker, serving, serving_tls, spawn
from workload import APIS, deltas

CLIENTS = ("floor", "turnpipe", "sdk", "sdk_aiohttp", "lm15", "pydantic_ai", "litellm")
CPU_JOBS = {
    "paced": ("streams", {"kind": "text", "count": 100, "mode": "paced", "concurrent": 50}),
    **{
        f"burst {kind}": (
            "streams",
            {"kind": kind, "count": 2000, "mode": "burst", "concurrent": 1, "repeat": 3},
        )
        for kind in ("text", "reasoning", "arguments")
    },
    "small call": ("calls", {"large": False}),
    "large call": ("calls", {"large": True}),
}
CPU_JOBS |= {f"{row} tls": CPU_JOBS[row] for row in ("paced", "small call")}
LATENCY_JOBS = {
    1: {"concurrent": 1, "count": 2, "repeat": 50, "ramp": 0},
    500: {"concurrent": 500, "count": 40, "repeat": 2, "ramp": 0.8},
}


class Run:
    def __init__(self, port, tls_port, clients, apis, rounds):
        self.port, self.tls_port = port, tls_port
        self.clients, self.apis, self.rounds = clients, apis, rounds
        self.samples = defaultdict(list)

    def record(self, row, api, client, value):
        self.samples[row, api, client].append(value)
        print(f"{row:24} {api:17} {client:12} {value:10.2f}", file=sys.stderr, flush=True)

    def worker(self, client, tls=False):
        return Worker(client, self.tls_port, "https") if tls else Worker(client, self.port)

    def interleaved(self, job, options, tls=False):
        """(api, client, result), with every client once in each round, after a warm-up."""
        warm_up = {"repeat": 1} if "repeat" in options else {}
        # A process that sleeps between events is at the mercy of whatever else uses the caches.
        rounds = self.rounds * 2 - 1 if options.get("mode") == "paced" else self.rounds
        with ExitStack() as stack:
            workers = [stack.enter_context(self.worker(name, tls)) for name in self.clients]
            for api in self.apis:
                for worker in workers:
                    worker.run(job, api, **options | warm_up)
                for _ in range(rounds):
                    for worker in workers:
                        yield api, worker.name, worker.run(job, api, **options)

    def cpu(self):
        for row, (job, options) in CPU_JOBS.items():
            for api, client, value in self.interleaved(job, options, row.endswith("tls")):
                self.record(row, api, client, value)

    def latency(self):
        for streams, options in LATENCY_JOBS.items():
            for api, client, result in self.interleaved("latency", options):
                del result["rate"]
                for name, value in result.items():
                    self.record(f"{name} at {streams}", api, client, value)

    def capacity(self):
        for api in self.apis:
            for client in self.clients:
                with self.worker(client) as worker:
                    self.record("capacity", api, client, _most_streams(worker, api))

    def memory(self):
        clients = [name for name in self.clients if name != "floor"]
        for row, api, client in product(("memory", "memory tls"), self.apis, clients):
            with self.worker(client, row.endswith("tls")) as worker:
                try:
                    self.record(row, api, client, worker.run("memory", api, concurrent=2000))
                except RuntimeError as error:
                    if client == "turnpipe" or "TimeoutError" not in str(error):
                        raise
                    print(f"{client} did not open 2,000 streams on {api}", file=sys.stderr)

    def start(self):
        url = f"http://127.0.0.1:{self.port}/text-20-burst/v1"
        for api in self.apis:
            for _ in range(self.rounds * 2 + 1):
                for client in [name for name in self.clients if name != "floor"]:
                    start = time.perf_counter()
                    with spawn("first_answer.py", client, api, url) as process:
                        answer = process.stdout.readline()
                        self.record("start", api, client, (time.perf_counter() - start) * 1e3)
                    assert answer.strip() == "".join(deltas("text", 20)).strip(), client

    def partial(self):
        import partial_parsing

        for api in self.apis:
            for kind in [*["arguments"] * self.rounds, "records"]:  # That takes the SDKs a minute.
                for row, client, value in partial_parsing.measure(api, self.port, kind):
                    self.record(row, api, client, value)


def _most_streams(worker, api):
    """The most that get 50 events/s with a p99 lag under 50 ms, to within 10%."""

    def holds(streams):
        result = worker.run("latency", api, concurrent=streams, count=100, repeat=1, ramp=1)
        return result["between p99"] < 50 and result["rate"] > 0.95

    worker.run("latency", api, concurrent=5, count=5, repeat=1, ramp=0)
    low, high = 0, 250
    while holds(high):
        low, high = high, high * 2
    while high - low > max(10, low / 10):
        middle = (low + high) // 2
        low, high = (middle, high) if holds(middle) else (low, middle)
    return low


def main():
    parts = ("cpu", "latency", "capacity", "memory", "start", "partial")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--clients", nargs="+", choices=CLIENTS, default=CLIENTS)
    parser.add_argument("--apis", nargs="+", choices=APIS, default=APIS)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--out", type=Path, default=HERE / "results")
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)

    for folder in (
        sysconfig.get_path("purelib"),
        *(HERE.parent / n for n in ("pipeline", "stages", "wire")),
    ):
        compileall.compile_dir(folder, quiet=2, workers=0)
    with serving() as port, serving_tls() as tls_port:
        run = Run(port, tls_port, arguments.clients, arguments.apis, arguments.rounds)
        for part in arguments.only:
            getattr(run, part)()
    medians = {key: median(values) for key, values in run.samples.items()}
    (arguments.out / "samples.json").write_text(json.dumps(list(run.samples.items())))
    (arguments.out / "table.md").write_text(table := report.table(medians))
    if "cpu" in arguments.only and report.PEERS.keys() & arguments.clients:
        report.chart(medians, arguments.out / "chart.png")
    print(table)


if __name__ == "__main__":
    main()
