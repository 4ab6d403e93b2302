"""Tries again after a failure that may pass."""

import logging
import random
from collections.abc import AsyncIterator

import anyio

from turnpipe_stages.chain import Flow, Send
from turnpipe_wire.errors import ConfigError, ProviderError, is_transient
from turnpipe_wire.values.events import Event
from turnpipe_wire.values.request import LLMRequest

from .recovery import check_seconds, recovering

log = logging.getLogger("turnpipe")


class Retry:
    """Retries retryable errors and truncated replies, but never an exhausted quota.

    As the official SDKs do, it retries a 409 too, and obeys a server's `x-should-retry` header.
    The wait before attempt n+1 is the server's `Retry-After`, or else `initial_wait * 2**(n-1)`
    up to `max_wait`, less up to half as jitter. A `Retry-After` over `max_wait` raises at once.
    A stream that has yielded output is retried only with `restart`, which emits `Restart` first.
    """

    def __init__(
        self,
        max_attempts: int = 3,
        *,
        initial_wait: float = 0.5,
        max_wait: float = 60.0,
        restart: bool = False,
    ) -> None:
        if not (isinstance(max_attempts, int | float) and max_attempts >= 1):
            raise ConfigError("Retry: max_attempts must be a number, 1 or more")
        check_seconds("Retry", initial_wait=initial_wait, max_wait=max_wait)
        self._max_attempts = max_attempts
        self._initial_wait = initial_wait
        self._max_wait = max_wait
        self._restart = restart

    def __call__(self, request: LLMRequest, send: Send) -> AsyncIterator[Event]:
        async def again(errors: list[ProviderError]) -> Flow | None:
            wait = self._wait(errors[-1], len(errors))
            if wait is None:
                return None
            log.info("retrying in %.2f s after: %s", wait, errors[-1])
            await anyio.sleep(wait)
            return send(request)

        return recovering(send(request), again, streaming=send.streaming, restart=self._restart)

    def _wait(self, error: ProviderError, attempts: int) -> float | None:
        if attempts >= self._max_attempts or not is_transient(error):
            return None
        if error.retry_after is not None:
            return error.retry_after if error.retry_after <= self._max_wait else None
        ceiling = min(self._max_wait, self._initial_wait * 2.0 ** min(attempts - 1, 64))
        return random.uniform(ceiling / 2, ceiling)
