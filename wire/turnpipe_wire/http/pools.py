"""A transport for each event loop, closed when that loop ends."""

import asyncio
import os
import ssl
from collections.abc import AsyncGenerator
from functools import cache

import anyio
import httpx

from ..errors import ConfigError
from .connection import KEEP_ALIVE
from .endpoint import Endpoint
from .httpx_transport import HttpxTransport
from .transport import SOCKET_OPTIONS, FastTransport

Transport = FastTransport | HttpxTransport
_Pool = tuple[Transport, AsyncGenerator[None, None]]


class Pools:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._proxy = proxy_for(endpoint)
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
        endpoint = self._endpoint
        tls = None
        if endpoint.url.scheme == "https":
            tls = _tls_context(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))
        if fast and not self._proxy:
            return FastTransport(endpoint, tls)
        limits = httpx.Limits(
            max_connections=None, max_keepalive_connections=100, keepalive_expiry=KEEP_ALIVE
        )
        transport = httpx.AsyncHTTPTransport(
            # Plain http needs no trust store, and loading one takes milliseconds.
            verify=tls or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
            proxy=self._proxy,
            limits=limits,
            socket_options=SOCKET_OPTIONS,
        )
        return HttpxTransport(endpoint, transport)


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


@cache
def _tls_context(cert_file: str | None, cert_dir: str | None) -> ssl.SSLContext:
    """httpx reads both variables itself. They are arguments so that a change is noticed."""
    try:
        return httpx.create_ssl_context()
    except OSError as error:
        raise ConfigError(f"SSL_CERT_FILE: cannot load {cert_file or cert_dir}: {error}") from None


def proxy_for(endpoint: Endpoint) -> httpx.Proxy | None:
    """Only https is proxied, as a tunnel, so a proxy never sees a key."""
    if endpoint.url.scheme != "https" or endpoint.is_loopback:
        return None
    address = os.environ.get("https_proxy", os.environ.get("HTTPS_PROXY"))
    if not address:
        return None
    from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

    if proxy_bypass_environment(f"{endpoint.host}:{endpoint.port}"):
        return None
    try:
        proxy = httpx.Proxy(address if "://" in address else f"http://{address}")
    except (ValueError, httpx.InvalidURL):
        proxy = None
    if proxy is None or proxy.url.scheme not in ("http", "https"):
        raise ConfigError("HTTPS_PROXY must be an http(s) URL; for SOCKS, pass your own transport")
    return proxy
