"""The workflow's side: each model call and each tool run is an activity."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ApplicationError

from turnpipe_wire.errors import MaxTurnsError, TurnpipeError
from turnpipe_wire.values.items import ToolResult
from turnpipe_wire.values.request import LLMRequest, as_request
from turnpipe_wire.values.response import LLMResponse
from turnpipe_wire.values.tools import CustomTool, Tool

from ..tools.loop import RunDone, ToolLoop
from .activities import CALL_MODEL, LIST_TOOLS, RUN_TOOL
from .converter import check_size

DEFAULT_RETRY = RetryPolicy(maximum_attempts=6, maximum_interval=timedelta(minutes=1))

_DEFAULTS: dict[str, Any] = {
    "retry_policy": DEFAULT_RETRY,
    "start_to_close_timeout": timedelta(minutes=65),  # Just over an LLM's own default timeout.
    "heartbeat_timeout": timedelta(seconds=20),
}


async def call_model(request: LLMRequest | str, **activity_options: Any) -> LLMResponse:
    """One durable model call, from workflow code. The options are `execute_activity`'s."""
    with _failing_the_workflow():
        check_size(request, "the conversation")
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
    listing: dict[str, Any] = options | {"start_to_close_timeout": timedelta(seconds=20)}
    tools = await workflow.execute_activity(
        LIST_TOOLS, result_type=list[Tool | CustomTool], **listing
    )
    with _failing_the_workflow():
        loop = ToolLoop(as_request(request), tools, max_turns)
        while True:
            response = await call_model(loop.next_request(), **options)
            if outcome := loop.add_response(response):
                check_size(outcome, "the conversation")
                return outcome
            runs = [
                workflow.execute_activity(RUN_TOOL, call, result_type=ToolResult, **options)
                for call in response.tool_calls
            ]
            for result in await asyncio.gather(*runs):
                loop.add_result(result)


@contextmanager
def _failing_the_workflow() -> Iterator[None]:
    """Temporal takes any exception but its own for a bug, and waits for a fix."""
    try:
        yield
    except TurnpipeError as error:
        details = [error.history] if isinstance(error, MaxTurnsError) else []
        kind = type(error).__name__
        raise ApplicationError(str(error), *details, type=kind, non_retryable=True) from None


@workflow.defn(name="turnpipe.ToolWorkflow")
class ToolWorkflow:
    """A whole tool conversation, for when no workflow of your own is needed."""

    @workflow.run
    async def run(self, request: str | LLMRequest) -> RunDone:
        return await run_tools(request)
