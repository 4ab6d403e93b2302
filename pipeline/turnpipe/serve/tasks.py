"""Runs a request's work beside the tasks that look after its client."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeAlias, TypeVar

import anyio

T = TypeVar("T")
# A helper returns only when the client has left.
Helper: TypeAlias = Callable[[], Awaitable[None]]


class ClientLeftError(Exception):
    pass


def new_event() -> asyncio.Event | anyio.Event:
    return asyncio.Event() if asyncio._get_running_loop() else anyio.Event()


async def while_client_stays(work: Coroutine[Any, Any, T], *helpers: Helper) -> T:
    """Return the result of *work*, or cancel it and raise `ClientLeftError` if a helper ends.

    On asyncio the helpers are bare tasks, as a task group would add a third to a small call's CPU.
    """
    if (loop := asyncio._get_running_loop()) is None:
        return await _in_task_group(work, helpers)
    with anyio.CancelScope() as scope:
        tasks = [loop.create_task(_then_cancel(helper, scope)) for helper in helpers]
        try:
            return await work
        finally:
            for task in tasks:
                task.cancel()
    raise ClientLeftError


async def _in_task_group(work: Awaitable[T], helpers: tuple[Helper, ...]) -> T:
    failure: Exception = ClientLeftError()
    async with anyio.create_task_group() as group:
        for helper in helpers:
            group.start_soon(_then_cancel, helper, group.cancel_scope)
        try:
            return await work
        except Exception as error:  # The task group would wrap it.
            failure = error
        finally:
            group.cancel_scope.cancel()
    raise failure


async def _then_cancel(helper: Helper, scope: anyio.CancelScope) -> None:
    try:
        await helper()
    except ClientLeftError:
        pass
    except Exception:
        scope.cancel()
        raise
    scope.cancel()
