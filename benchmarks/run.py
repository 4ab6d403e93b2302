"""turnpipe beside its peers, in about ten minutes. It prints the tables and the goals that are met.

uv run --group peers --with arcships-aimux --with f3dx python benchmarks/run.py
"""

import argparse
import functools
import platform
import random
import re
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import extras
import gateways
import goals
import report
from contestants import CLIENTS, GATEWAYS, can_do, released_source, versions_of
from processes import CORES, HERE, serving, serving_tls, working
from rows import CLIENT_ROWS, CONVERSATION_ROWS, GATEWAY_ROWS, TLS_ROWS
from samples import Samples
from workload import APIS

DEFAULT_MINUTES = 10
OPENING_ROUNDS = 2  # After these, a peer that is clearly not the best of its group sits out.
# Any other job is its own warm-up.
SHORT_WARM_UPS = {
    "paced": ("bursts", {"count": 30}),
    "conversation": ("conversation", {"images": 1, "turns": 20}),
}


class Run:
    """The servers and workers of one run, which stay alive until *stack* closes."""

    def __init__(self, stack, options):
        self.stack, self.options, self.apis = stack, options, options.apis
        self.samples = Samples({"machine": _machine(), "minutes": options.minutes, "versions": {}})
        self.clients = self._installed(CLIENTS)
        self.python_clients = [n for n in self.clients if CLIENTS[n].group in (None, "python")]
        self.origin = stack.enter_context(serving())
        self.tls_origin = stack.enter_context(serving_tls())

    def workers(self, clients, tls=False, new_process=False):
        workers = {}
        for name in clients:
            variables = {}
            if name == "release":
                variables["PYTHONPATH"] = self.stack.enter_context(released_source())
            origin = self.tls_origin if tls else self.origin
            start = functools.partial(working, name, origin, variables=variables)
            if new_process:
                workers[name] = functools.partial(_in_new_process, start)
            else:
                workers[name] = self.stack.enter_context(start())
        return workers

    def gateway_workers(self):
        """Each gateway's client runs on the server's core, so the gateway has its own to itself."""
        workers = {}
        for name in self._installed(GATEWAYS):
            process, root, versions = self.stack.enter_context(getattr(gateways, name)(self.origin))
            self.samples.setup["versions"] |= versions
            worker = self.stack.enter_context(working("gateway_user", root, core=0))
            workers[name] = functools.partial(worker, pid=process.pid)
        return workers

    def measure(self, rows, workers, apis):
        for name, row in rows.items():
            if self.options.rows is None or name in self.options.rows:
                self._take_rounds(name, row, workers, apis)

    def _take_rounds(self, name, row, workers, apis):
        """Give each worker one short turn in each round, until the row's time is up."""
        begun, rounds, shuffler = time.monotonic(), 0, random.Random(0)
        deadline = begun + row.seconds * self.options.minutes / DEFAULT_MINUTES
        warm_up_job, warm_up_arguments = SHORT_WARM_UPS.get(row.job, (row.job, row.arguments))
        playing = {api: [who for who in workers if can_do(who, api, name)] for api in apis}
        for api, names in playing.items():
            for who in names:
                workers[who](warm_up_job, api, **warm_up_arguments)
        ended, duration = time.monotonic(), 0
        while rounds < OPENING_ROUNDS or ended + duration / 2 < deadline:
            for api, names in playing.items():
                for who in shuffler.sample(names, len(names)):
                    self.samples.add(name, api, who, workers[who](row.job, api, **row.arguments))
                if rounds + 1 >= OPENING_ROUNDS:
                    names[:] = [who for who in names if self.samples.is_contender(name, api, who)]
            rounds, duration, ended = rounds + 1, time.monotonic() - ended, time.monotonic()
        print(f"{name}: {rounds} rounds in {ended - begun:.0f} s", file=sys.stderr, flush=True)

    def _installed(self, contestants):
        chosen = []
        for name in (name for name in contestants if name in self.options.clients):
            if (versions := versions_of(contestants[name])) is None:
                print(f"{name} is not installed, so it is left out", file=sys.stderr)
            else:
                self.samples.setup["versions"] |= versions
                chosen.append(name)
        return chosen


