"""Where system messages go. Only some models take one among the other messages."""

from collections.abc import Sequence

from turnpipe_wire.encode.history import as_user, is_system
from turnpipe_wire.encode.media import has_media
from turnpipe_wire.encode.post import JsonObject
from turnpipe_wire.servers.target import Target
from turnpipe_wire.values.items import Call, Item, Message, ToolResult

_ROLES = {"system", "developer"}


def split_system(
    instructions: str | None, history: Sequence[Item], target: Target
) -> tuple[list[JsonObject], Sequence[Item]]:
    """Return the blocks of the `system` field, and the rest of the history."""
    front = [m for m in history if type(m) is Message and m.role in _ROLES]
    if not (front or instructions):
        return [], history
    if front:
        placement = target.profile.late_system_messages or target.model.late_system
        if placement == "first":
            history = [item for item in history if not is_system(item)]
        else:
            start = next((n for n, item in enumerate(history) if not is_system(item)), len(front))
            front, history = front[:start], history[start:]
            if placement == "in_place":
                history = _in_place(history)
            else:
                history = [as_user(item) if is_system(item) else item for item in history]
    texts = (instructions, *[message.text for message in front])
    return [{"type": "text", "text": text} for text in texts if text and text.strip()], history


def _in_place(history: Sequence[Item]) -> list[Item]:
    """A system message must follow a user's turn, and come last or just before the model's."""
    placed: list[Item] = []
    waiting: list[Message] = []
    unsent: list[Item] = []  # These are the model's, but make no turn by themselves.
    after_user = False
    for item in history:
        if is_system(item):
            waiting.append(Message("system", item.text))
        elif type(item) is ToolResult or (type(item) is Message and item.role == "user"):
            placed += [*unsent, item]
            unsent, after_user = [], after_user or type(item) is ToolResult or _has_content(item)
        elif _has_content(item):
            placed += [*(waiting if after_user else map(as_user, waiting)), *unsent, item]
            waiting, unsent, after_user = [], [], False
        else:
            unsent.append(item)
    if after_user:
        return [*placed, *waiting, *unsent]
    return [*placed, *unsent, *map(as_user, waiting)]


def _has_content(item: Item) -> bool:
    if type(item) is Message:
        return bool(item.text.strip()) or has_media(item.content)
    return isinstance(item, Call)
