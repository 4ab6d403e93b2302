"""Runs jobs for one client: a JSON line in, and a JSON line out."""

import asyncio
import functools
import gc
import importlib
import json
import os
import resource
import sys
import traceback

import jobs


async def main(name, origin):
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    results = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Whatever a client prints, from Rust too, must not pass for a result.
    module = importlib.import_module(f"clients.{name}")

    @functools.cache
    def connect(api, scenario):
        return module.Client(api, f"{origin}/{scenario}/v1")

    while line := await asyncio.to_thread(sys.stdin.readline):
        job, api, options = json.loads(line)
        # As a tuned service would, so that a peer's many modules are not rescanned mid-run.
        gc.collect()
        gc.freeze()
        try:
            async with asyncio.timeout(120):
                result = await getattr(jobs, job)(functools.partial(connect, api), **options)
        except Exception:
            result = {"error": traceback.format_exc()}
        print(json.dumps(result), file=results, flush=True)
    os._exit(0)


asyncio.run(main(*sys.argv[1:]))
