"""A durable `Pause`: the call waits in the workflow until a client approves or denies it."""

import inspect
from typing import Any, Self

from temporalio import workflow
from temporalio.client import WorkflowHandle

from turnpipe_wire.errors import Pause
from turnpipe_wire.values.items import Call, ToolResult

from ..tools.toolbox import RunCall, ToolStage

_OPEN_CALLS = "turnpipe.open_calls"
_APPROVE = "turnpipe.approve"
_DENY = "turnpipe.deny"
_DENIED = "The user denied this call."


async def open_calls(handle: WorkflowHandle[Any, Any]) -> list[Call]:
    """Return the calls of a workflow that a tool stage has paused, and that await a decision."""
    calls: list[Call] = await handle.query(_OPEN_CALLS, result_type=list[Call])
    return calls


async def approve(handle: WorkflowHandle[Any, Any], call_id: str) -> None:
    """Let a paused call run. The update fails if no call with this id is waiting."""
    await handle.execute_update(_APPROVE, call_id)


async def deny(handle: WorkflowHandle[Any, Any], call_id: str, reason: str = _DENIED) -> None:
    """Answer a paused call with *reason*, as an error result. Its tool does not run."""
    await handle.execute_update(_DENY, args=[call_id, reason])


class Approvals:
    """The workflow's side, with the query and the two updates."""

    def __init__(self) -> None:
        self._waiting: dict[str, Call] = {}
        self._denials: dict[str, str | None] = {}  # None stands for an approval.
        workflow.set_query_handler(_OPEN_CALLS, self._open_calls)
        workflow.set_update_handler(_APPROVE, self._approve, validator=self._check_approval)
        workflow.set_update_handler(_DENY, self._deny, validator=self._check_denial)

    @classmethod
    def of_this_workflow(cls) -> Self:
        handler: Any = workflow.get_query_handler(_OPEN_CALLS)
        return handler.__self__ if handler else cls()

    async def denial_of(self, call: Call) -> str | None:
        """Wait for a decision. Return the reason for a denial, or None for an approval."""
        while call.id in self._waiting:  # Another run in this workflow has a call with this id.
            await workflow.wait_condition(lambda: call.id not in self._waiting)
        self._waiting[call.id] = call
        try:
            await workflow.wait_condition(lambda: call.id in self._denials)
            return self._denials.pop(call.id)
        finally:
            del self._waiting[call.id]

    def _open_calls(self) -> list[Call]:
        return [call for call in self._waiting.values() if call.id not in self._denials]

    def _approve(self, call_id: str) -> None:
        self._denials[call_id] = None

    def _deny(self, call_id: str, reason: str = _DENIED) -> None:
        self._denials[call_id] = reason

    def _check_approval(self, call_id: str) -> None:
        if call_id not in self._waiting or call_id in self._denials:
            raise ValueError(f"no call with the id {call_id!r} is waiting for a decision")

    def _check_denial(self, call_id: str, reason: str = _DENIED) -> None:
        self._check_approval(call_id)
        if not isinstance(reason, str):
            raise ValueError("the reason for a denial is a str")


def past_its_pause(stage: ToolStage) -> ToolStage:
    """Return *stage* for an approved call: where it would pause, the call goes on instead."""

    async def approved(call: Call, run: RunCall) -> ToolResult:
        has_run = False

        async def run_and_note(call: Call) -> ToolResult:
            nonlocal has_run
            has_run = True
            return await run(call)

        try:
            result = stage(call, run_and_note)
            return await result if inspect.isawaitable(result) else result
        except Pause:
            if has_run:
                raise
        return await run(call)

    return approved
