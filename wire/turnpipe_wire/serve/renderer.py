"""A reply in an API's own form, written one block at a time."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Literal, TypeAlias

from msgspec import Raw as RawJson
from msgspec import Struct

from turnpipe_wire.decode.decoder import Raw
from turnpipe_wire.jsonio import encode
from turnpipe_wire.servers.target import api_of
from turnpipe_wire.values.items import Opaque
from turnpipe_wire.values.response import LLMResponse, Usage

# A "raw" block is an item of the provider's own, which goes out as it came.
Kind: TypeAlias = Literal["text", "refusal", "reasoning", "call", "custom_call", "raw"]

# This marks where a frame takes its delta. JSON never holds this byte.
HOLE = RawJson(b"\0")
# Every id that a renderer makes up has this after its kind, as in "msg_tp…".
OWN_ID_MARK = "tp"


class Block(Struct):
    """One part of a reply. `id` and `name` are a call's, and `cut` says that it is unfinished.

    `seal` is the opaque state for the client to return. `item` is the finished value, if known.
    """

    kind: Kind
    id: str = ""
    name: str = ""
    item: Any = None
    seal: str = ""
    cut: bool = False
    pieces: list[str] = []

    @property
    def text(self) -> str:
        return "".join(self.pieces)


class Labels(Struct, frozen=True):
    """What a reply says of itself. A `scripted` one also has the filler that the vendor sends."""

    id: str
    model: str
    created: int
    with_usage: bool = True
    scripted: bool = False


class Failure(Struct, frozen=True):
    """An error, in words that a client may see."""

    status: int
    message: str
    code: str | None = None
    headers: dict[str, str] = {}


class Renderer(ABC):
    """Writes one reply. At most one block is open, and the next one closes it.

    A stream is `start`, the blocks and `finish`, and its bytes collect in `frames`. A plain reply
    is the blocks and then `body`.
    """

    api: ClassVar[str]
    keep_alive: ClassVar[bytes] = b": keep-alive\n\n"
    has_pauses: ClassVar[bool] = False
    has_custom_calls: ClassVar[bool] = True
    has_raw_blocks: ClassVar[bool] = True

    def __init__(self, labels: Labels, streaming: bool) -> None:
        self.labels = labels
        self.streaming = streaming
        self.frames: list[bytes] = []
        self.blocks: list[Block] = []
        self.current: Block | None = None
        self._before = self._after = b""

    def open(self, block: Block) -> None:
        self.close()
        self.blocks.append(block)
        self.current = block
        if self.streaming and (delta := self.on_open(block)):
            self._before, _, self._after = frame(delta).partition(b"\0")

    def write(self, block: Block, text: str) -> None:
        """Add a delta to the open block."""
        block.pieces.append(text)
        if self.streaming:
            self.frames.append(self._before + encode(text) + self._after)

    def close(self) -> None:
        if self.current and self.streaming:
            self.on_close(self.current)
        self.current = None

    def emit(self, payload: Raw) -> None:
        self.frames.append(frame(payload))

    def own_state(self, item: Any) -> Raw:
        """Return an item's opaque state if this same API issued it, and else nothing."""
        opaque: Opaque | None = item and item.opaque
        return opaque.data if opaque and api_of(opaque.origin) == self.api else {}

    def fail(self, failure: Failure) -> None:
        """End the stream with an error. The open block stays open, as it is not whole."""
        self.emit(self.error_body(failure))

    @abstractmethod
    def start(self, usage: Usage) -> None:
        """Begin the stream. *usage* is what is known so far."""

    @abstractmethod
    def on_open(self, block: Block) -> Raw | None:
        """Announce a block. Return the event for its deltas, with `HOLE` for the text."""

    @abstractmethod
    def on_close(self, block: Block) -> None: ...

    @abstractmethod
    def finish(self, response: LLMResponse) -> None:
        """End the stream, once its last block is closed. The response's output is not read."""

    @abstractmethod
    def body(self, response: LLMResponse) -> Raw:
        """Return the blocks as a plain reply. The response's output is not read."""

    @staticmethod
    @abstractmethod
    def error_body(failure: Failure) -> Raw: ...


def frame(payload: Raw) -> bytes:
    if name := payload.get("type"):
        return b"event: %b\ndata: %b\n\n" % (name.encode(), encode(payload))
    return b"data: %b\n\n" % encode(payload)
