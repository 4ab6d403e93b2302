"""The consumer's end of the chain, which holds every stage to "exactly one Done, or an error"."""

from collections.abc import AsyncGenerator, AsyncIterator, Awaitable
from typing import Any, Self

from turnpipe_stages.chain import Chain, Flow
from turnpipe_wire.errors import TurnpipeError
from turnpipe_wire.events import Done, Event, response_so_far
from turnpipe_wire.request import LLMRequest
from turnpipe_wire.response import LLMResponse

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


class EventStream:
    """The events of one call. Leaving its `async with` closes every stage and the connection."""

    def __init__(self, chain: Chain, request: LLMRequest) -> None:
        self._chain = chain
        self._request = request
        self._seen: list[Event] = []
        self._events: AsyncGenerator[Any, None] | None = None

    @property
    def partial(self) -> LLMResponse:
        """The response so far, fit for `request.then`. After `Done`, the whole response."""
        info = self._chain.info
        return response_so_far(self._seen, self._request.model or info.model, info.endpoint)

    async def __aenter__(self) -> Self:
        if self._events:
            raise TurnpipeError("a stream can be entered once: call llm.stream again")
        self._events = self._deliver()
        await anext(self._events)
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        if self._events and not self._events.ag_running:  # type: ignore[attr-defined]
            await self._events.aclose()

    def __aiter__(self) -> AsyncIterator[Event]:
        if self._events is None:
            raise TurnpipeError("enter the stream first: `async with llm.stream(...) as events:`")
        return self._events

    def __anext__(self) -> Awaitable[Event]:
        return self.__aiter__().__anext__()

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
        finally:
            await flow.aclose()
        if done is None:
            raise TurnpipeError(_NO_DONE)
        self._seen = [done]
        yield done
