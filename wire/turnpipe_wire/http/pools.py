"""A transport for each event loop, closed when that loop ends."""

import asyncio
import sys
from collections.abc import AsyncGenerator, Callable

import anyio

from .messages import Transport

_Pool = tuple[Transport, AsyncGenerator[None, None]]


class Pools:
    def __init__(self, new_transport: Callable[[], Transport]) -> None:
        self._new_transport = new_transport
        self._pools: dict[object, _Pool] = {}

    def current(self) -> Transport | None:
        """Return the running loop's transport, if it has one yet."""
        pool = self._pools.get(_running_loop())
        return pool[0] if pool else None

    async def open(self) -> Transport:
        """Give the running loop its transport."""
        loop = _running_loop()
        self._discard_dead_pools()
        transport = self._new_transport()
        closer = _close_at_shutdown(transport, self._pools, loop)
        self._pools[loop] = transport, closer
        await anext(closer)
        return transport

    async def aclose(self) -> None:
        self._discard_dead_pools()
        if pool := self._pools.pop(_running_loop(), None):
            await pool[1].aclose()

    def _discard_dead_pools(self) -> None:
        """A loop that was ended with a bare `loop.close()` has not closed its generators."""
        for loop in list(self._pools):
            is_dead = isinstance(loop, asyncio.AbstractEventLoop) and loop.is_closed()
            if is_dead and (pool := self._pools.pop(loop, None)):
                pool[0].discard()


async def _close_at_shutdown(
    transport: Transport, pools: dict[object, _Pool], loop: object
) -> AsyncGenerator[None, None]:
    """This waits at its yield. An event loop closes all such generators before it ends."""
    try:
        yield
    finally:
        pools.pop(loop, None)
        if sys.is_finalizing():  # Python is exiting, and the loop was never shut down.
            transport.discard()
        else:
            with anyio.CancelScope(shield=True):
                await transport.aclose()


def _running_loop() -> object:
    return asyncio._get_running_loop() or anyio.lowlevel.current_token().native_token
