"""Sends requests to one endpoint, through the direct transport or through httpx."""

import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any, TypeVar

from turnpipe_wire.errors import ConfigError, ProviderError
from turnpipe_wire.errors.classify import error_for_status, malformed
from turnpipe_wire.errors.limits import MAX_DOCUMENT, MAX_ERROR_BODY, MIB, over_limit
from turnpipe_wire.secrets import Secrets

from .auth import Credentials
from .debug_log import LoggedBody, log, log_request
from .direct import direct_transport
from .endpoint import Endpoint
from .environment import proxy_for
from .errors import FAILURES, as_provider_error, redacted
from .gzip import GzipBody
from .messages import Body, HttpReply, HttpRequest, Transport
from .pools import Pools

T = TypeVar("T")

_ERROR_BODY_WAIT = 5.0


class HttpClient:
    """*transport* is None, "httpx", or an httpx transport, which stays the caller's to close."""

    def __init__(self, endpoint: Endpoint, transport: Any, table: str) -> None:
        self.endpoint = endpoint
        self._pools: Pools | None = None
        self._given: Transport
        if transport is None:
            self._pools = Pools(partial(direct_transport, endpoint, proxy_for(endpoint)))
            return
        from .via_httpx import HttpxTransport, own_transport  # Importing httpx is slow.

        if transport == "httpx":
            self._pools = Pools(partial(own_transport, endpoint, proxy_for(endpoint)))
        elif isinstance(transport, type) or not hasattr(transport, "handle_async_request"):
            raise ConfigError(
                f'{table}.transport is "httpx" or an httpx.AsyncBaseTransport, '
                f"not a {type(transport).__name__}"
            )
        elif endpoint.tls:
            raise ConfigError(f"{table}.tls does not reach a transport of yours: give it to that")
        else:
            self._given = HttpxTransport(endpoint, transport)

    async def aclose(self) -> None:
        if self._pools:
            await self._pools.aclose()

    async def send(self, request: HttpRequest, secrets: Secrets, deadline: float) -> HttpReply:
        """Send a signed request. The caller checks the reply's status, and closes its body."""
        logged = log.isEnabledFor(logging.DEBUG)
        if logged:
            log_request(request, self.endpoint, secrets)
        pools = self._pools
        transport = (pools.current() or await pools.open()) if pools else self._given
        reply = await transport.send(request, secrets, deadline)
        if b"content-encoding" in reply.headers:
            encoding = reply.headers.pop(b"content-encoding").strip().lower()
            if encoding in (b"gzip", b"x-gzip"):
                reply.body, reply.arrived_whole = GzipBody(reply.body), False
            elif encoding not in (b"", b"identity"):
                reply.headers[b"content-encoding"] = encoding
        if logged:
            reply.body = LoggedBody(reply, secrets)
        return reply

    async def fetch(
        self,
        request: HttpRequest,
        credentials: Credentials,
        timeout: float,
        parse: Callable[[bytes], T],
        model: str = "",
    ) -> T:
        """Sign and send a request, and return its whole plain reply as *parse* reads it.

        Any failure, a `ProviderError` of *parse* too, is raised without secrets.
        """
        deadline = monotonic() + timeout
        request, secrets, _ = await credentials.sign(request, model, deadline)
        reply, body = None, bytearray()
        try:
            reply = await self.send(request, secrets, deadline)
            if not is_success(reply):
                raise await error_of(reply, deadline)
            while chunk := await reply.body.read(deadline):
                body += chunk
                if len(body) > MAX_DOCUMENT:
                    raise over_limit(f"{MAX_DOCUMENT // MIB} MiB for a plain reply")
                if monotonic() > deadline:
                    raise TimeoutError
            return parse(bytes(body))
        except FAILURES as error:
            failure = as_provider_error(error, reply, f"not finished in {timeout:g} s")
        finally:
            chunk, body = b"", bytearray()  # A debugger must not find an echoed key in the locals.
            if reply:
                await reply.body.aclose()
        raise redacted(failure, self.endpoint, reply, secrets, credentials.missing_key)


def is_success(reply: HttpReply) -> bool:
    """Whether the status is 2xx and the body is in an encoding that can be read."""
    return 200 <= reply.status < 300 and b"content-encoding" not in reply.headers


async def error_of(reply: HttpReply, deadline: float) -> ProviderError:
    """Return the error for a reply that is no success."""
    encoding = reply.headers.get(b"content-encoding")
    if encoding and reply.status < 300:
        return malformed(f"its content encoding is {encoding.decode('latin-1')}, not gzip")
    body = b"" if encoding else await _error_body(reply.body, deadline)
    error = error_for_status(reply.status, body)
    if (delay := reply.retry_after) is not None:
        error.retry_after = delay
    error.should_retry = reply.should_retry
    return error


async def _error_body(body: Body, deadline: float) -> bytes:
    """Read the error body for up to 5 s. Read errors are ignored, because the status is enough."""
    deadline = min(deadline, monotonic() + _ERROR_BODY_WAIT)
    text = bytearray()
    with suppress(ProviderError, OSError):
        while len(text) < MAX_ERROR_BODY and (chunk := await body.read(deadline)):
            text += chunk
    return bytes(text)
