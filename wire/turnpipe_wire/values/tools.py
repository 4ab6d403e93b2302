"""The tools that a request can offer. Codecs and profiles list those they take by `kind`."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Literal, Self, TypeAlias

import msgspec
from msgspec.structs import force_setattr

from turnpipe_wire.errors import RequestError
from turnpipe_wire.schema.hints import json_schema
from turnpipe_wire.schema.signature import Signature

from .base import Tagged
from .items import ToolCall

# A definition's name is its type without these, as in "computer_toolset_20260801".
_TYPE_SUFFIX = re.compile(r"(_use_preview|_toolset)?(_\d{8})?$")
_WORD_START = r"(^|[_-]|(?<=[a-z])(?=[A-Z]))"
_SECRET_FIELD = rf"{_WORD_START}(?i:authorization|token|api[_-]?key|password|secrets?|headers)$"
_SECRET_IN_URL = r"(?i)https?://([^/?#]*@|.*[?&][\w-]*(token|key|secret|password|sig)=)"
# These fields describe a tool's arguments, which may have any name.
_ARGUMENT_FIELDS = ("parameters", "input_schema", "output_schema", "input_examples")


class Tool(Tagged, frozen=True):
    """A function for the model to call. `parameters` is a JSON Schema of an object.

    With `strict`, the provider is asked to enforce the schema. `options` are added to the tool's
    definition as they are, such as `{"defer_loading": True}`.
    """

    kind: ClassVar[str] = "function"

    name: str
    description: str = ""
    parameters: dict[str, Any] = msgspec.field(
        default_factory=lambda: {"type": "object", "properties": {}}
    )
    strict: bool = False
    options: dict[str, Any] = {}  # noqa: RUF012 (msgspec copies it)

    def __post_init__(self) -> None:
        _check_name(self.name)
        if self.options != {}:
            _check_fields(self.options, "options")
        parameters = json_schema(self.parameters)
        if "type" not in parameters:  # MCP servers send {} for no parameters; providers refuse it.
            parameters = {"type": "object", "properties": {}, **parameters}
        force_setattr(self, "parameters", parameters)

    @classmethod
    def from_function(
        cls,
        function: Callable[..., Any],
        *,
        name: str | None = None,
        strict: bool = False,
        options: dict[str, Any] | None = None,
    ) -> Self:
        """Describe a function by its name, type hints and docstring."""
        signature = Signature(function)
        name = name or signature.name
        return cls(name, signature.description, signature.schema, strict, options or {})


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
        _check_fields(self.options, "options")


class ImageGeneration(Tagged, frozen=True):
    """The provider's image tool. `options` are added to the tool's definition as they are."""

    kind: ClassVar[str] = "image_generation"
    name: ClassVar[str] = kind

    size: str | None = None
    quality: str | None = None
    output_format: str | None = None
    options: dict[str, Any] = {}  # noqa: RUF012 (msgspec copies it)

    def __post_init__(self) -> None:
        _check_fields(self.options, "options")


class NativeTool(Tagged, frozen=True):
    """A provider's own tool, such as `NativeTool("responses", {"type": "apply_patch"})`.

    `definition` is sent as it is, and only over `api`. `headers` are the beta headers that it
    needs. A call that the client must answer arrives as a `ToolCall` with this tool's `name`, and
    work that the provider runs arrives as a `HostedToolCall`.
    """

    kind: ClassVar[str] = "native"

    api: str
    definition: dict[str, Any]
    headers: dict[str, str] | None = None

    def __post_init__(self) -> None:
        _check_fields(self.definition, "definition")
        if not (isinstance(self.api, str) and isinstance(self.definition.get("type"), str)):
            raise RequestError("a NativeTool takes an API's name and a definition with a `type`")
        if self.headers is not None:
            force_setattr(self, "headers", _beta_headers(self.headers))

    @property
    def name(self) -> str:
        """The definition's `name`, or else its `type` without a version. An MCP server's is
        "mcp_" and its label."""
        definition = self.definition
        if server := definition.get("server_label") or definition.get("mcp_server_name"):
            return f"mcp_{server}"
        return str(definition.get("name") or _TYPE_SUFFIX.sub("", definition["type"], 1))


AnyTool: TypeAlias = Tool | CustomTool | WebSearch | ImageGeneration | NativeTool


def handler_input(call: ToolCall) -> tuple[str, dict[str, Any]]:
    """Return the name of the offered tool that *call* is for, and the arguments for its handler.

    In a toolset each action is a tool of its own. They share one handler, which gets `action`.
    """
    toolset = call.opaque.data.get("toolset_name") if call.opaque else None
    if isinstance(toolset, str):
        return toolset, call.arguments | {"action": call.name}
    return call.name, call.arguments


def _check_name(name: object) -> None:
    if not isinstance(name, str) or not name:
        raise RequestError(f"a tool's name must be a non-empty str, not {name!r}")


def _check_fields(fields: object, what: str) -> None:
    if not isinstance(fields, dict):
        raise RequestError(f"a tool's {what} must be a dict, not {type(fields).__name__}")
    if field := _field_with_secret(fields):
        raise RequestError(
            f"a tool's {what} may not hold a secret, as {field!r} does, because requests get "
            "stored: add it on the way out, in a stage (see docs/conversations.md)"
        )


def _field_with_secret(node: object) -> str | None:
    if isinstance(node, list | tuple):
        return next(filter(None, map(_field_with_secret, node)), None)
    for key, value in node.items() if isinstance(node, dict) else ():
        if not value or key in _ARGUMENT_FIELDS:
            continue
        if re.search(_SECRET_FIELD, str(key)) or (
            isinstance(value, str) and re.match(_SECRET_IN_URL, value)
        ):
            return str(key)
        if found := _field_with_secret(value):
            return found
    return None


def _beta_headers(headers: object) -> dict[str, str]:
    if isinstance(headers, Mapping) and all(
        isinstance(name, str)
        and isinstance(value, str)
        and re.fullmatch(r"(?ai)[\w-]+-beta", name)
        and re.fullmatch(r"[ -~]+", value)
        for name, value in headers.items()
    ):
        return {name.lower(): value.strip() for name, value in headers.items()}
    raise RequestError(
        'a NativeTool takes only beta headers, as in {"anthropic-beta": "a-feature"}: '
        "give any other header to the LLM"
    )
