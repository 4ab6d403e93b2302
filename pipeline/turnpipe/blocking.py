"""A blocking interface, for scripts and notebooks. The async one runs in a thread of its own."""

import atexit
import inspect
import os
import sys
import threading
from collections.abc import Awaitable, Callable, Collection, Iterable
from concurrent.futures import Future, wait
from queue import SimpleQueue
from typing import Any, Self, TypeVar, Unpack

import anyio
from anyio.abc import TaskStatus
from anyio.from_thread import BlockingPortal

from turnpipe_stages.ledger import Ledger
from turnpipe_wire.errors import ConfigError, TurnpipeError
from turnpipe_wire.values.events import Done, Event, PartialValue
from turnpipe_wire.values.info import TokenCount
from turnpipe_wire.values.request import LLMRequest, as_request
from turnpipe_wire.values.response import LLMResponse

from .config.options import ViewOptions
from .llm import LLM
from .stream import EventStream, partial_response
from .tools.loop import BeforeTurn, RunDone
from .tools.run import run_tools
from .tools.toolbox import ToolFunction, ToolStage, in_thread

T = TypeVar("T")

_READ_AHEAD = 256
# By process id, since a thread does not survive a fork.
_portals: dict[int, Future[BlockingPortal]] = {}


def _portal() -> BlockingPortal:
    """One event loop serves every `BlockingLLM`, so that they can share a `Limit`."""
    monkey = sys.modules.get("gevent.monkey")
    if monkey and monkey.is_module_patched("threading"):
        # Its loop would run in a greenlet of this thread, where Django and others would see it.
        raise ConfigError("BlockingLLM needs a real thread, and gevent has patched threading")
    started: Future[BlockingPortal] = Future()
    portal = _portals.setdefault(os.getpid(), started)
    if portal is started:
        thread = threading.Thread(target=anyio.run, args=[_serve, started], daemon=True)
        thread.start()
        atexit.register(_stop, thread, started.result())
    return portal.result()


async def _serve(started: Future[BlockingPortal]) -> None:
    async with BlockingPortal() as portal:
        started.set_result(portal)
        await portal.sleep_until_stopped()


def _stop(thread: threading.Thread, portal: BlockingPortal) -> None:
    if thread.is_alive():
        portal.call(portal.stop, True)
        thread.join()


def _wait_for(start: Callable[[], Awaitable[T]]) -> T:
    future = _portal().start_task_soon(start)
    try:
        return future.result()
    finally:
        future.cancel()  # After Ctrl-C, the call must not go on.


def _off_the_loop(function: Any) -> Any:
    """A sync hook must not block the one event loop, which every thread's calls need."""
    if not callable(function) or inspect.iscoroutinefunction(function):
        return function

    async def hook(*arguments: Any) -> Any:
        value = await in_thread(function, *arguments)
        return await value if inspect.isawaitable(value) else value

    return hook


class BlockingLLM:
    """An `LLM` for code that is not async. It works in a notebook, and from several threads."""

    def __init__(self, llm: LLM) -> None:
        if not isinstance(llm, LLM):
            raise ConfigError("BlockingLLM wraps an LLM: write BlockingLLM(LLM(...))")
        self.llm = llm

    def with_options(self, model: str | None = None, **options: Unpack[ViewOptions]) -> Self:
        """Return a view with some options changed, as `LLM.with_options` does."""
        return type(self)(self.llm.with_options(model, **options))

    def invoke(self, request: LLMRequest | str) -> LLMResponse:
        """Return the whole reply, as `LLM.invoke` does."""
        return _wait_for(lambda: self.llm.invoke(request))

    def count_tokens(self, request: LLMRequest | str) -> TokenCount:
        """Return the size of a request's prompt, as `LLM.count_tokens` does."""
        return _wait_for(lambda: self.llm.count_tokens(request))

    def discover(self) -> Self:
        """Return a view with what the server says of itself, as `LLM.discover` does."""
        return type(self)(_wait_for(self.llm.discover))

    def run_tools(
        self,
        request: LLMRequest | str,
        functions: Iterable[ToolFunction],
        *,
        max_turns: int = 20,
        tool_stages: Iterable[ToolStage] = (),
        resume: bool = False,
        before_turn: BeforeTurn | None = None,
        parallel: bool | Collection[str] = False,
        tool_timeout: float | None = None,
    ) -> RunDone:
        """Let the model call *functions* until it answers, as `run_tools` does.

        A sync stage or *before_turn* runs in a thread, so it may wait for input or call a model.
        """
        if isinstance(tool_stages, Iterable):
            tool_stages = [_off_the_loop(stage) for stage in tool_stages]
        run = run_tools(
            self.llm,
            request,
            functions,
            max_turns=max_turns,
            tool_stages=tool_stages,
            resume=resume,
            before_turn=_off_the_loop(before_turn),
            parallel=parallel,
            tool_timeout=tool_timeout,
        )
        try:
            return _wait_for(lambda: run)
        except KeyboardInterrupt as interrupt:
            vars(interrupt).update(history=run.history, usage=run.usage)
            raise

    def stream(self, request: LLMRequest | str) -> "BlockingStream":
        """Use with `with`, which sends the request and waits for the first event."""
        return BlockingStream(self.llm, as_request(request))

    def close(self) -> None:
        """Close the idle connections. Calls in flight, in any thread, are left to finish."""
        _portal().call(self.llm.aclose)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()


class BlockingStream:
    """A task reads a little ahead, since a round trip between threads costs more than an event."""

    def __init__(self, llm: LLM, request: LLMRequest) -> None:
        self._llm = llm
        self._request = request
        self._queue: SimpleQueue[Any] = SimpleQueue()
        self._seen: list[Event] = []
        self._ledger = Ledger(as_stream=True)
        self._readable = False

    @property
    def partial(self) -> LLMResponse:
        """The response so far, with its usage. After `Done`, all of it."""
        return partial_response(self._seen, self._llm.chain, self._request, self._ledger)

    def __enter__(self) -> Self:
        self._portal = _portal()
        self._task, self._scope = self._portal.start_task(self._pump)
        try:
            if isinstance(first := self._queue.get(), BaseException):
                raise first
        except BaseException:
            self.__exit__()
            raise
        self._readable = True
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._readable = False
        if not self._task.done():
            self._portal.call(self._scope.cancel)
            wait([self._task])

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Event:
        if self._seen and type(self._seen[-1]) is Done:
            raise StopIteration
        if not self._readable:
            raise TurnpipeError("a stream is read inside its `with`, until it ends or fails")
        while isinstance(entry := self._queue.get(), anyio.Event):
            self._portal.call(entry.set)
        if isinstance(entry, BaseException):
            self._readable = False
            raise entry
        event: Event = entry
        self._seen.append(event)
        return event

    async def _pump(self, *, task_status: TaskStatus[anyio.CancelScope]) -> None:
        queue = self._queue
        last: BaseException = TurnpipeError("the stream was closed")
        try:
            with anyio.CancelScope() as scope:
                task_status.started(scope)
                async with EventStream(self._llm.chain, self._request, self._ledger) as events:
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
