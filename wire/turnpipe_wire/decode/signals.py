"""Private events, which a decoder emits and the built-in steps consume."""

from typing import Any, Literal, Protocol, TypeAlias

from msgspec import Struct

from turnpipe_wire.values.events import Event, ToolCallDelta
from turnpipe_wire.values.items import Opaque, OutputItem
from turnpipe_wire.values.response import NO_USAGE, Usage


class CallFragment(Struct, gc=False):
    """A piece of a tool call. `label` is what the server calls it by, which may be ambiguous."""

    label: int | None
    text: str = ""
    id: str | None = None
    name: str | None = None
    opens: bool = False  # The decoder knows that a new call starts here.
    restates: bool = False  # `text` is all of the arguments, whatever came before.
    custom: bool = False
    opaque: Opaque | None = None


class CallSlot(Struct):
    """The place of a call in the output. `cut` means that the server marked it as not whole."""

    label: int
    cut: bool = False
    opaque: Opaque | None = None


class BrokenCall(Struct):
    name: str
    raw: str
    problem: str


class UsageReport(Struct):
    """Running totals as the server sent them: any may be missing or nonsense."""

    input: Any
    output: Any
    cached: Any = None
    cache_write: Any = None
    reasoning: Any = None
    total: Any = None


class End(Struct):
    """The terminal signal came. Each built-in step fills in its part."""

    output: list[OutputItem | CallSlot | BrokenCall]
    reason: Literal["stop", "length", "refusal", "pause"] = "stop"
    raw_finish: str | None = None
    model: str = ""
    id: str | None = None
    request_id: str | None = None
    input_excludes_cache: bool = False
    reports: list[UsageReport] = []
    usage: Usage = NO_USAGE
    limit_reached: bool = False
    last_call_may_be_cut: bool = False


class ReplySteps(Protocol):
    """Turns the private signals of one reply into events. Either may raise a `ProviderError`."""

    def preview(self, fragment: CallFragment) -> ToolCallDelta | None: ...

    def conclude(self, end: End) -> list[Event]: ...


Signal: TypeAlias = Event | CallFragment
