"""The worker's side. The LLM and its key live here, and never enter a workflow's history."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from datetime import timedelta
from functools import partial
from typing import Any

from msgspec.structs import replace
from temporalio import activity
from temporalio.exceptions import ApplicationError

from turnpipe_stages.ledger import Ledger
from turnpipe_stages.tasks import Tasks
from turnpipe_wire.errors import (
    InvalidOutputError,
    Pause,
    ProviderError,
    RequestError,
    TurnpipeError,
    is_transient,
)
from turnpipe_wire.values.base import Value
from turnpipe_wire.values.events import Restart
from turnpipe_wire.values.items import Call, ToolResult
from turnpipe_wire.values.request import LLMRequest
from turnpipe_wire.values.response import Usage

from ..llm import LLM
from ..tools.run import RunEvent
from ..tools.toolbox import CallOutcome, CallRun, Offer, Toolbox, ToolFunction, ToolStage
from ..tools.turn import Turn, TurnResult, result_of_bad_call, stream_turn
from .approvals import past_its_pause
from .conversations import Ticket, TurnReader
from .converter import check_size

CALL_MODEL = "turnpipe.call_model"
RUN_TOOL = "turnpipe.run_tool"
LIST_TOOLS = "turnpipe.list_tools"
FITS_PAYLOAD = "turnpipe.fits_payload"

OnEvent = Callable[[RunEvent], object]

# A tool is given up at this share of the activity's time, since Temporal would run it again.
_SHARE_FOR_TOOL = 0.9


class ModelJob(Value, frozen=True):
    """A short turn, or the ticket for a long one. In a run, a bad call is not an error."""

    turn: Turn | None = None
    ticket: Ticket | None = None
    in_run: bool = False


class Activities:
    """The activities that durable runs need, for a `Worker` that you make yourself.

    *on_event*, sync or async, gets the live events and results, with `Restart` before a retry.
    It and *tool_stages* run inside an activity, so `temporalio.activity.info()` names the workflow.
    """

    def __init__(
        self,
        llm: LLM,
        functions: Iterable[ToolFunction] = (),
        on_event: OnEvent | None = None,
        *,
        tool_stages: Iterable[ToolStage] = (),
    ) -> None:
        self._chain = llm.chain
        self._toolbox = Toolbox(llm.chain, functions, tool_stages)
        self._on_event = on_event
        self._reader = TurnReader()

    @property
    def all(self) -> list[Callable[..., Any]]:
        """Every activity, to pass as a `Worker`'s `activities`."""
        return [self._call_model, self._run_tool, self._list_tools, self._fits_payload]

    @activity.defn(name=CALL_MODEL)
    async def _call_model(self, job: ModelJob) -> TurnResult:
        if isinstance(given := job, LLMRequest):  # A worker of version 0.1 scheduled it.
            job = ModelJob(Turn(given))
        ledger = Ledger(as_stream=True)
        # Temporal hands the last heartbeat to the next attempt, so that carries the bill so far.
        earlier_usage, *earlier_attempts = activity.info().heartbeat_details or [Usage()]

        def bill() -> list[Any]:
            attempts = [exchange.as_attempt() for exchange in ledger.exchanges]
            return [earlier_usage + ledger.usage, *earlier_attempts, *attempts]

        async with _heartbeating(bill):
            turn = job.turn or await self._reader.read(job.ticket)  # type: ignore[arg-type]
            try:
                ended = await self._ask(turn, ledger, job.in_run)
                await check_size(ended, "the response")
            except Exception as error:
                activity.heartbeat(*bill())
                raise _failure(error, earlier_usage + ledger.usage) from _cause(error)
        if job.ticket and not ended.response.tool_calls:
            self._reader.forget(job.ticket)
        discarded = (*earlier_attempts, *ended.response.discarded)
        response = replace(ended.response, discarded=discarded)
        return TurnResult(response, earlier_usage + ended.usage, ended.complaint)

    async def _ask(self, turn: Turn, ledger: Ledger, in_run: bool) -> TurnResult:
        info = activity.info()
        request = turn.request.replace(cache_key=turn.request.cache_key or info.workflow_id)
        turn, watched = replace(turn, request=request), self._on_event is not None
        if info.attempt > 1:
            await self._emit(Restart(f"attempt {info.attempt}"))
        try:
            async with stream_turn(self._chain, turn, ledger, watched) as events:
                async for event in events:
                    await self._emit(event)
        except InvalidOutputError as error:
            if not in_run:
                raise
            return result_of_bad_call(error, ledger.usage)
        return TurnResult(events.partial, ledger.usage)

    @activity.defn(name=RUN_TOOL)
    async def _run_tool(
        self, call: Call, timeout: float | None = None, approved: bool = False
    ) -> CallOutcome | None:
        """Returns None if the call was paused."""
        if limit := activity.info().start_to_close_timeout:
            longest = limit.total_seconds() * _SHARE_FOR_TOOL
            timeout = min(timeout or longest, longest)
        stages = [past_its_pause(s) if approved else s for s in self._toolbox.stages]
        async with _heartbeating(list), Tasks[CallOutcome]() as tasks:
            try:
                await self._toolbox.learn_keys()  # Another worker may have made the model's call.
            except TurnpipeError as error:
                raise _failure(error, Usage()) from None
            run = CallRun(self._toolbox, tasks, timeout, stages)
            tasks.start(partial(run.outcome, call))
            try:
                outcome = (await tasks.next_finished()).result()
                await check_size(outcome, "The tool ran, but its result")
            except Pause:
                withheld = run.outcome_after_pause(call)
                if not (withheld or approved):
                    return None
                problem = "The call was approved, but was paused again after it had started."
                outcome = withheld or CallOutcome(ToolResult(call.id, problem, is_error=True))
            except RequestError as error:
                outcome = CallOutcome(ToolResult(call.id, str(error), is_error=True))
            await self._emit(outcome.result)
        return outcome

    @activity.defn(name=LIST_TOOLS)
    async def _list_tools(self) -> Offer:
        return self._toolbox.offer

    @activity.defn(name=FITS_PAYLOAD)
    async def _fits_payload(self, ticket: Ticket) -> bool:
        """Workflow code cannot see the payload codec, so it asks here."""
        async with _heartbeating(list):
            turn = await self._reader.read(ticket)
            self._reader.forget(ticket)
            try:
                await check_size(turn, "the conversation")
            except RequestError:
                return False
        return True

    async def _emit(self, event: RunEvent) -> None:
        try:
            if self._on_event and inspect.isawaitable(pending := self._on_event(event)):
                await pending
        except Exception:  # A viewer that has gone must not cost a reply, or rerun a tool.
            activity.logger.exception("on_event failed")


