"""The fields that are read of a Messages event, and of a plain body."""

from typing import Any, Literal

from msgspec import Struct, field

from turnpipe_wire.decode.decoder import Raw


class Delta(Struct, gc=False):
    type: str | None = None
    text: Any = None  # Checked by hand, as a delta of an unknown type may use these names too.
    thinking: Any = None
    partial_json: Any = None
    signature: Any = None
    citation: Any = None
    stop_reason: str | None = None
    stop_details: Any = None
    container: Any = None


class WireMessage(Struct, gc=False):
    type: Any = None
    id: Any = None
    model: Any = None
    content: list[Raw] | None = None
    stop_reason: str | None = None
    stop_details: Any = None
    container: Any = None
    usage: Any = None
    error: Any = None


class Event(Struct, gc=False):
    type: str
    index: int | None = None
    delta: Delta | None = None
    content_block: Raw | None = None
    message: WireMessage | None = None
    usage: Any = None
    error: Any = None


class _PlainDelta(Struct, gc=False, forbid_unknown_fields=True):
    pass


class PlainText(_PlainDelta, tag="text_delta"):
    text: str


class PlainThinking(_PlainDelta, tag="thinking_delta"):
    text: str = field(name="thinking")


class PlainInput(_PlainDelta, tag="input_json_delta"):
    text: str = field(name="partial_json")


class PlainEvent(Struct, gc=False, forbid_unknown_fields=True):
    """An event that holds the next piece of text, thinking or arguments, and nothing else."""

    type: Literal["content_block_delta"]
    index: int | None
    delta: PlainText | PlainThinking | PlainInput
