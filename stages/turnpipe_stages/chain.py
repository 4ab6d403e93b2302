"""The stage contract.

A stage takes a request and `send`, the rest of the chain, and yields events. It may change the
request on the way out and the events on the way back, or call `send` again. Its stream ends with
exactly one `Done`, or raises. It holds no cancel scope, context token or task-owned lock across a
`yield`, because another task may take the stream over.
"""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack
from types import AsyncGeneratorType
from typing import Any, Protocol, TypeAlias

import anyio
from msgspec import Struct

from turnpipe_wire.values.events import Event
from turnpipe_wire.values.info import LLMModelInfo
from turnpipe_wire.values.request import LLMRequest

Stage: TypeAlias = Callable[[LLMRequest, "Send"], AsyncIterator[Event]]


class Chain(Struct, frozen=True):
    """The first stage is outermost. The last one sends the request and ignores `send`."""

    stages: tuple[Stage, ...]
    info: LLMModelInfo

    def start(self, request: LLMRequest, streaming: bool) -> "Flow":
        return Send(self.info, streaming, self.stages, 0, [])(request)


class HasChain(Protocol):
    @property
    def chain(self) -> Chain: ...


class Send(Struct, eq=False):
    """The rest of the chain. `streaming` is false under `invoke`."""

    info: LLMModelInfo
    streaming: bool
    _stages: tuple[Stage, ...]
    _depth: int
    _opened: list["Flow"]

    def __call__(self, request: LLMRequest) -> "Flow":
        opened: list[Flow] = []
        rest = Send(self.info, self.streaming, self._stages, self._depth + 1, opened)
        flow = Flow(self._stages[self._depth](request, rest).__aiter__(), opened)
        self._opened.append(flow)
        return flow

    def to(self, other: HasChain) -> "Send":
        """A `Send` into the whole chain of another `LLM`, in the same mode."""
        return Send(other.chain.info, self.streaming, other.chain.stages, 0, self._opened)

    def __repr__(self) -> str:
        return f"Send({self.info}, streaming={self.streaming})"


class Flow(Struct, eq=False):
    """The events of one `send`. Closing it closes all below, whether or not those stages do."""

    _events: AsyncIterator[Event]
    _opened: list["Flow"]

    def __aiter__(self) -> AsyncIterator[Event]:
        return self._events  # So that this wrapper costs nothing per event.

    def __anext__(self) -> Awaitable[Event]:
        return self._events.__anext__()

    async def aclose(self) -> None:
        if unfinished := self._unfinished([]):
            with anyio.CancelScope(shield=True):
                async with AsyncExitStack() as stack:
                    for events in reversed(unfinished):
                        stack.push_async_callback(events.aclose)

    def _unfinished(self, found: list[Any]) -> list[Any]:
        events = self._events
        if type(events) is AsyncGeneratorType:
            if events.ag_running:  # It unwinds in the task that is running it.
                return found
            if events.ag_frame is not None:
                found.append(events)
        elif hasattr(events, "aclose"):
            found.append(events)
        for flow in self._opened:
            flow._unfinished(found)
        return found
