"""A transport for each event loop, closed when that loop ends."""

import asyncio
from collections.abc import AsyncGenerator
from typing import Protocol

import anyio

from .bodies import HttpReply
from .endpoint import Endpoint
from .environment import proxy_for, tls_for
from .transport import FastTransport


class Transport(Protocol):
    async def post(self, content: bytes, deadline: float) -> HttpReply: ...

    async def aclose(self) -> None: ...


_Pool = tuple[Transport, AsyncGenerator[None, None]]


class Pools:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._proxied = proxy_for(endpoint) is not None
        self._pools: dict[object, _Pool] = {}

    async def current(self) -> Transport:
        loop = _running_loop()
        if pool := self._pools.get(loop):
            return pool[0]
        transport = self._create(fast=isinstance(loop, asyncio.AbstractEventLoop))
        closer = _close_at_shutdown(transport, self._pools, loop)
        self._pools[loop] = transport, closer
        await anext(closer)
        return transport

    async def aclose(self) -> None:
        if pool := self._pools.get(_running_loop()):
            await pool[1].aclose()

    def _create(self, fast: bool) -> Transport:
        if fast and not self._proxied:
            return FastTransport(self._endpoint, tls_for(self._endpoint))
        from .httpx_transport import HttpxTransport, own_transport

        return HttpxTransport(self._endpoint, own_transport(self._endpoint))


async def _close_at_shutdown(
    transport: Transport, pools: dict[object, _Pool], loop: object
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
