"""What a conversation is made of."""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

from msgspec.structs import force_setattr

from turnpipe_wire.errors import RequestError

from .base import Tagged, Value
from .media import File, Image

Part: TypeAlias = str | Image | File
Content: TypeAlias = str | Sequence[Part]
Role: TypeAlias = Literal["user", "assistant", "system", "developer"]

_ROLES = ("user", "assistant", "system", "developer")


class Opaque(Value, frozen=True):
    """A provider's own record of an item. It goes back only to `origin`, which issued it.

    `bound_to` names what must come before the item for the provider to accept it again.
    """

    origin: str
    data: dict[str, Any]
    bound_to: str | None = None


class Citation(Value, frozen=True):
    """A source for `text[start:end]` of its message."""

    start: int
    end: int
    url: str | None = None
    title: str | None = None
    opaque: Opaque | None = None


class Message(Tagged, frozen=True):
    """Text, images or files from one role, as an item of a conversation.

    `content` is a str, or a list of str, `Image` and `File`. In a model's message, `citations` are
    its sources, and `refusal` says that the text declines the request.
    """

    role: Role
    content: Content
    citations: Sequence[Citation] = ()
    refusal: bool = False
    opaque: Opaque | None = None

    def __post_init__(self) -> None:
        if self.role not in _ROLES:
            raise RequestError(f"a Message's role is one of {_ROLES}, not {self.role!r}")
        if type(self.content) is not str:
            force_setattr(self, "content", _parts(self.content))
            if self.role != "user" and not all(isinstance(part, str) for part in self.content):
                raise RequestError("only user messages and tool results can hold images or files")
        if type(self.citations) is not tuple:
            force_setattr(self, "citations", tuple(self.citations))

    @property
    def text(self) -> str:
        """The message's text, without its images and files."""
        return text_of(self.content)


class ToolCall(Tagged, frozen=True):
    """A model's call of a tool, which the application runs and answers with a `ToolResult`."""

    id: str
    name: str
    arguments: dict[str, Any]
    opaque: Opaque | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.arguments, dict):
            raise RequestError(f"the arguments of call {self.id!r} must be a dict")


class CustomToolCall(Tagged, frozen=True):
    """A call of a `CustomTool`, whose input is free text."""

    id: str
    name: str
    input: str
    opaque: Opaque | None = None

    @property
    def arguments(self) -> dict[str, Any]:
        """Its input, as it goes to an API that has only function calls."""
        return {"input": self.input}


class ToolResult(Tagged, frozen=True):
    """The answer to the tool call whose id is `call_id`.

    `content` is a str, or a list of str, `Image` and `File`. Set `is_error` to tell the model that
    the tool failed.
    """

    call_id: str
    content: Content
    is_error: bool = False

    def __post_init__(self) -> None:
        if type(self.content) is not str:
            force_setattr(self, "content", _parts(self.content))


class Reasoning(Tagged, frozen=True):
    """A model's reasoning. `text` is the readable part, which is empty if the provider hides it."""

    text: str
    opaque: Opaque | None = None


class HostedToolCall(Tagged, frozen=True):
    """Work that the provider ran itself. It needs no result. `opaque.data` has the details.

    `container_id` names the container that ran its code, for a later request to use again.
    """

    id: str
    name: str
    status: str = "completed"
    input: Any = None
    image: Image | None = None
    opaque: Opaque | None = None
    container_id: str | None = None


class OpaqueItem(Tagged, frozen=True):
    """Output of a kind that turnpipe does not know. It is kept and replayed as it came."""

    kind: str
    opaque: Opaque | None = None


Call: TypeAlias = ToolCall | CustomToolCall
OutputItem: TypeAlias = Message | Call | Reasoning | HostedToolCall | OpaqueItem
Item: TypeAlias = OutputItem | ToolResult


def text_of(content: Content) -> str:
    if isinstance(content, str):
        return content
    return "".join(part for part in content if isinstance(part, str))


def _parts(content: Any) -> Content:
    if isinstance(content, str):
        return str.__str__(content)  # A subclass of str cannot be encoded.
    parts = tuple(content) if isinstance(content, list | tuple) else (content,)
    for part in parts:
        if not isinstance(part, Part):
            raise RequestError(
                f"content is a str, or a list of str, Image and File, not {type(part).__name__}; "
                "encode other data as JSON text"
            )
    return parts
