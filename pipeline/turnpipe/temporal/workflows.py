"""The workflow's side: each model call and each tool run is an activity."""

import asyncio
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ApplicationError

from turnpipe_wire.errors import MaxTurnsError, TurnpipeError
from turnpipe_wire.items import ToolResult
from turnpipe_wire.request import LLMRequest, as_request
from turnpipe_wire.response import LLMResponse
from turnpipe_wire.tools import CustomTool, Tool

from ..tool_loop import RunDone, ToolLoop
from .activities import CALL_MODEL, LIST_TOOLS, RUN_TOOL

DEFAULT_RETRY = RetryPolicy(maximum_attempts=6, maximum_interval=timedelta(minutes=1))

_DEFAULTS: dict[str, Any] = {
    "retry_policy": DEFAULT_RETRY,
    "start_to_close_timeout": timedelta(minutes=65),  # Just over an LLM's own default timeout.
    "heartbeat_timeout": timedelta(seconds=20),
}


async def call_model(request: LLMRequest | str, **activity_options: Any) -> LLMResponse:
    """One durable model call, from workflow code. The options are `execute_activity`'s."""
    response: LLMResponse = await workflow.execute_activity(
        CALL_MODEL, as_request(request), result_type=LLMResponse, **_DEFAULTS | activity_options
    )
    return response


async def run_tools(
    request: LLMRequest | str, *, max_turns: int = 20, **activity_options: Any
) -> RunDone:
    """`turnpipe.run_tools` for workflow code, with the functions that the workers were given."""
    options = _DEFAULTS | activity_options
    # Through an activity, so that a replay sees the tools as they were.
    listing = options | {"start_to_close_timeout": options["heartbeat_timeout"]}
    tools = await workflow.execute_activity(
        LIST_TOOLS, result_type=list[Tool | CustomTool], **listing
    )
    try:
        loop = ToolLoop(as_request(request), tools, max_turns)
        while True:
            response = await call_model(loop.next_request(), **options)
            if outcome := loop.add_response(response):
                return outcome
            runs = [
                workflow.execute_activity(RUN_TOOL, call, result_type=ToolResult, **options)
                for call in response.tool_calls
            ]
            for result in await asyncio.gather(*runs):
                loop.add_result(result)
    except TurnpipeError as error:  # Temporal would take any other exception for a bug, and wait.
        details = [error.history] if isinstance(error, MaxTurnsError) else []
        kind = type(error).__name__
        raise ApplicationError(str(error), *details, type=kind, non_retryable=True) from None


@workflow.defn(name="turnpipe.ToolWorkflow")
class ToolWorkflow:
    """A whole tool conversation, for when no workflow of your own is needed."""

    @workflow.run
    async def run(self, request: LLMRequest) -> RunDone:
        return await run_tools(request)
