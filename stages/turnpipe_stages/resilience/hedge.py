"""Races a second attempt against one that is slow to start."""

from collections.abc import AsyncIterator
from functools import partial

import anyio

from turnpipe_stages.chain import Flow, HasChain, Send
from turnpipe_stages.tasks import Tasks
from turnpipe_wire.errors import ProviderError
from turnpipe_wire.values.events import Event
from turnpipe_wire.values.request import LLMRequest

from .recovery import WithBackups, check_seconds, for_backup, with_earlier


class Hedge(WithBackups):
    """Starts a second attempt when no output has come in `after` seconds.

    The first to yield output is kept and the other is closed, though both may be billed.
    An attempt that fails before `after` is not replaced: that is for `Retry` and `Fallback`.
    """

    def __init__(self, after: float, backup: HasChain | None = None) -> None:
        check_seconds("Hedge", after=after)
        super().__init__("Hedge", () if backup is None else (backup,))
        self._after = after

    async def __call__(self, request: LLMRequest, send: Send) -> AsyncIterator[Event]:
        winner, first = await self._race(request, send)
        yield first
        async for event in winner:
            yield event

    async def _race(self, request: LLMRequest, send: Send) -> tuple[Flow, Event]:
        attempts: list[Flow] = []
        errors: list[Exception] = []
        winner: tuple[Flow, Event] | None = None

        async def first_event(via: Send, request: LLMRequest) -> tuple[Flow, Event]:
            attempts.append(attempt := via(request))
            return attempt, await anext(attempt)

        second = send, request
        if self._backups:
            second = send.to(self._backups[0]), for_backup(request)
        async with Tasks[tuple[Flow, Event]]() as tasks:
            tasks.start(partial(first_event, send, request))
            finished = None
            with anyio.move_on_after(self._after):
                finished = await tasks.next_finished()
            if finished is None:
                tasks.start(partial(first_event, *second))
            while winner is None and (finished or tasks):
                try:
                    winner = (finished or await tasks.next_finished()).result()
                except Exception as error:
                    errors.append(error)
                finished = None
        for attempt in attempts:
            if winner is None or attempt is not winner[0]:
                await attempt.aclose()
        if winner:
            return winner
        provider_errors = [error for error in errors if isinstance(error, ProviderError)]
        raise with_earlier(provider_errors) if provider_errors else errors[0]
