"""Races a second attempt against one that is slow to start."""

from collections.abc import AsyncIterator

import anyio

from turnpipe_stages.chain import Flow, HasChain, Send
from turnpipe_wire.errors import ProviderError
from turnpipe_wire.values.events import Event
from turnpipe_wire.values.request import LLMRequest

from .recovery import check_backups, check_seconds, for_backup, with_earlier


class Hedge:
    """Starts a second attempt when no output has come in `after` seconds.

    The first to yield output is kept and the other is closed, though both may be billed.
    An attempt that fails before `after` is not replaced: that is for `Retry` and `Fallback`.
    """

    def __init__(self, after: float, backup: HasChain | None = None) -> None:
        check_seconds("Hedge", after=after)
        if backup is not None:
            check_backups("Hedge", backup)
        self._after = after
        self._backup = backup

    async def __call__(self, request: LLMRequest, send: Send) -> AsyncIterator[Event]:
        winner, first = await self._race(request, send)
        yield first
        async for event in winner:
            yield event

    async def _race(self, request: LLMRequest, send: Send) -> tuple[Flow, Event]:
        """The task group ends before anything is yielded, so no scope spans a yield."""
        attempts: list[Flow] = []
        finishers: list[tuple[Flow, Event]] = []
        errors: list[Exception] = []
        running = 0

        async def run(delay: float, via: Send, request: LLMRequest) -> None:
            nonlocal running
            if delay:
                await anyio.sleep(delay)
            running += 1
            try:
                attempts.append(attempt := via(request))
                finishers.append((attempt, await anext(attempt)))
            except Exception as error:  # Raised below, so that no ExceptionGroup wraps it.
                errors.append(error)
            running -= 1
            if finishers or not running:
                group.cancel_scope.cancel()

        second = (send.to(self._backup), for_backup(request)) if self._backup else (send, request)
        async with anyio.create_task_group() as group:
            group.start_soon(run, self._after, *second)
            await run(0, send, request)
        for attempt in attempts:
            if not finishers or attempt is not finishers[0][0]:
                await attempt.aclose()
        if finishers:
            return finishers[0]
        provider_errors = [error for error in errors if isinstance(error, ProviderError)]
        raise with_earlier(provider_errors) if provider_errors else errors[0]
