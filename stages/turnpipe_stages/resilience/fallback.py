"""Moves on to another LLM when one fails."""

import logging
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing

from turnpipe_stages.chain import HasChain, Send
from turnpipe_wire.errors import (
    ConfigError,
    ProviderError,
    RequestError,
    RetryableProviderError,
    TruncatedStreamError,
    is_transient,
)
from turnpipe_wire.values.events import Event
from turnpipe_wire.values.request import LLMRequest

from .recovery import Events, WithBackups, for_backup, recovering

log = logging.getLogger("turnpipe")

_REFUSED = "backup_refused"


async def _ask(backup: Send, request: LLMRequest) -> AsyncGenerator[Event, None]:
    """A request outside a backup's profile is one more failure, and must not hide the first."""
    try:
        async with aclosing(backup(for_backup(request))) as events:
            async for event in events:
                yield event
    except RequestError as error:
        problem = f"the backup {backup.info.model} cannot take this request: {error}"
        raise ProviderError(problem, code=_REFUSED) from None


def _unavailable(error: ProviderError) -> bool:
    # A server that says not to send the request to it again says nothing of another.
    is_outage = isinstance(error, RetryableProviderError | TruncatedStreamError)
    return is_outage or is_transient(error) or error.quota_exhausted


class Fallback(WithBackups):
    """Tries each backup in turn, with its own model, key, profile and stages.

    `on` says which errors to act on: by default those that `Retry` would, and an exhausted quota.
    A stream that has yielded output moves on only with `restart`, which emits `Restart` first.
    Whoever made a backup closes it.
    """

    def __init__(
        self,
        backup: HasChain,
        *more: HasChain,
        on: Callable[[ProviderError], bool] = _unavailable,
        restart: bool = False,
    ) -> None:
        super().__init__("Fallback", (backup, *more))
        if not callable(on):
            raise ConfigError("Fallback: `on` is a function that takes the error")
        self._on = on
        self._restart = restart

    def __call__(self, request: LLMRequest, send: Send) -> AsyncIterator[Event]:
        async def move_on(errors: list[ProviderError]) -> Events | None:
            wanted = errors[-1].code == _REFUSED or self._on(errors[-1])
            if len(errors) > len(self._backups) or not wanted:
                return None
            backup = send.to(self._backups[len(errors) - 1])
            log.info("falling back to %s after: %s", backup.info.model, errors[-1])
            return _ask(backup, request)

        return recovering(send(request), move_on, streaming=send.streaming, restart=self._restart)
