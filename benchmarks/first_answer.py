"""A whole program: import one client, ask, print the answer."""

import asyncio
import importlib
import os
import sys


async def main(name, api, base_url):
    print(
        await importlib.import_module(f"clients.{name}").Client(api, base_url).call(False),
        flush=True,
    )
    os._exit(0)


asyncio.run(main(*sys.argv[1:]))
