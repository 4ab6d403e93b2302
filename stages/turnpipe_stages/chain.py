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
from msgspec.structs import replace

from turnpipe_wire.client import WireClient
from turnpipe_wire.decode.signals import WireEvent
from turnpipe_wire.values.events import Event
from turnpipe_wire.values.info import LLMModelInfo
from turnpipe_wire.values.request import LLMRequest

from .ledger import Exchange, Ledger, OnAttempt

Stage: TypeAlias = Callable[[LLMRequest, "Send"], AsyncIterator[Event]]
WireStage: TypeAlias = Callable[[LLMRequest, "Send"], AsyncIterator[WireEvent]]


class Chain(Struct, frozen=True):
    """An LLM's stages. The first is outermost, and the last sends the request through `client`."""

    stages: tuple[Stage | WireStage, ...]
    info: LLMModelInfo
    client: WireClient
    has_user_stages: bool  # This counts wire stages too.
    has_wire_stages: bool
    on_attempt: tuple[OnAttempt, ...]

    def start(self, request: LLMRequest, ledger: Ledger, streaming: bool) -> "Flow":
        return Send(streaming, self, ledger, [], 0, [])(request)


class HasChain(Protocol):
    @property
    def chain(self) -> Chain: ...


class Send(Struct, eq=False):
    """The rest of the chain, as a stage is given it. Call it with a request to get the events.

    `streaming` says whether a consumer sees the deltas as they come, which under `invoke` it does
    not. Its other attributes, apart from `info` and `to`, are for turnpipe's own stages.
    """

    streaming: bool
    chain: Chain
    ledger: Ledger
    # The requests that have gone out below the nearest `normalize_finish`.
    exchanges: list[Exchange]
    _depth: int
    _opened: list["Flow"]

    @property
    def info(self) -> LLMModelInfo:
        """The model and the endpoint at the end of this chain."""
        return self.chain.info

    def __call__(self, request: LLMRequest) -> "Flow":
        chain, depth = self.chain, self._depth
        rest = Send(self.streaming, chain, self.ledger, self.exchanges, depth + 1, [])
        flow = chain.stages[depth](request, rest)
        # A stage with nothing to do has returned the flow below it, which needs no wrapper.
        if type(flow) is not Flow:
            flow = Flow(flow.__aiter__(), rest._opened)
        self._opened.append(flow)
        return flow

    def to(self, other: HasChain) -> "Send":
        """Return a `Send` into the whole chain of another `LLM`, such as a backup."""
        own = self.chain.on_attempt
        listeners = (*own, *(f for f in other.chain.on_attempt if f not in own))
        chain = replace(other.chain, on_attempt=listeners)
        return Send(self.streaming, chain, self.ledger, [], 0, self._opened)

    def __repr__(self) -> str:
        return f"Send({self.info}, streaming={self.streaming})"


class Flow(Struct, eq=False):
    """The events of one `send`. Closing it closes all below, whether or not those stages do."""

    # Wire stages get wire events here too, so the type of an event is left open.
    _events: AsyncIterator[Any]
    _opened: list["Flow"]

    def __aiter__(self) -> AsyncIterator[Any]:
        return self._events  # This way the wrapper costs nothing for each event.

    def __anext__(self) -> Awaitable[Any]:
        return self._events.__anext__()

    async def aclose(self) -> None:
        flows, unfinished = [self], []
        for flow in flows:  # The list grows on the way, so an outer stage is closed first.
            events: Any = flow._events
            if type(events) is AsyncGeneratorType:
                if events.ag_running:  # It unwinds in the task that is running it.
                    continue
                if events.ag_frame is not None:
                    unfinished.append(events)
            elif hasattr(events, "aclose"):
                unfinished.append(events)
            flows += flow._opened
        if unfinished:
            with anyio.CancelScope(shield=True):
                async with AsyncExitStack() as stack:
                    for events in reversed(unfinished):
                        stack.push_async_callback(events.aclose)
