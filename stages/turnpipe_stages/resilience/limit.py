"""Keeps callers within a provider's limits."""

import os
import time
from collections import deque
from collections.abc import AsyncIterator
from contextvars import ContextVar

import anyio

from turnpipe_stages.chain import Send
from turnpipe_wire.errors import ConfigError, ProviderError, RetryableProviderError
from turnpipe_wire.values.events import Event
from turnpipe_wire.values.request import LLMRequest

from .recovery import FINAL, check_seconds

_MINUTE = 60.0
_HELD_BACK = "held_back"
# The limits whose slots this call holds. A backup that shares one must not wait for a second.
_HOLDING: ContextVar[tuple["Limit", ...]] = ContextVar("turnpipe limits", default=())


class Limit:
    """Caps concurrent calls, and requests in any minute. Callers are served in order.

    Share one among the LLMs that share a quota, on one event loop at a time. The `Retry-After` of
    a 429 holds back the callers that use the same key. While more than `max_wait` seconds of it
    are left, they fail at once.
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
        check_seconds("Limit", max_wait=max_wait)
        self._concurrent = concurrent or 2**62
        self._starts: deque[float] = deque(maxlen=requests_per_minute or 0)
        self._max_wait = max_wait
        # For each account that got a 429, this has the end of its hold and its credentials. An
        # account's number can come from an object's id, which is its own only while it lives.
        self._holds: dict[int, tuple[float, object]] = {}
        self._loop: object = None
        self._process = os.getpid()
        self._slots: anyio.Semaphore

    async def __call__(self, request: LLMRequest, send: Send) -> AsyncIterator[Event]:
        self._bind()
        outer = _HOLDING.get()
        has_slot = self not in outer
        await self._admit(send, has_slot)
        try:
            events, holding = aiter(send(request)), (*outer, self)
            while True:
                token = _HOLDING.set(holding)
                try:
                    event = await anext(events, None)
                finally:
                    _HOLDING.reset(token)
                if event is None:
                    return
                # The reply is over, and its consumer may now make calls of its own.
                if type(event) in FINAL and has_slot:
                    has_slot = False
                    self._slots.release()
                yield event
        except ProviderError as error:
            if error.status == 429 and error.retry_after and error.code != _HELD_BACK:
                self._hold(error, error.retry_after, send)
            raise
        finally:
            if has_slot:
                self._slots.release()

    async def _admit(self, send: Send, needs_slot: bool) -> None:
        """Wait until this call may go out. A call that is held back waits without a slot."""
        account = None
        while True:
            if needs_slot:
                await self._slots.acquire()
            try:
                if self._holds and account is None:
                    client = send.chain.client
                    account = await client.credentials.account(time.monotonic() + client.timeout)
                if await self._take_turn(account):
                    return
            except BaseException:
                if needs_slot:
                    self._slots.release()
                raise
            if needs_slot:
                self._slots.release()
            await anyio.sleep(self._hold_left(account))

    async def _take_turn(self, account: int | None) -> bool:
        """Wait for the rate to allow a request. Return False instead if a hold may apply."""
        if self._hold_left(account):
            return False
        async with self._gate:
            if self._starts and len(self._starts) == self._starts.maxlen:
                await anyio.sleep(max(0, self._starts[0] + _MINUTE - self._now()))
            if (self._holds and account is None) or self._hold_left(account):
                return False
            self._starts.append(self._now())
        return True

    def _hold(self, error: ProviderError, seconds: float, send: Send) -> None:
        exchanges = send.ledger.exchanges
        if failed := [e for e in exchanges if e.error is error] or exchanges:
            account, credentials = failed[-1].account, failed[-1].client.credentials
            until, _ = self._holds.pop(account, (0, None))
            self._holds[account] = max(until, self._now() + seconds), credentials

    def _hold_left(self, account: int | None) -> float:
        now, holds = self._now(), self._holds
        while holds and holds[oldest := next(iter(holds))][0] <= now:
            del holds[oldest]
        left = holds[account][0] - now if account in holds else 0
        if left > self._max_wait:
            message = f"not sent: the server asked this key's callers to wait another {left:.0f} s"
            raise RetryableProviderError(message, status=429, code=_HELD_BACK, retry_after=left)
        return max(left, 0)

    def _bind(self) -> None:
        loop = anyio.lowlevel.current_token().native_token
        if loop is self._loop:
            return
        # After a fork, the calls that held slots are the parent's, and will never free them here.
        is_forked = self._process != os.getpid()
        if self._loop and not is_forked and self._slots.value < self._concurrent:
            raise ConfigError("this Limit is in use on another event loop: give each loop its own")
        # Semaphores belong to no task, so another task may take the stream over.
        self._slots = anyio.Semaphore(self._concurrent, fast_acquire=True)
        self._gate = anyio.Semaphore(1, fast_acquire=True)
        self._clock_offset = time.monotonic() - anyio.current_time()  # Trio's differs in each run.
        self._loop, self._process = loop, os.getpid()

    def _now(self) -> float:
        return anyio.current_time() + self._clock_offset
