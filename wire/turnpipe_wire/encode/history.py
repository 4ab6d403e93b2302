"""A conversation in the form that every API accepts.

Each call has one result, results come straight after their turn, and call ids, media and system
messages fit the target.
"""

import hashlib
import re
from collections.abc import Sequence
from typing import Any, TypeGuard

from msgspec.structs import replace

from turnpipe_wire.codec import Codec
from turnpipe_wire.errors import RequestError
from turnpipe_wire.servers.profile import Profile
from turnpipe_wire.servers.target import Target
from turnpipe_wire.values.items import (
    CustomToolCall,
    Item,
    Message,
    OutputItem,
    Part,
    ToolCall,
    ToolResult,
    text_of,
)

from .media import fitted, has_media

_ATTACHED = "The result is attached to the next user message."


def checked_history(
    items: Sequence[Item], codec: Codec, target: Target, continues: bool = False
) -> list[Item]:
    """With *continues*, the server holds earlier turns, so a result may come without its call."""
    if not items:
        raise RequestError("the request has no input")
    profile = target.profile
    id_length = profile.call_id_length
    fits = (re.compile(f"[A-Za-z0-9]{{{id_length}}}") if id_length else codec.call_id).fullmatch
    history: list[Item] = []
    waiting: dict[str, str] = {}  # This turn's unanswered calls, and their ids on the wire.
    postponed: list[Item] = []
    attached: list[Part] = []  # This is the media that this turn's results cannot hold.
    used: dict[str, int] = {}
    turn_over = False
    item: Any
    for item in items:
        kind = type(item)
        if kind is Message and (role := item.role) != "assistant":
            if role != "user":
                if (
                    profile.late_system_messages == "as_user"
                    and history
                    and not is_system(history[-1])
                ):
                    item = as_user(item)
            elif type(item.content) is not str:
                item = replace(item, content=fitted(item.content, codec, profile, False))
            if waiting:
                postponed.append(item)
                turn_over = True
            else:
                history.append(item)
        elif kind is ToolResult:
            if (wire_id := waiting.pop(item.call_id, None)) != item.call_id:
                if wire_id is not None:
                    item = replace(item, call_id=wire_id)
                elif not continues:
                    raise RequestError(
                        f"the result for {item.call_id!r} has no unanswered call before it: "
                        "build the request with request.then(response, *results)"
                    )
            if type(item.content) is not str:
                item = _fitted_result(item, codec, profile, attached)
            history.append(item)
            turn_over = bool(waiting)
            if (attached or postponed) and not waiting:
                history += [Message("user", attached), *postponed] if attached else postponed
                attached, postponed = [], []
        elif turn_over:
            break
        elif kind is Message:
            history.append(item)
        elif kind is ToolCall or kind is CustomToolCall:
            wire_id = item.id
            if wire_id in waiting:
                raise RequestError(f"two calls of one turn have the id {wire_id!r}")
            if wire_id in used or not (fits(wire_id) or target.issued(item.opaque)):
                wire_id = stand_in_id(wire_id, used, id_length)
            used[wire_id] = 0
            waiting[item.id] = wire_id
            history.append(item if wire_id == item.id else replace(item, id=wire_id))
        elif isinstance(item, OutputItem):
            history.append(item)
        else:
            raise RequestError(
                f"input holds a {kind.__name__}, where it takes Message, ToolCall, ToolResult "
                "and a response's output items. LLMRequest.from_wire reads an API's own messages"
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


def is_system(item: Item) -> TypeGuard[Message]:
    return type(item) is Message and item.role != "user" and item.role != "assistant"


def as_user(message: Message) -> Message:
    """Return a system message in a form that keeps its place, and so the cached prefix."""
    text = message.text
    return Message("user", f"<system>\n{text}\n</system>" if text.strip() else text)


def _fitted_result(
    result: ToolResult, codec: Codec, profile: Profile, attached: list[Part]
) -> ToolResult:
    """Media that the result cannot hold is added to *attached*."""
    parts = fitted(result.content, codec, profile, in_result=True)
    holders = codec.media_in_results if profile.media_in_results else "none"
    if holders == "all" or (holders == "successes" and not result.is_error) or not has_media(parts):
        return replace(result, content=parts)
    attached.append(f"From the result of {result.call_id}:")
    attached += [part for part in parts if not isinstance(part, str)]
    return replace(result, content=text_of(parts) or _ATTACHED)
