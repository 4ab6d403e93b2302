"""What a decoder emits beside deltas. Wire stages see these, and the consumer never does."""

from typing import Literal, TypeAlias

from msgspec import Struct

from turnpipe_wire.values.events import Event
from turnpipe_wire.values.items import Opaque, OutputItem
from turnpipe_wire.values.response import NO_USAGE, Billing, TokenLogprob, Usage


class RawEvent(Struct, frozen=True, gc=False):
    """One event of a stream, or a whole plain body, as the server sent it.

    `name` is the event's SSE name, which is empty if it has none. `data` is its payload, usually
    JSON. Only wire stages see it, just before the deltas that were read from it.
    """

    name: str
    data: bytes


class CallFragment(Struct, gc=False):
    """A piece of a tool call, as wire stages see it. `text` is the next piece of its arguments.

    `label` is the server's number for the call, which some streams leave out or use again. `id` and
    `name` usually come only in a call's first fragment, and `opens` says that a new call certainly
    starts here. With `restates`, the server has corrected the call, and any `text` replaces all
    that came before.
    """

    label: int | None
    text: str = ""
    id: str | None = None
    name: str | None = None
    opens: bool = False
    restates: bool = False
    custom: bool = False
    opaque: Opaque | None = None


class CallSlot(Struct, frozen=True):
    """The place of a call in the output. `cut` means that the server marked it as incomplete."""

    label: int
    cut: bool = False
    opaque: Opaque | None = None


class BrokenCall(Struct, frozen=True):
    """A call that cannot be run. That is an error, unless the token limit is what cut it."""

    name: str
    raw: str
    problem: str


DraftItem: TypeAlias = OutputItem | CallSlot | BrokenCall
Reason: TypeAlias = Literal["stop", "length", "refusal", "pause"]


class ReplyEnd(Struct, frozen=True):
    """The last thing that a wire stage sees of a complete reply. The stage must pass it on.

    The stages above each pass on a copy with their part added, and the last turns it into `Done`.
    """

    output: list[DraftItem]
    reason: Reason = "stop"
    raw_finish: str | None = None
    logprobs: tuple[TokenLogprob, ...] = ()
    # The request had documents, which some servers drop without an error.
    was_sent_documents: bool = False
    # assemble_tool_calls adds this.
    last_call_may_be_cut: bool = False
    # account_usage adds these.
    usage: Usage = NO_USAGE
    billing: Billing | None = None


WireEvent: TypeAlias = Event | RawEvent | CallFragment | ReplyEnd
