"""One model call of a run."""

import hashlib
import re
from collections.abc import AsyncIterator, Iterable
from functools import partial
from typing import Any

from msgspec.structs import replace

from turnpipe_stages.chain import Chain, Send
from turnpipe_stages.ledger import Ledger
from turnpipe_stages.output.validate import Validate
from turnpipe_wire.errors import InvalidOutputError
from turnpipe_wire.values.base import Value
from turnpipe_wire.values.events import Done, Event, ToolCallDelta
from turnpipe_wire.values.items import Call, Message
from turnpipe_wire.values.request import LLMRequest, call_ids
from turnpipe_wire.values.response import LLMResponse, Usage

from ..stream import EventStream

_RENAMED_ID = re.compile(r"(.+)_re[0-9a-f]{12}")
_QUOTED_CHARACTERS = 2000


class Turn(Value, frozen=True):
    """What to ask the model.

    `retired_ids` belonged to calls that compaction has removed, so no new call may have one.
    `defers_schema` says that a later turn gives the typed answer, so this one is not validated.
    """

    request: LLMRequest
    retired_ids: tuple[str, ...] = ()
    defers_schema: bool = False


class TurnResult(Value, frozen=True):
    """How a turn ended. `usage` counts every attempt, and `complaint` goes back to the model."""

    response: LLMResponse
    usage: Usage
    complaint: str | None = None


def stream_turn(chain: Chain, turn: Turn, ledger: Ledger, watched: bool) -> EventStream:
    if turn.defers_schema:
        stages = [stage for stage in chain.stages if not isinstance(stage, Validate)]
        chain = replace(chain, stages=tuple(stages))
    if turn.retired_ids:
        chain = replace(chain, stages=(partial(_avoid_ids, turn.retired_ids), *chain.stages))
    return EventStream(chain, turn.request, ledger, watched)


def result_of_bad_call(error: InvalidOutputError, usage: Usage) -> TurnResult:
    """Turn a call that does not parse into a complaint. Raise *error* if it is anything else."""
    if error.code != "invalid_tool_call":
        raise error
    response = error.partial or LLMResponse()
    # Providers refuse reasoning that is replayed without the call that it led to.
    said = [Message("assistant", response.text)] if response.text.strip() else []
    complaint = (
        f"None of the tool calls in your last reply was run, because {error}\n"
        f"The arguments began: {error.raw[:_QUOTED_CHARACTERS]}\n"
        "Make the calls again, each with one valid JSON object as its arguments."
    )
    return TurnResult(replace(response, output=said), usage, complaint)


def ids_behind(ids: Iterable[str]) -> set[str]:
    """Return the retired ids that these replaced. A stored history has no other record of them."""
    matches = [_RENAMED_ID.fullmatch(call_id) for call_id in ids if "_re" in call_id]
    return {found[1] for found in matches if found}


async def _avoid_ids(
    retired_ids: tuple[str, ...], request: LLMRequest, send: Send
) -> AsyncIterator[Event]:
    """Rename a call whose id is retired. The reply stages know only the ids in the request."""
    retired = set(retired_ids)
    salt = ascii(sorted(retired | call_ids(request)))
    new_ids: dict[str, str] = {}

    def renamed(value: Any) -> Any:
        if not isinstance(value, Call | ToolCallDelta) or value.id not in retired:
            return value
        if value.id not in new_ids:
            digest = hashlib.sha256(f"{value.id!a}{salt}".encode()).hexdigest()
            new_ids[value.id] = f"{value.id}_re{digest[:12]}"
        return replace(value, id=new_ids[value.id])

    async for event in send(request):
        if type(event) is Done:
            yield Done(replace(event.response, output=[*map(renamed, event.response.output)]))
        else:
            yield renamed(event)
