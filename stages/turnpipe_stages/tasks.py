"""Background tasks that are cancelled gently, and that may run while a generator is suspended.

An anyio task group would do neither. It may not span a `yield`, and on asyncio it cancels every
`await` of a cancelled task, so a `finally` block that rolls something back is cut short. These
tasks are cancelled as their own library does it: once on asyncio, and by a scope on trio.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from contextvars import copy_context
from typing import Generic, TypeVar

import anyio

T = TypeVar("T")


class Task(Generic[T]):
    """One function that `Tasks` has started."""

    _value: T
    cancel: Callable[[], object]

    def __init__(self) -> None:
        self.error: BaseException | None = asyncio.CancelledError()  # It may never get to start.

    def result(self) -> T:
        """Return what the finished function returned, or raise what it raised."""
        if self.error is not None:
            raise self.error
        return self._value

    async def run(self, function: Callable[[], Awaitable[T]]) -> None:
        try:
            self._value, self.error = await function(), None
        except BaseException as error:  # A SystemExit that left the task would stop the loop.
            self.error = error


class Tasks(Generic[T]):
    """A set of running functions. Leaving its `async with` cancels them and waits for them."""

    def __init__(self) -> None:
        self.cancelled = False
        self._running: dict[Task[T], object] = {}
        self._finished: deque[Task[T]] = deque()
        self._changed: anyio.Event | None = None

    def __len__(self) -> int:
        """The number of tasks that `next_finished` has yet to give."""
        return len(self._running) + len(self._finished)

    def start(self, function: Callable[[], Awaitable[T]]) -> Task[T]:
        task: Task[T] = Task()
        if anyio.get_cancelled_exc_class() is asyncio.CancelledError:
            self._running[task] = native = asyncio.create_task(task.run(function))
            native.add_done_callback(lambda _: self._finish(task))
            task.cancel = native.cancel
        else:
            from trio.lowlevel import spawn_system_task

            scope = anyio.CancelScope()

            async def run() -> None:
                with scope:
                    await task.run(function)
                self._finish(task)

            self._running[task] = spawn_system_task(run, context=copy_context())
            task.cancel = scope.cancel
        return task

    async def next_finished(self) -> Task[T]:
        while not self._finished:
            await self._change()
        return self._finished.popleft()

    def cancel(self) -> None:
        if not self.cancelled:
            self.cancelled = True
            for task in self._running:
                task.cancel()

    async def __aenter__(self) -> "Tasks[T]":
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        if self._running:
            self.cancel()
            with anyio.CancelScope(shield=True):
                while self._running:
                    await self._change()

    def _finish(self, task: Task[T]) -> None:
        del self._running[task]
        self._finished.append(task)
        if self._changed:
            self._changed.set()

    async def _change(self) -> None:
        self._changed = anyio.Event()
        await self._changed.wait()
