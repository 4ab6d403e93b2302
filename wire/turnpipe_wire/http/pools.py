"""A transport for each event loop, closed when that loop ends."""

import asyncio
from collections.abc import AsyncGenerator

import anyio

from .direct.on_asyncio import AsyncioTransport
from .direct.transport import DirectTransport
from .endpoint import Endpoint
from .environment import Proxy, proxy_for

_Pool = tuple[DirectTransport, AsyncGenerator[None, None]]


class Pools:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._proxy = proxy_for(endpoint)
        self._pools: dict[object, _Pool] = {}

    async def current(self) -> DirectTransport:
        loop = _running_loop()
        if pool := self._pools.get(loop):
            return pool[0]
        transport = new_transport(self._endpoint, self._proxy)
        closer = _close_at_shutdown(transport, self._pools, loop)
        self._pools[loop] = transport, closer
        await anext(closer)
        return transport

    async def aclose(self) -> None:
        if pool := self._pools.get(_running_loop()):
            await pool[1].aclose()


def new_transport(endpoint: Endpoint, proxy: Proxy | None) -> DirectTransport:
    """For the running event loop."""
    if isinstance(_running_loop(), asyncio.AbstractEventLoop):
        return AsyncioTransport(endpoint, proxy)
    from .direct.on_trio import TrioTransport

    return TrioTransport(endpoint, proxy)


async def _close_at_shutdown(
    transport: DirectTransport, pools: dict[object, _Pool], loop: object
) -> AsyncGenerator[None, None]:
    """Parked at its yield. An event loop closes all such generators before it ends."""
    try:
        yield
    finally:
        pools.pop(loop, None)
        with anyio.CancelScope(shield=True):
            await transport.aclose()


def _running_loop() -> object:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return anyio.lowlevel.current_token().native_token
