"""A blocking interface, for scripts and notebooks. The async one runs in a thread of its own."""

import weakref
from collections.abc import Iterator
from concurrent.futures import wait
from contextlib import ExitStack
from queue import SimpleQueue
from typing import Self

import anyio
from anyio.abc import TaskStatus
from anyio.from_thread import BlockingPortal, start_blocking_portal

from turnpipe_wire.errors import TurnpipeError
from turnpipe_wire.events import Done, Event, PartialValue, response_so_far
from turnpipe_wire.request import LLMRequest, as_request
from turnpipe_wire.response import LLMResponse

from .llm import LLM

_READ_AHEAD = 256


class BlockingLLM:
    """Wraps an `LLM`. It works inside a running event loop too, and from several threads."""

    def __init__(self, llm: LLM) -> None:
        self.llm = llm
        stack = ExitStack()
        self._portal = stack.enter_context(start_blocking_portal())
        stack.callback(self._portal.call, self._portal.stop, True)
        # The loop closes its connections as it ends. A script need not remember to ask.
        self._close = weakref.finalize(self, stack.close)

    def invoke(self, request: LLMRequest | str) -> LLMResponse:
        future = self._open_portal().start_task_soon(self.llm.invoke, request)
        try:
            return future.result()
        finally:
            future.cancel()  # After Ctrl-C, the call must not go on.

    def stream(self, request: LLMRequest | str) -> "BlockingStream":
        """Use with `with`, which sends the request and waits for the first event."""
        return BlockingStream(self, as_request(request))

    def close(self) -> None:
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def _open_portal(self) -> BlockingPortal:
        if not self._close.alive:
            raise TurnpipeError("this BlockingLLM is closed")
        return self._portal


class BlockingStream:
    """A task reads a little ahead, since a round trip between threads costs more than an event."""

    def __init__(self, owner: BlockingLLM, request: LLMRequest) -> None:
        self._owner = owner
        self._request = request
        self._queue: SimpleQueue[Event | anyio.Event | BaseException | None] = SimpleQueue()
        self._seen: list[Event] = []
        self._events: Iterator[Event] | None = None

    @property
    def partial(self) -> LLMResponse:
        info = self._owner.llm.info
        return response_so_far(self._seen, self._request.model or info.model, info.endpoint)

    def __enter__(self) -> Self:
        self._portal = self._owner._open_portal()
        self._task, self._scope = self._portal.start_task(self._pump)
        try:
            if isinstance(first := self._queue.get(), BaseException):
                raise first
        except BaseException:
            self.__exit__()
            raise
        self._events = self._deliver()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._events = iter(())
        if not self._task.done() and self._owner._close.alive:
            self._portal.call(self._scope.cancel)
            wait([self._task])

    def __iter__(self) -> Iterator[Event]:
        if self._events is None:
            raise TurnpipeError("enter the stream first: `with llm.stream(...) as events:`")
        return self._events

    def __next__(self) -> Event:
        return next(iter(self))

    def _deliver(self) -> Iterator[Event]:
        while (entry := self._queue.get()) is not None:
            if isinstance(entry, anyio.Event):
                self._portal.call(entry.set)
            elif isinstance(entry, BaseException):
                raise entry
            else:
                self._seen.append(entry)
                yield entry
                if isinstance(entry, Done):
                    return

    async def _pump(self, *, task_status: TaskStatus[anyio.CancelScope]) -> None:
        queue = self._queue
        last: BaseException = TurnpipeError("the stream was closed")
        try:
            with anyio.CancelScope() as scope:
                task_status.started(scope)
                async with self._owner.llm.stream(self._request) as events:
                    queue.put(None)
                    async for event in events:
                        queue.put(event)
                        # A partial value grows in place, so it must be read before we go on.
                        if queue.qsize() > _READ_AHEAD or type(event) is PartialValue:
                            queue.put(caught_up := anyio.Event())
                            await caught_up.wait()
        except Exception as error:
            last = error
        finally:
            queue.put(last)
