"""The consumer's end of the chain, which holds every stage to "exactly one Done, or an error"."""

from collections.abc import AsyncGenerator, Callable, Coroutine
from typing import Any, Generic, NoReturn, Self, TypeVar

from turnpipe_stages.chain import Chain, Flow
from turnpipe_wire.errors import TurnpipeError
from turnpipe_wire.values.events import Done, Event, response_so_far
from turnpipe_wire.values.request import LLMRequest
from turnpipe_wire.values.response import LLMResponse

E = TypeVar("E")

_NO_DONE = "a stage ended its stream without yielding Done"
_AFTER_DONE = "a stage yielded an event after Done"


async def drain(flow: Flow) -> LLMResponse:
    done = None
    try:
        async for event in flow:
            if done:
                raise TurnpipeError(_AFTER_DONE)
            if type(event) is Done:
                done = event
    finally:
        await flow.aclose()
    if done is None:
        raise TurnpipeError(_NO_DONE)
    return done.response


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

    async def __aexit__(self, *exc_info: object) -> None:
        if self._events and self._events.ag_running:  # type: ignore[attr-defined]
            self._interrupted()  # It is closed by the task that is reading it.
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
    """The events of one call. Leaving its `async with` closes every stage and the connection."""

    def __init__(self, chain: Chain, request: LLMRequest) -> None:
        super().__init__()
        self._chain = chain
        self._request = request
        self._seen: list[Event] = []

    @property
    def partial(self) -> LLMResponse:
        """The response so far, fit for `request.then`. After `Done`, the whole response."""
        info = self._chain.info
        return response_so_far(self._seen, self._request.model or info.model, info.endpoint)

    async def __aenter__(self) -> Self:
        self._open(self._deliver())
        await self._next()
        return self

    async def _deliver(self) -> AsyncGenerator[Event | None, None]:
        """Yields None once the first event is at hand, for `__aenter__` to take.

        `Done` waits until the stages have ended, so that no error can follow it.
        """
        flow = self._chain.start(self._request, streaming=True)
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
        except BaseException:
            self._interrupted()
            raise
        finally:
            await flow.aclose()
        if done is None:
            raise TurnpipeError(_NO_DONE)
        self._seen = [done]
        yield done
