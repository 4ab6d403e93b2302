"""The consumer's end of the chain, which holds every stage to "exactly one Done, or an error"."""

from collections.abc import AsyncGenerator, Callable, Coroutine
from typing import Any, Generic, NoReturn, Self, TypeVar

from turnpipe_stages.chain import Chain
from turnpipe_stages.ledger import Exchange, Ledger
from turnpipe_wire.decode.signals import DraftItem
from turnpipe_wire.errors import ProviderError, TurnpipeError
from turnpipe_wire.values.events import Done, Event, response_so_far
from turnpipe_wire.values.request import LLMRequest
from turnpipe_wire.values.response import LLMResponse, Usage

E = TypeVar("E")

_NO_DONE = "a stage ended its stream without yielding Done"
_AFTER_DONE = "a stage yielded an event after Done"


async def response_of(chain: Chain, request: LLMRequest, ledger: Ledger) -> LLMResponse:
    """Run a call whose deltas nobody watches, and return its response."""
    flow = chain.start(request, ledger, streaming=False)
    done = None
    try:
        async for event in flow:
            if done:
                raise TurnpipeError(_AFTER_DONE)
            if type(event) is Done:
                done = event
    except BaseException as error:
        if isinstance(error, ProviderError):
            _list_discarded(error, ledger)
        await flow.aclose()
        raise
    if chain.has_user_stages:  # turnpipe's own stages read each flow to its end.
        await flow.aclose()
    if done is None:
        raise TurnpipeError(_NO_DONE)
    # An attempt may have ended after the one that won.
    return ledger.with_discarded(done.response) if len(ledger.exchanges) > 1 else done.response


def _list_discarded(error: ProviderError, ledger: Ledger) -> None:
    error.partial = error.partial and ledger.with_discarded(error.partial)


def partial_response(
    seen: list[Event], chain: Chain, request: LLMRequest, ledger: Ledger
) -> LLMResponse:
    """Fold the events that a consumer has seen, and add the usage that has been reported."""
    response = response_so_far(seen, request.model or chain.info.model, chain.info.endpoint)
    return response if seen and type(seen[-1]) is Done else ledger.with_usage_so_far(response)


async def _not_entered() -> NoReturn:
    raise TurnpipeError("enter the stream first, with `async with`")


class GuardedStream(Generic[E]):
    """A generator that is read only inside its `async with`.

    A cancelled generator simply ends, which would pass for the end of a whole reply. So a subclass
    calls `_interrupted` then, and reading on is an error.
    """

    _events: AsyncGenerator[Any, None] | None = None

    def __init__(self) -> None:
        self._next: Callable[[], Coroutine[Any, Any, Any]] = _not_entered

    def _open(self, events: AsyncGenerator[Any, None]) -> None:
        if self._events:
            raise TurnpipeError("a stream can be entered only once")
        self._events, self._next = events, events.__anext__

    def _interrupted(self) -> None:
        self._next = self._refuse

    def _abandon(self) -> None:
        """Stop what another task is waiting for in a read."""

    async def __aexit__(self, *exc_info: object) -> None:
        if self._events and self._events.ag_running:  # type: ignore[attr-defined]
            self._interrupted()
            self._abandon()  # The task that is reading then gets an error, and closes the stages.
        elif self._events:
            await self._events.aclose()

    def __aiter__(self) -> Self:
        return self

    def __anext__(self) -> Coroutine[Any, Any, E]:
        return self._next()

    async def _refuse(self) -> NoReturn:
        await self.__aexit__()
        raise TurnpipeError("the stream was closed, or a read of it was cancelled, before its end")


class EventStream(GuardedStream[Event]):
    """The events of one call, from `llm.stream`. Iterate over it inside `async with`.

    It ends with exactly one `Done`, or raises. Leaving the block closes every stage and the
    connection.
    """

    def __init__(
        self, chain: Chain, request: LLMRequest, ledger: Ledger | None = None, watched: bool = True
    ) -> None:
        super().__init__()
        self._ledger = ledger or Ledger(as_stream=True)
        self._watched = watched
        self._chain = chain
        self._request = request
        self._seen: list[Event] = []

    @property
    def partial(self) -> LLMResponse:
        """The response so far, with its usage, fit for `request.then`. After `Done`, all of it."""
        return partial_response(self._seen, self._chain, self._request, self._ledger)

    async def __aenter__(self) -> Self:
        self._open(self._deliver())
        await self._next()
        return self

    def _abandon(self) -> None:
        self._ledger.abandon()

    async def _deliver(self) -> AsyncGenerator[Event | None, None]:
        """Yield None once the first event is at hand, for `__aenter__` to take.

        `Done` waits until the stages have ended, so that no error can follow it.
        """
        flow = self._chain.start(self._request, self._ledger, self._watched)
        record = self._seen.append
        entered, done = False, None
        try:
            async for event in flow:
                if not entered:
                    entered = True
                    yield None
                if done:
                    raise TurnpipeError(_AFTER_DONE)
                if type(event) is Done:
                    done = event
                else:
                    record(event)
                    yield event
        except BaseException as error:
            self._interrupted()
            if isinstance(error, ProviderError):
                _list_discarded(error, self._ledger)
            raise
        finally:
            await flow.aclose()
        if done is None:
            raise TurnpipeError(_NO_DONE)
        if len(self._ledger.exchanges) > 1:  # An attempt may have ended after the one that won.
            done = Done(self._ledger.with_discarded(done.response))
        self._seen = [done]
        yield done


class StreamSource:
    """What lies behind an `EventStream`, for code that passes its reply on to another client."""

    def __init__(self, stream: EventStream) -> None:
        self.request = stream._request
        self.model = self.request.model or stream._chain.info.model
        self.is_entered = stream._events is not None
        self._ledger = stream._ledger

    @property
    def usage(self) -> Usage:
        """The sum of what the servers have reported so far."""
        return self._ledger.usage

    @property
    def has_answered(self) -> bool:
        """Whether a server has accepted the request, though it may have sent no event yet."""
        return bool(self._accepted())

    def last_of_read(self) -> object:
        """Return the event after which the stream will wait for its server, if that is known."""
        if exchanges := self._ledger.exchanges:
            reader = exchanges[-1].reader
            if reader.latest and reader.decoder.state == "reading":
                return reader.latest[-1]
        return None

    def output(self) -> list[DraftItem]:
        """Return what the decoder has read so far. It may be ahead of the events."""
        accepted = self._accepted()
        candidates = [exchange for exchange in accepted if exchange.ended is None] or accepted
        if len(candidates) != 1:  # Only the response can say which of them won.
            return []
        decoder = candidates[0].reader.decoder
        return decoder.without_surrogates(decoder.output())

    def _accepted(self) -> list[Exchange]:
        return [
            exchange
            for exchange in self._ledger.exchanges
            if exchange.was_accepted and not exchange.error
            if exchange.ended is None or exchange.outcome == "done"
        ]
