"""Opaque state, packed so that a client of any API can hold it and return it.

A reply's layout lists its items in order, each with its state. A seal is a stretch of that layout
as one string, which travels in the client API's field for a reasoning signature. When the turn
comes back, its seals are joined, and the client's texts and calls are put into their places again.
A seal names its origin by a digest. It is not signed, so that any process can open it.
"""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections import deque
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, Literal, TypeAlias

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from turnpipe_wire.decode.signals import CallSlot
from turnpipe_wire.errors import RequestError
from turnpipe_wire.jsonio import encode
from turnpipe_wire.servers.target import api_of, masked_origin
from turnpipe_wire.values.items import Call, Message, Opaque, Reasoning, ToolResult

from .fields import parse_json
from .importer import SEAL_PREFIX, Seal
from .role import ServerRole

FindRole: TypeAlias = Callable[[str], ServerRole | None]
_Kind: TypeAlias = Literal["reasoning", "text", "call", "other"]


class Entry(Struct, array_like=True, omit_defaults=True):
    """One item of a layout. Reasoning keeps its `text`, and a message only its `size`."""

    kind: _Kind
    opaque: Opaque | None = None
    size: int = 0
    text: str = ""


class _Stretch(Struct, array_like=True):
    """`entries` replace the layout of `reply` from `start` on."""

    reply: str
    start: int
    entries: list[Entry]


def entry_for(item: Any, find_role: FindRole) -> Entry:
    kind = _kind_of(item)
    opaque = _vetted(item.opaque, kind, find_role)
    opaque = opaque and replace(opaque, origin=masked_origin(opaque.origin))
    if kind == "reasoning":
        return Entry(kind, opaque, text=item.text)
    return Entry(kind, opaque, len(item.text) if kind == "text" else 0)


def is_vital(entry: Entry, find_role: FindRole) -> bool:
    """Whether the next turn is the worse for losing this entry's state."""
    if entry.opaque is None or entry.kind == "reasoning":
        return entry.opaque is not None
    role = find_role(api_of(entry.opaque.origin))
    return role is not None and role.vital_call_field in entry.opaque.data


def seal(reply: str, start: int, entries: list[Entry]) -> str:
    return SEAL_PREFIX + urlsafe_b64encode(encode(_Stretch(reply, start, entries))).decode()


def unsealed(items: Sequence[Any], find_role: FindRole) -> list[Any]:
    """Return a history in which each `Seal` has given way to the state that it held."""
    history: list[Any] = []
    turn: list[Any] = []
    layout: list[Entry] = []
    reply = None
    for item in [*items, None]:
        stretch = _opened(item, find_role) if type(item) is Seal else None
        is_users = item is None or type(item) is ToolResult or _is_prompt(item)
        if is_users or (stretch and reply not in (None, stretch.reply)):
            history += _laid_out(turn, layout) if layout else turn
            turn, layout, reply = [], [], None
        if stretch:
            layout[max(stretch.start, 0) :], reply = stretch.entries, stretch.reply
        elif item is not None:
            (history if is_users else turn).append(item)
    return history


def _is_prompt(item: object) -> bool:
    return type(item) is Message and item.role != "assistant"


def _kind_of(item: object) -> _Kind:
    if isinstance(item, Call | CallSlot):
        return "call"
    return "text" if type(item) is Message else "reasoning" if type(item) is Reasoning else "other"


def _opened(sealed: Seal, find_role: FindRole) -> _Stretch:
    try:
        packed = urlsafe_b64decode(sealed.text.removeprefix(SEAL_PREFIX))
        stretch = msgspec.convert(parse_json(packed, "it"), _Stretch)
    except (ValueError, RequestError):
        raise RequestError("a reasoning signature is damaged: send it back unchanged") from None
    for entry in stretch.entries:
        # State whose origin is a whole API passes for imported, which has other checks.
        if entry.opaque and " " not in entry.opaque.origin.strip():
            entry.opaque = None
        entry.opaque = _vetted(entry.opaque, entry.kind, find_role)
    return stretch


def _vetted(opaque: Opaque | None, kind: str, find_role: FindRole) -> Opaque | None:
    role = opaque and find_role(api_of(opaque.origin))
    if not (opaque and role and (fields := role.state_fields.get(kind))):
        return None
    if any(values and opaque.data.get(key) not in values for key, values in fields.items()):
        return None
    return replace(opaque, data={k: v for k, v in opaque.data.items() if k in fields})


def _laid_out(turn: list[Any], layout: list[Entry]) -> list[Any]:
    """Whatever the client has added, or the layout does not reach, follows in its own order."""
    waiting: dict[str, deque[tuple[int, Any]]] = {
        "text": deque(),
        "call": deque(),
        "other": deque(),
    }
    for position, item in enumerate(turn):
        if type(item) is not Reasoning:  # The layout has the reasoning, with its state.
            waiting[_kind_of(item)].append((position, item))
    sizes = deque(entry.size for entry in layout if entry.kind == "text")
    waiting["text"] = deque(
        (position, piece) for position, item in waiting["text"] for piece in _split(item, sizes)
    )
    output: list[Any] = []
    for entry in layout:
        if entry.kind == "reasoning":
            output.append(Reasoning(entry.text, entry.opaque))
        elif queue := waiting[entry.kind]:
            output.append(_with_state(queue.popleft()[1], entry.opaque))
    rest = [pair for queue in waiting.values() for pair in queue]
    return output + [item for _, item in sorted(rest, key=lambda pair: pair[0])]


def _split(message: Message, sizes: deque[int]) -> list[Message]:
    """The client's API may have joined several messages into one. This uses up their *sizes*."""
    text, cuts = message.text, [0]
    while sizes and cuts[-1] < (end := cuts[-1] + sizes.popleft()) < len(text) and sizes:
        cuts.append(end)
    if len(cuts) == 1:
        return [message]
    return [Message("assistant", text[start:end]) for start, end in pairwise([*cuts, len(text)])]


def _with_state(item: Any, sealed: Opaque | None) -> Any:
    own: Opaque | None = item.opaque
    if sealed and own and api_of(sealed.origin) == own.origin:
        sealed = replace(sealed, data=own.data | sealed.data)
    return replace(item, opaque=sealed) if sealed else item
