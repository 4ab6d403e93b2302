"""Gets a conversation from a workflow to an activity without recording it again.

Temporal records each activity's input, so a conversation passed that way would make the history
grow with the square of the turns. It does not record queries. So the activity is given a `Ticket`,
and reads the conversation from the workflow by query, in pages that fit a payload. A worker keeps
what it has read, and asks only for the items that are new.
"""

from collections import OrderedDict, deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, Self

from msgspec.structs import replace
from temporalio import activity, workflow
from temporalio.client import WorkflowHandle

from turnpipe_wire.jsonio import encode
from turnpipe_wire.values.base import Value
from turnpipe_wire.values.items import Item
from turnpipe_wire.values.request import LLMRequest
from turnpipe_wire.values.response import Usage

from ..tools.loop import ToolLoop
from ..tools.turn import Turn

_READ_TURN = "turnpipe.read_turn"
_READ_RUN = "turnpipe.read_run"
_PAGE_BYTES = 200_000  # Above 256 kB, external storage would keep each page.
_LINEAGES_IN_A_WORKFLOW = 16
_LINEAGES_IN_A_WORKER = 128


class Ticket(Value, frozen=True):
    """Names a turn that a workflow holds. Each turn of one lineage only adds items to the last."""

    number: int
    lineage: int
    length: int


class _Page(Value, frozen=True):
    """A turn with only some of its items. `length` counts them all."""

    turn: Turn
    length: int
    usage: Usage | None = None


class RunState(NamedTuple):
    """The `history` and the `usage` of a durable run, so far."""

    history: LLMRequest
    usage: Usage


class Conversations:
    """The workflow's side. It holds each turn for as long as an activity may ask for it."""

    def __init__(self) -> None:
        self.latest_run: ToolLoop | None = None
        self._turns: dict[int, Turn] = {}
        self._lineages: deque[tuple[int, tuple[Item, ...]]] = deque(maxlen=_LINEAGES_IN_A_WORKFLOW)
        self._tickets = 0
        workflow.set_query_handler(_READ_TURN, self._read_turn)
        workflow.set_query_handler(_READ_RUN, self._read_run)

    @classmethod
    def of_this_workflow(cls) -> Self:
        handler: Any = workflow.get_query_handler(_READ_TURN)
        return handler.__self__ if handler else cls()

    @contextmanager
    def holding(self, turn: Turn) -> Iterator[Ticket]:
        self._tickets = number = lineage = self._tickets + 1
        items = turn.request.input
        for position, (known, known_items) in enumerate(self._lineages):
            if items[: len(known_items)] == known_items:
                lineage = known
                del self._lineages[position]
                break
        self._lineages.appendleft((lineage, items))
        self._turns[number] = turn
        try:
            yield Ticket(number, lineage, len(items))
        finally:
            del self._turns[number]

    def _read_turn(self, number: int, start: int) -> _Page:
        return _page(self._turns[number], start)

    def _read_run(self, start: int) -> _Page:
        if (run := self.latest_run) is None:
            raise LookupError("the workflow has not started a run of tools")
        return replace(_page(Turn(run.history), start), usage=run.usage)


def _page(turn: Turn, start: int) -> _Page:
    items, end, size = turn.request.input, start, 0
    while end < len(items) and (
        (size := size + len(encode(items[end]))) < _PAGE_BYTES or end == start
    ):
        end += 1
    return _Page(replace(turn, request=turn.request.replace(input=items[start:end])), len(items))


class TurnReader:
    """The worker's side. What it keeps is only a cache, so any worker can take any turn."""

    def __init__(self) -> None:
        self._kept: OrderedDict[tuple[str | None, int], tuple[Item, ...]] = OrderedDict()

    async def read(self, ticket: Ticket) -> Turn:
        info = activity.info()
        handle = activity.client().get_workflow_handle(
            info.workflow_id or "", run_id=info.workflow_run_id
        )
        key = info.workflow_run_id, ticket.lineage
        items = list(self._kept.pop(key, ())[: ticket.length])
        while True:
            arguments = [ticket.number, len(items)]
            page: _Page = await handle.query(_READ_TURN, args=arguments, result_type=_Page)
            items += page.turn.request.input
            if len(items) == ticket.length:
                break
        self._kept[key] = tuple(items)
        if len(self._kept) > _LINEAGES_IN_A_WORKER:
            self._kept.popitem(last=False)
        return replace(page.turn, request=page.turn.request.replace(input=items))

    def forget(self, ticket: Ticket) -> None:
        self._kept.pop((activity.info().workflow_run_id, ticket.lineage), None)


async def run_state(handle: WorkflowHandle[Any, Any]) -> RunState:
    """Read the whole history and the usage of a workflow's latest `run_tools`, however long.

    It works on a run that is waiting, has finished or has failed, as long as a worker is up.
    """
    items: list[Item] = []
    first = None
    while True:
        page: _Page = await handle.query(_READ_RUN, len(items), result_type=_Page)
        if first and (page.length, page.usage) != (first.length, first.usage):
            items, first = [], None  # The run moved on between two pages, and may have compacted.
            continue
        first = first or page
        items += page.turn.request.input
        if len(items) == page.length:
            return RunState(page.turn.request.replace(input=items), page.usage or Usage())
