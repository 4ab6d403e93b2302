"""The worker's side. The LLM and its key live here, and never enter a workflow's history."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from datetime import timedelta
from typing import Any

from temporalio import activity
from temporalio.exceptions import ApplicationError

from turnpipe_wire.errors import ProviderError, RequestError, TurnpipeError, is_transient
from turnpipe_wire.values.events import Restart
from turnpipe_wire.values.items import Call, ToolResult
from turnpipe_wire.values.request import LLMRequest
from turnpipe_wire.values.response import LLMResponse
from turnpipe_wire.values.tools import CustomTool, Tool

from ..llm import LLM
from ..tools.run import RunEvent
from ..tools.toolbox import Toolbox, ToolFunction
from .converter import check_size

CALL_MODEL = "turnpipe.call_model"
RUN_TOOL = "turnpipe.run_tool"
LIST_TOOLS = "turnpipe.list_tools"

OnEvent = Callable[[RunEvent], object]


class Activities:
    """*on_event*, sync or async, gets the live events and results, with `Restart` before a retry.

    It runs inside the activity, so `temporalio.activity.info()` says which workflow they are for.
    """

    def __init__(
        self, llm: LLM, functions: Iterable[ToolFunction] = (), on_event: OnEvent | None = None
    ) -> None:
        self._llm = llm
        self._toolbox = Toolbox(functions)
        self._on_event = on_event

    @property
    def all(self) -> list[Callable[..., Any]]:
        return [self.call_model, self.run_tool, self.list_tools]

    @activity.defn(name=CALL_MODEL)
    async def call_model(self, request: LLMRequest) -> LLMResponse:
        info = activity.info()
        request = request.replace(cache_key=request.cache_key or info.workflow_id)
        try:
            async with _heartbeating():
                if info.attempt > 1:
                    await self._emit(Restart(f"attempt {info.attempt}"))
                async with self._llm.stream(request) as events:
                    async for event in events:
                        await self._emit(event)
            check_size(events.partial, "the response")
        except TurnpipeError as error:
            raise _failure(error) from None
        except Exception as error:  # A fault in a stage: another paid call will not mend it.
            kind = type(error).__name__
            raise ApplicationError(str(error), type=kind, non_retryable=True) from error
        return events.partial

    @activity.defn(name=RUN_TOOL)
    async def run_tool(self, call: Call) -> ToolResult:
        async with _heartbeating():
            result = await self._toolbox.run(call)
            try:
                check_size(result, "The tool ran, but its result")
            except RequestError as error:
                result = ToolResult(call.id, str(error), is_error=True)
            await self._emit(result)
        return result

    @activity.defn(name=LIST_TOOLS)
    async def list_tools(self) -> list[Tool | CustomTool]:
        return self._toolbox.tools

    async def _emit(self, event: RunEvent) -> None:
        try:
            if self._on_event and inspect.isawaitable(pending := self._on_event(event)):
                await pending
        except Exception:  # A viewer that has gone must not cost a reply, or rerun a tool.
            activity.logger.exception("on_event failed")


@asynccontextmanager
async def _heartbeating() -> AsyncIterator[None]:
    """On a clock, as a model may be silent for minutes. Cancellation arrives by heartbeat too."""
    timeout = activity.info().heartbeat_timeout or timedelta(seconds=30)

    async def beat() -> None:
        while True:
            activity.heartbeat()
            await asyncio.sleep(timeout.total_seconds() / 4)

    task = asyncio.create_task(beat())
    try:
        yield
    finally:
        task.cancel()


def _failure(error: TurnpipeError) -> ApplicationError:
    kind = type(error).__name__
    if not isinstance(error, ProviderError):
        return ApplicationError(str(error), type=kind, non_retryable=True)
    fields = ("status", "code", "request_id", "retry_after", "quota_exhausted")
    wait = error.retry_after and timedelta(seconds=min(error.retry_after, 365 * 24 * 3600))
    return ApplicationError(
        str(error),
        {field: getattr(error, field) for field in fields},
        type=kind,
        non_retryable=not is_transient(error),
        next_retry_delay=wait or None,
    )
