"""The tools that a request can offer. Codecs and profiles list those they take by `kind`."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Literal, Self, TypeAlias

import msgspec
from msgspec.structs import force_setattr

from turnpipe_wire.errors import RequestError
from turnpipe_wire.schema.hints import json_schema
from turnpipe_wire.schema.signature import Signature

from .base import Tagged


class Tool(Tagged, frozen=True):
    """A function for the model to call. `parameters` is a JSON Schema of an object.

    With `strict`, the provider is asked to enforce the schema.
    """

    kind: ClassVar[str] = "function"

    name: str
    description: str = ""
    parameters: dict[str, Any] = msgspec.field(
        default_factory=lambda: {"type": "object", "properties": {}}
    )
    strict: bool = False

    def __post_init__(self) -> None:
        _check_name(self.name)
        parameters = json_schema(self.parameters)
        if "type" not in parameters:  # MCP servers send {} for no parameters; providers refuse it.
            parameters = {"type": "object", "properties": {}, **parameters}
        force_setattr(self, "parameters", parameters)

    @classmethod
    def from_function(
        cls, function: Callable[..., Any], *, name: str | None = None, strict: bool = False
    ) -> Self:
        """Describe a function by its name, type hints and docstring."""
        signature = Signature(function)
        return cls(name or signature.name, signature.description, signature.schema, strict)


class CustomTool(Tagged, frozen=True):
    """A tool whose input is free text, or text that fits `grammar`."""

    kind: ClassVar[str] = "custom"

    name: str
    description: str = ""
    grammar: str | None = None
    syntax: Literal["lark", "regex"] = "lark"

    def __post_init__(self) -> None:
        _check_name(self.name)


class WebSearch(Tagged, frozen=True):
    """The provider's own search. `options` are added to the tool's definition as they are."""

    kind: ClassVar[str] = "web_search"
    name: ClassVar[str] = kind

    allowed_domains: Sequence[str] = ()
    options: dict[str, Any] = {}  # noqa: RUF012 (msgspec copies it)

    def __post_init__(self) -> None:
        if isinstance(self.allowed_domains, str):
            raise RequestError("allowed_domains is a list of domains, not one str")
        force_setattr(self, "allowed_domains", tuple(self.allowed_domains))


class ImageGeneration(Tagged, frozen=True):
    """The provider's image tool. `options` are added to the tool's definition as they are."""

    kind: ClassVar[str] = "image_generation"
    name: ClassVar[str] = kind

    size: str | None = None
    quality: str | None = None
    output_format: str | None = None
    options: dict[str, Any] = {}  # noqa: RUF012 (msgspec copies it)


AnyTool: TypeAlias = Tool | CustomTool | WebSearch | ImageGeneration


def _check_name(name: object) -> None:
    if not isinstance(name, str) or not name:
        raise RequestError(f"a tool's name must be a non-empty str, not {name!r}")
