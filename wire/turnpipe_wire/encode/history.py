"""A conversation in the form that every API accepts.

Each call has one result, results come straight after their turn, and call ids fit the target.
"""

import hashlib
import re
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from turnpipe_wire.errors import RequestError
from turnpipe_wire.servers.target import Target
from turnpipe_wire.values.items import (
    Content,
    CustomToolCall,
    Item,
    Message,
    OutputItem,
    ToolCall,
    ToolResult,
)
from turnpipe_wire.values.media import File, Image


def checked_history(items: Sequence[Item], id_rule: re.Pattern[str], target: Target) -> list[Item]:
    if not items:
        raise RequestError("the request has no input")
    id_length = target.profile.call_id_length
    fits = (re.compile(f"[A-Za-z0-9]{{{id_length}}}") if id_length else id_rule).fullmatch
    history: list[Item] = []
    waiting: dict[str, str] = {}  # This turn's unanswered calls, and their ids on the wire.
    postponed: list[Item] = []
    used: dict[str, int] = {}
    turn_over = False
    item: Any
    for item in items:
        kind = type(item)
        if kind is Message and item.role != "assistant":
            if type(item.content) is not str:
                _check_media(item.content, target)
            if waiting:
                postponed.append(item)
                turn_over = True
            else:
                history.append(item)
        elif kind is ToolResult:
            if (wire_id := waiting.pop(item.call_id, None)) is None:
                raise RequestError(
                    f"the result for {item.call_id!r} has no unanswered call before it: "
                    "build the request with request.then(response, *results)"
                )
            if type(item.content) is not str:
                _check_media(item.content, target)
            history.append(item if wire_id == item.call_id else replace(item, call_id=wire_id))
            turn_over = bool(waiting)
            if postponed and not waiting:
                history += postponed
                postponed = []
        elif turn_over:
            break
        elif kind is ToolCall or kind is CustomToolCall:
            wire_id = item.id
            if wire_id in waiting:
                raise RequestError(f"two calls of one turn have the id {wire_id!r}")
            if wire_id in used or not (fits(wire_id) or target.issued(item.opaque)):
                wire_id = stand_in_id(wire_id, used, id_length)
            used[wire_id] = 0
            waiting[item.id] = wire_id
            history.append(item if wire_id == item.id else replace(item, id=wire_id))
        elif kind is Message or isinstance(item, OutputItem):
            history.append(item)
        else:
            raise RequestError(
                f"input holds a {kind.__name__}, where it takes Message, ToolCall, ToolResult "
                "and a response's output items"
            )
    if waiting:
        raise RequestError(
            f"no result for the call {', '.join(map(repr, waiting))}: "
            "add a ToolResult, or use request.close_calls(reason)"
        )
    return history


def stand_in_id(call_id: str, used: dict[str, int], length: int | None) -> str:
    """Return an id that is not in *used*, which counts the stand-ins made for each id.

    It depends only on what came before, so the prefix of a growing history never changes.
    """
    while True:
        used[call_id] = used.get(call_id, 0) + 1
        digest = hashlib.sha256(f"{used[call_id]} {call_id!a}".encode()).hexdigest()
        stand_in = digest[:length] if length else f"call_{digest[:24]}"
        if stand_in not in used:
            return stand_in


def _check_media(content: Content, target: Target) -> None:
    for part in content:
        if isinstance(part, str):
            continue
        if part.artifact:
            raise RequestError("the request refers to an artifact: give the LLM `artifacts=`")
        modality = "image" if isinstance(part, Image) else "file"
        is_text = isinstance(part, File) and (part.media_type or "").startswith("text/")
        if modality not in target.profile.input_modalities and not is_text:
            raise RequestError(
                f"the {target.profile.name} profile takes no {modality} input: leave it out or, "
                "if the server takes it, change profile.input_modalities"
            )
