"""The parts that a default run leaves out. Each sets turnpipe beside the Python peers."""

import compileall
import sys
import sysconfig
import time
from itertools import product

from contestants import SOURCE_FOLDERS
from processes import HERE, spawn, working
from workload import deltas

ROUNDS = 3
LATENCY_JOBS = {
    1: {"concurrent": 1, "count": 2, "repeat": 50, "ramp": 0},
    500: {"concurrent": 500, "count": 40, "repeat": 2, "ramp": 0.8},
}


def latency(run):
    workers = run.workers(run.python_clients)
    for (streams, arguments), api in product(LATENCY_JOBS.items(), run.apis):
        for worker in workers.values():
            worker("latency", api, **arguments | {"repeat": 1})
        for _, (client, worker) in product(range(ROUNDS), workers.items()):
            result = worker("latency", api, **arguments)
            del result["rate"]
            for name, value in result.items():
                run.samples.add(f"{name} at {streams}", api, client, value)


def capacity(run):
    for api, client in product(run.apis, run.python_clients):
        with working(client, run.origin) as worker:
            run.samples.add("capacity", api, client, _most_streams(worker, api))


def memory(run):
    origins = {"memory": run.origin, "memory tls": run.tls_origin}
    for row, api, client in product(origins, run.apis, _without_floor(run)):
        with working(client, origins[row]) as worker:
            try:
                run.samples.add(row, api, client, worker("memory", api, concurrent=2000))
            except RuntimeError as error:
                if client == "turnpipe" or "TimeoutError" not in str(error):
                    raise
                print(f"{client} did not open 2,000 streams on {api}", file=sys.stderr)


def start(run):
    for folder in (sysconfig.get_path("purelib"), *(HERE.parent / n for n in SOURCE_FOLDERS)):
        compileall.compile_dir(folder, quiet=2, workers=0)
    for api, _, client in product(run.apis, range(7), _without_floor(run)):
        begun = time.perf_counter()
        with spawn("first_answer.py", client, api, f"{run.origin}/text-20-burst/v1") as process:
            answer = process.stdout.readline()
            run.samples.add("start", api, client, (time.perf_counter() - begun) * 1e3)
        assert answer.strip() == "".join(deltas("text", 20)).strip(), client


def partial(run):
    import partial_parsing

    for api in run.apis:
        for kind in [*["arguments"] * ROUNDS, "records"]:  # The last takes the SDKs a minute.
            for row, client, value in partial_parsing.measure(api, run.origin, kind):
                run.samples.add(row, api, client, value)


def _without_floor(run):
    return [client for client in run.python_clients if client != "floor"]


def _most_streams(worker, api):
    """The most that get 50 events/s with a p99 lag under 50 ms, to within 10%."""

    def holds(streams):
        result = worker("latency", api, concurrent=streams, count=100, repeat=1, ramp=1)
        return result["between p99"] < 50 and result["rate"] > 0.95

    worker("latency", api, concurrent=5, count=5, repeat=1, ramp=0)
    low, high = 0, 250
    while holds(high):
        low, high = high, high * 2
    while high - low > max(10, low / 10):
        middle = (low + high) // 2
        low, high = (middle, high) if holds(middle) else (low, middle)
    return low
