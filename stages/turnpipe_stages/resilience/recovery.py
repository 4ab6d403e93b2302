"""The rule that every recovering stage follows: a consumer never sees output twice unawares."""

from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Sequence
from contextlib import aclosing
from typing import TypeAlias

from turnpipe_stages.chain import Chain, Flow, HasChain
from turnpipe_wire.errors import ConfigError, ProviderError
from turnpipe_wire.values.events import Done, Event, Restart
from turnpipe_wire.values.items import CustomToolCall, ToolCall
from turnpipe_wire.values.request import LLMRequest

# It takes the failures so far, and starts the next attempt or returns None to give up.
NextAttempt: TypeAlias = Callable[[list[ProviderError]], Awaitable["Events | None"]]
Events: TypeAlias = Flow | AsyncGenerator[Event, None]

# Once the consumer has one of these it may act on it, so there is no going back.
FINAL = frozenset({ToolCall, CustomToolCall, Done})


async def recovering(
    attempt: Events, next_attempt: NextAttempt, *, streaming: bool, restart: bool
) -> AsyncIterator[Event]:
    """When nobody is watching, as under `invoke`, events are held until an attempt succeeds."""
    errors: list[ProviderError] = []
    while True:
        held: list[Event] = []
        shown: Event | None = None
        try:
            async with aclosing(attempt):
                async for event in attempt:
                    if streaming:
                        shown = event
                        yield event
                    else:
                        held.append(event)
        except ProviderError as error:
            errors.append(error)
        else:
            for event in held:
                yield event
            return
        can_go_on = shown is None or (restart and type(shown) not in FINAL)
        if not can_go_on or (following := await next_attempt(errors)) is None:
            raise with_earlier(errors)
        if shown is not None:
            yield Restart(str(errors[-1]))
        attempt = following


def with_earlier(errors: list[ProviderError]) -> ProviderError:
    """The last error, with the others attached."""
    *others, last = errors
    others = [error for error in others if error is not last]
    last.earlier = (*(e for error in others for e in (*error.earlier, error)), *last.earlier)
    for error in others:
        last.add_note(f"earlier attempt: {type(error).__name__}: {error}")
    return last


def for_backup(request: LLMRequest) -> LLMRequest:
    """A model's name and `extra` are meant for one server."""
    return request.replace(model=None, extra=None)


def check_seconds(stage: str, **options: object) -> None:
    for name, value in options.items():
        if isinstance(value, bool) or not (isinstance(value, int | float) and value >= 0):
            raise ConfigError(f"{stage}: {name} must be a number of seconds, 0 or more")


class WithBackups:
    """A stage that may send a request to other LLMs."""

    def __init__(self, stage: str, backups: Sequence[HasChain]) -> None:
        if not all(hasattr(backup, "chain") for backup in backups):
            raise ConfigError(f"{stage}: a backup is an LLM")
        self._backups = backups


def chain_and_backups(chain: Chain) -> list[Chain]:
    """Return *chain*, the chains of its stages' backups, and so on down."""
    chains = [chain]
    stages: Sequence[object] = chain.stages
    for stage in stages:
        for backup in stage._backups if isinstance(stage, WithBackups) else ():
            chains += chain_and_backups(backup.chain)
    return chains
