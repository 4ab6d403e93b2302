"""Keeps callers within a provider's limits."""

import math
import time
from collections import deque
from collections.abc import AsyncIterator
from contextvars import ContextVar

import anyio

from turnpipe_stages.chain import Send
from turnpipe_wire.errors import ConfigError, ProviderError, RetryableProviderError
from turnpipe_wire.values.events import Event
from turnpipe_wire.values.request import LLMRequest

from .recovery import FINAL

_MINUTE = 60.0
# The limits whose slots this call holds. A backup that shares one must not wait for a second.
_HOLDING: ContextVar[tuple["Limit", ...]] = ContextVar("turnpipe limits", default=())


class Limit:
    """Caps concurrent calls, and requests in any minute. Callers are served in order.

    Share one among the LLMs that share a quota, on one event loop at a time. A 429's `Retry-After`
    holds back all callers; while more than `max_wait` seconds of it are left, they fail at once.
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
        self._concurrent = concurrent or 2**62
        self._starts: deque[float] = deque(maxlen=requests_per_minute or 0)
        self._max_wait = max_wait
        self._held_until = -math.inf
        self._loop: object = None
        self._slots: anyio.Semaphore

    async def __call__(self, request: LLMRequest, send: Send) -> AsyncIterator[Event]:
        self._bind()
        outer = _HOLDING.get()
        if has_slot := self not in outer:
            await self._slots.acquire()
        try:
            async with self._gate:
                while (wait := self._wait()) > 0:
                    await anyio.sleep(wait)
                self._starts.append(self._now())
            events, holding = aiter(send(request)), (*outer, self)
            while event := await self._next(events, holding):
                # The reply is over, and its consumer may now make calls of its own.
                if type(event) in FINAL and has_slot:
                    has_slot = False
                    self._slots.release()
                yield event
        finally:
            if has_slot:
                self._slots.release()

    async def _next(
        self, events: AsyncIterator[Event], holding: tuple["Limit", ...]
    ) -> Event | None:
        token = _HOLDING.set(holding)
        try:
            return await anext(events, None)
        except ProviderError as error:
            if error.status == 429 and error.retry_after:
                self._held_until = max(self._held_until, self._now() + error.retry_after)
            raise
        finally:
            _HOLDING.reset(token)

    def _bind(self) -> None:
        loop = anyio.lowlevel.current_token().native_token
        if loop is self._loop:
            return
        if self._loop and self._slots.value < self._concurrent:
            raise ConfigError("this Limit is in use on another event loop: give each loop its own")
        # Semaphores belong to no task, so another task may take the stream over.
        self._slots = anyio.Semaphore(self._concurrent, fast_acquire=True)
        self._gate = anyio.Semaphore(1, fast_acquire=True)
        self._clock_offset = time.monotonic() - anyio.current_time()  # Trio's differs in each run.
        self._loop = loop

    def _now(self) -> float:
        return anyio.current_time() + self._clock_offset

    def _wait(self) -> float:
        now = self._now()
        held = self._held_until - now
        if held > self._max_wait:
            message = f"not sent: the server asked all callers to wait another {held:.0f} s"
            raise RetryableProviderError(message, status=429, code="held_back", retry_after=held)
        if self._starts and len(self._starts) == self._starts.maxlen:
            return max(held, self._starts[0] + _MINUTE - now)
        return held