@asynccontextmanager
async def _heartbeating(details: Callable[[], list[Any]]) -> AsyncIterator[None]:
    """On a clock, as a model may be silent for minutes. Cancellation arrives by heartbeat too."""
    timeout = activity.info().heartbeat_timeout or timedelta(seconds=30)

    async def beat() -> None:
        while True:
            # The timeout runs from the start, so a short activity needs no heartbeat at all.
            await asyncio.sleep(timeout.total_seconds() / 4)
            activity.heartbeat(*details())

    task = asyncio.create_task(beat())
    try:
        yield
    finally:
        task.cancel()


def _cause(error: Exception) -> Exception | None:
    """A fault in a stage keeps its traceback. The causes of turnpipe's errors may hold a secret."""
    return None if isinstance(error, TurnpipeError) else error


def _failure(error: Exception, usage: Usage) -> ApplicationError:
    """Only a provider's error is worth another paid call."""
    kind = type(error).__name__
    if not isinstance(error, ProviderError):
        return ApplicationError(str(error), {}, usage, type=kind, non_retryable=True)
    fields = ("status", "code", "request_id", "retry_after", "quota_exhausted")
    wait = error.retry_after and timedelta(seconds=min(error.retry_after, 365 * 24 * 3600))
    return ApplicationError(
        str(error),
        {field: getattr(error, field) for field in fields},
        usage,
        type=kind,
        non_retryable=not is_transient(error),
        next_retry_delay=wait or None,
    )
