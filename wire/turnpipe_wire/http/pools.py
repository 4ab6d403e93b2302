"""A transport for each event loop, closed when that loop ends."""

import asyncio
from collections.abc import AsyncGenerator, Callable

import anyio

from .messages import Transport

_Pool = tuple[Transport, AsyncGenerator[None, None]]


class Pools:
    def __init__(self, new_transport: Callable[[], Transport]) -> None:
        self._new_transport = new_transport
        self._pools: dict[object, _Pool] = {}

    async def current(self) -> Transport:
        loop = _running_loop()
        if pool := self._pools.get(loop):
            return pool[0]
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
        with anyio.CancelScope(shield=True):
            await transport.aclose()


def _running_loop() -> object:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return anyio.lowlevel.current_token().native_token
