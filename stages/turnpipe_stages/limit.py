"""Keeps callers within a provider's limits."""

import math
from collections import deque
from collections.abc import AsyncIterator

import anyio

from turnpipe_wire.errors import ConfigError, ProviderError, RetryableProviderError
from turnpipe_wire.events import Event
from turnpipe_wire.request import LLMRequest

from .chain import Send
from .recovery import FINAL

_MINUTE = 60.0


class Limit:
    """Caps concurrent calls, and requests in any minute. Callers are served in order.

    Share one among the LLMs of one event loop that share a quota. A 429's `Retry-After` holds
    back all callers; while more than `max_wait` seconds of it are left, they fail at once.
    """

    def __init__(
        self,
        concurrent: int | None = None,
        *,
        requests_per_minute: int | None = None,
        max_wait: float = 60.0,
    ) -> None:
        for name, cap in ("concurrent", concurrent), ("requests_per_minute", requests_per_minute):
            if cap is not None and (type(cap) is not int or cap < 1):
                raise ConfigError(f"Limit: {name} must be a positive integer")
        # Semaphores belong to no task, so another task may take the stream over.
        self._slots = anyio.Semaphore(concurrent or 2**62, fast_acquire=True)
        self._gate = anyio.Semaphore(1, fast_acquire=True)
        self._starts: deque[float] = deque(maxlen=requests_per_minute or 0)
        self._max_wait = max_wait
        self._held_until = -math.inf

    async def __call__(self, request: LLMRequest, send: Send) -> AsyncIterator[Event]:
        await self._slots.acquire()
        holding = True
        try:
            async with self._gate:
                while (wait := self._wait()) > 0:
                    await anyio.sleep(wait)
                self._starts.append(anyio.current_time())
            try:
                async for event in send(request):
                    # The reply is over, and its consumer may now make calls of its own.
                    if type(event) in FINAL and holding:
                        holding = False
                        self._slots.release()
                    yield event
            except ProviderError as error:
                if error.status == 429 and error.retry_after:
                    resume = anyio.current_time() + error.retry_after
                    self._held_until = max(self._held_until, resume)
                raise
        finally:
            if holding:
                self._slots.release()

    def _wait(self) -> float:
        now = anyio.current_time()
        held = self._held_until - now
        if held > self._max_wait:
            message = f"not sent: the server asked all callers to wait another {held:.0f} s"
            raise RetryableProviderError(message, status=429, code="held_back", retry_after=held)
        if self._starts and len(self._starts) == self._starts.maxlen:
            return max(held, self._starts[0] + _MINUTE - now)
        return held
