"""The workflow's side: each model call and each tool run is an activity."""

import asyncio
from collections.abc import Collection
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError

from turnpipe_wire.errors import InvalidOutputError, TurnpipeError
from turnpipe_wire.jsonio import encode
from turnpipe_wire.values.items import Call, ToolResult
from turnpipe_wire.values.request import LLMRequest, as_request
from turnpipe_wire.values.response import LLMResponse, Usage
from turnpipe_wire.values.tools import AnyTool

from ..tools.loop import BeforeTurn, RunDone, ToolLoop
from ..tools.toolbox import CallOutcome, Offer
from ..tools.turn import Turn, TurnResult
from .activities import CALL_MODEL, FITS_PAYLOAD, LIST_TOOLS, RUN_TOOL, ModelJob
from .approvals import Approvals
from .conversations import Conversations
from .converter import HISTORY_LEFT_OUT, MAX_PAYLOAD, OversizedRunDone

DEFAULT_RETRY = RetryPolicy(maximum_attempts=6, maximum_interval=timedelta(minutes=1))

_DEFAULTS: dict[str, Any] = {
    "retry_policy": DEFAULT_RETRY,
    "start_to_close_timeout": timedelta(minutes=65),  # Just over an LLM's own default timeout.
    "heartbeat_timeout": timedelta(seconds=20),
}
_WORKFLOW_OPTIONS = ("max_turns", "resume", "parallel", "tool_timeout")
# A turn within both of these is recorded as the activity's input, which saves a query.
_SHORT_TURN_ITEMS, _SHORT_TURN_BYTES = 8, 4000


async def call_model(request: LLMRequest | str, **activity_options: Any) -> LLMResponse:
    """One durable model call, from workflow code. The options are `execute_activity`'s."""
    try:
        turn = Turn(as_request(request))
        return (await _ask(turn, _DEFAULTS | activity_options, in_run=False)).response
    except TurnpipeError as error:
        raise _failure(error) from None


async def run_tools(
    request: LLMRequest | str,
    *,
    max_turns: int = 20,
    resume: bool = False,
    before_turn: BeforeTurn | None = None,
    parallel: bool | Collection[str] = False,
    tool_timeout: float | None = None,
    **activity_options: Any,
) -> RunDone:
    """`turnpipe.run_tools` for workflow code, with the workers' functions and tool stages.

    *before_turn* is workflow code too, so it asks the model with `temporal.call_model`. A call that
    a stage pauses waits for `temporal.approve` or `temporal.deny`. Other keywords are options of
    `execute_activity`.
    """
    if "tool_stages" in activity_options:
        problem = "tool stages run in the tool's activity: give tool_stages to create_worker"
        raise ApplicationError(problem, type="RequestError", non_retryable=True)
    conversations, approvals = Conversations.of_this_workflow(), Approvals.of_this_workflow()
    options = _DEFAULTS | activity_options
    # Through an activity, so that a replay sees the tools as they were.
    listing: Any = {"start_to_close_timeout": timedelta(seconds=20)}
    listing["result_type"] = Offer | list[AnyTool]
    offer = await workflow.execute_activity(LIST_TOOLS, **options | listing)
    # A run that version 0.1 began has a list here, and replays only if its calls still run at once.
    is_from_0_1 = isinstance(offer, list)
    try:
        conversations.latest_run = loop = ToolLoop(
            as_request(request),
            Offer(tuple(offer)) if is_from_0_1 else offer,
            max_turns=max_turns,
            resume=resume,
            before_turn=before_turn,
            parallel=is_from_0_1 or parallel,
            tool_timeout=tool_timeout,
        )
    except TurnpipeError as error:
        raise _failure(error) from None
    tool_options = options
    if tool_timeout and "start_to_close_timeout" not in activity_options:
        limit = options["start_to_close_timeout"] + 2 * timedelta(seconds=min(tool_timeout, 1e8))
        tool_options = options | {"start_to_close_timeout": limit}

    try:
        while True:
            while calls := loop.next_batch():
                await asyncio.gather(*[_run(call, loop, approvals, tool_options) for call in calls])
                loop.skip_calls_if_stuck()
            ended = await _ask_in_run(await loop.next_turn(), loop, options)
            try:
                if outcome := loop.add_turn(ended):
                    break
            except InvalidOutputError:
                if not is_from_0_1 or workflow.patched("turnpipe.cut_reply_fails"):
                    raise
                return RunDone(ended.response, loop.history.then(ended.response), loop.usage)
    except TurnpipeError as error:
        fits = await _fits_payload(loop.history, options)
        failure = _failure(error, loop.history if fits else HISTORY_LEFT_OUT, loop.usage)
        loop.annotate(failure)
        raise failure from None
    except Exception as error:
        loop.annotate(error)
        raise
    # An outcome holds the last response twice: by itself, and in the history.
    if await _fits_payload(outcome.history.then(outcome.response), options):
        return outcome
    return OversizedRunDone(outcome.response, outcome.history, outcome.usage)