def _in_new_process(start, job, api, **arguments):
    """A conversation of a few turns comes first, so that imports are not timed."""
    with start() as worker:
        worker(job, api, images=0, turns=5)
        return worker(job, api, **arguments)


def _clients(run):
    run.measure(CLIENT_ROWS, run.workers(run.clients), run.apis)


def _conversations(run):
    ours = [name for name in run.clients if name in ("turnpipe", "release")]
    for name, row in CONVERSATION_ROWS.items():
        run.measure({name: row}, run.workers(ours, row.tls, row.new_process), run.apis)


def _gateways(run):
    run.measure(GATEWAY_ROWS, run.gateway_workers(), ["messages"])


def _tls(run):
    run.measure(TLS_ROWS, run.workers(run.python_clients, tls=True), run.apis)


DEFAULT_PARTS = {"gateways": _gateways, "conversations": _conversations, "clients": _clients}
PARTS = DEFAULT_PARTS | {
    "tls": _tls,
    "start": extras.start,
    "memory": extras.memory,
    "latency": extras.latency,
    "capacity": extras.capacity,
    "partial": extras.partial,
}


def _machine():
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cores = f"{len(CORES)} {model[1] if model else platform.machine()} cores"
    return f"Linux with {cores} and {platform.python_implementation()} {platform.python_version()}"


def _options():
    parser = argparse.ArgumentParser(description=__doc__)
    add, rows = parser.add_argument, CLIENT_ROWS | CONVERSATION_ROWS | GATEWAY_ROWS | TLS_ROWS
    add("--only", nargs="+", choices=PARTS, default=list(DEFAULT_PARTS), help="the parts to run")
    add("--rows", nargs="+", choices=rows, help="only these rows of those parts")
    add("--clients", nargs="+", choices=CLIENTS, default=list(CLIENTS), help="gateways too")
    add("--apis", nargs="+", choices=APIS, default=APIS)
    add("--minutes", type=float, default=DEFAULT_MINUTES, help="scales the time of each row")
    add("--out", type=Path, default=HERE / "results", help="for the tables, chart and samples")
    add("--reuse", action="store_true", help="measure nothing, and report the samples in --out")
    add("--docs", action="store_true", help="put the tables and the chart in docs/ as well")
    return parser.parse_args()


def _measure(options, path):
    with ExitStack() as stack:
        run = Run(stack, options)
        stack.callback(run.samples.save, path)  # A failure does not lose the rows before it.
        for part in options.only:
            with ExitStack() as run.stack:
                PARTS[part](run)
    return run.samples


def _is_whole(samples):
    lines = [samples.values.get(row, ()) for row in CLIENT_ROWS | CONVERSATION_ROWS]
    return (
        all(len(apis) == len(APIS) for apis in lines)
        and GATEWAY_ROWS.keys() <= samples.values.keys()
    )


def main():
    options = _options()
    options.out.mkdir(parents=True, exist_ok=True)
    path = options.out / "samples.json"
    samples = Samples.load(path) if options.reuse else _measure(options, path)
    tables = [*report.blocks(samples).values(), report.every_client_table(samples)]
    text = "\n\n".join([*tables, goals.table(samples)]) + "\n"
    (options.out / "tables.md").write_text(text)
    report.chart(samples, options.out / "chart.png")
    print(text)
    if options.docs:
        if not _is_whole(samples) or samples.setup["minutes"] < DEFAULT_MINUTES:
            sys.exit("The docs are left as they were: they take a whole run of full length.")
        report.fill_docs(samples)


if __name__ == "__main__":
    main()
