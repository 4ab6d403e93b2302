"""The default transport: HTTP/1.1 on httptools, with TLS and proxy tunnels.

It exists because httpx's own transport costs several times the CPU on a stream. It gains no new
protocol: HTTP/2, SOCKS and the like belong to httpx.

`transport.py` keeps the idle connections of one event loop. `connection.py` is one connection with
no I/O, and `on_asyncio.py` and `on_trio.py` move its bytes.
"""

import asyncio

from turnpipe_wire.http.endpoint import Endpoint
from turnpipe_wire.http.environment import Proxy
from turnpipe_wire.http.messages import Transport

from .on_asyncio import AsyncioTransport


def direct_transport(endpoint: Endpoint, proxy: Proxy | None) -> Transport:
    """Make a transport for the running event loop."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        from .on_trio import TrioTransport

        return TrioTransport(endpoint, proxy)
    return AsyncioTransport(endpoint, proxy)