async def _ask(turn: Turn, options: dict[str, Any], in_run: bool) -> TurnResult:
    with Conversations.of_this_workflow().holding(turn) as ticket:
        is_short = ticket.length <= _SHORT_TURN_ITEMS and len(encode(turn)) <= _SHORT_TURN_BYTES
        job = ModelJob(turn, None, in_run) if is_short else ModelJob(None, ticket, in_run)
        ended = await workflow.execute_activity(CALL_MODEL, job, result_type=TurnResult, **options)
    # The histories of version 0.1 hold a bare response.
    return ended if isinstance(ended, TurnResult) else TurnResult(ended, ended.usage)


async def _ask_in_run(turn: Turn, loop: ToolLoop, options: dict[str, Any]) -> TurnResult:
    try:
        return await _ask(turn, options, in_run=True)
    except ActivityError as error:
        details = getattr(error.cause, "details", ())
        loop.usage = sum((detail for detail in details if isinstance(detail, Usage)), loop.usage)
        raise


async def _run(call: Call, loop: ToolLoop, approvals: Approvals, options: dict[str, Any]) -> None:
    async def run(approved: bool) -> Any:
        arguments = [call, loop.tool_timeout, approved]
        return await workflow.execute_activity(
            RUN_TOOL, args=arguments, result_type=CallOutcome, **options
        )

    if (outcome := await run(approved=False)) is None:
        denial = await approvals.denial_of(call)
        outcome = await run(True) if denial is None else ToolResult(call.id, denial, is_error=True)
    loop.add_outcome(outcome if isinstance(outcome, CallOutcome) else CallOutcome(outcome))


async def _fits_payload(request: LLMRequest, options: dict[str, Any]) -> bool:
    """Temporal would retry a workflow's last step forever, if what it gives is too large."""
    if len(encode(request)) <= MAX_PAYLOAD:
        return True
    with Conversations.of_this_workflow().holding(Turn(request)) as ticket:
        return bool(await workflow.execute_activity(FITS_PAYLOAD, ticket, **options))


def _failure(error: TurnpipeError, *details: object) -> ApplicationError:
    """Temporal takes any exception but its own for a bug, and waits for a fix."""
    return ApplicationError(str(error), *details, type=type(error).__name__, non_retryable=True)


@workflow.defn(name="turnpipe.ToolWorkflow")
class ToolWorkflow:
    """A whole tool conversation, for when no workflow of your own is needed."""

    @workflow.run
    async def run(
        self, request: str | LLMRequest, options: dict[str, Any] | None = None
    ) -> RunDone:
        """Run *request*. *options* may set `max_turns`, `resume`, `parallel` and `tool_timeout`.

        If the history is too large for Temporal to return, read it with `temporal.run_state`.
        """
        options = {} if options is None else options
        if not isinstance(options, dict) or options.keys() - _WORKFLOW_OPTIONS:
            problem = f"the options are a dict with any of {', '.join(_WORKFLOW_OPTIONS)}"
            raise ApplicationError(problem, type="RequestError", non_retryable=True)
        return await run_tools(request, **options)
