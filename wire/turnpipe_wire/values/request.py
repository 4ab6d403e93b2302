"""A request, which is also the conversation so far."""

from collections.abc import Sequence
from copy import copy
from typing import TYPE_CHECKING, Any, Literal, Self, TypeAlias, TypedDict, Unpack, get_args

from msgspec.structs import force_setattr, replace

from turnpipe_wire.errors import RequestError
from turnpipe_wire.schema.hints import json_schema

from .base import Value
from .imported import Imported
from .items import Call, Item, Message, ToolResult
from .response import LLMResponse
from .tools import AnyTool

TOOL_MODES = ("auto", "none", "required")

if TYPE_CHECKING:
    _Input: TypeAlias = tuple[Item, ...]
else:  # JSON may hold a bare prompt too.
    _Input = str | tuple[Item, ...]


_CALL_TYPES = frozenset(get_args(Call))


class _Options(TypedDict, total=False):
    """The keywords of a request, for type checkers. They take more forms than are kept."""

    instructions: str | None
    tools: Sequence[AnyTool]
    schema: dict[str, Any] | type | None
    model: str | None
    reasoning_effort: str | None
    cache_key: str | None
    max_output_tokens: int | None
    temperature: float | None
    top_p: float | None
    stop: str | Sequence[str]
    seed: int | None
    tool_choice: str | AnyTool | None
    parallel_tool_calls: bool | None
    show_reasoning: bool
    extra: dict[str, Any] | None
    cache: Literal["5m", "1h", False] | None
    logprobs: int | None
    imported: Imported | None


class _Changes(_Options, total=False):
    input: str | Item | Sequence[str | Item]


class _Conversation(Value, frozen=True):
    input: _Input


class LLMRequest(_Conversation, frozen=True, kw_only=True):
    """Everything that one model call needs. An option left unset is not sent.

    `tool_choice` is "auto", "none", "required" or the name of one of `tools`.
    `cache` is how long a server that caches only when asked should keep the prompt: "5m", "1h" or
    False. `logprobs=n` asks for each token's probability, with its n likeliest alternatives.
    `extra` is merged deeply into the request's body. `imported` holds what `from_wire` found and
    has no name for.
    """

    instructions: str | None = None
    tools: tuple[AnyTool, ...] = ()
    schema: dict[str, Any] | None = None
    model: str | None = None
    reasoning_effort: str | None = None
    cache_key: str | None = None
    max_output_tokens: int | None = None
    temperature: float | None = None
    top_p: float | None = None
    stop: tuple[str, ...] = ()
    seed: int | None = None
    tool_choice: str | None = None
    parallel_tool_calls: bool | None = None
    show_reasoning: bool = False
    extra: dict[str, Any] | None = None
    cache: Literal["5m", "1h"] | bool | None = None
    logprobs: int | None = None
    imported: Imported | None = None

    if TYPE_CHECKING:

        def __init__(
            self,
            input: str | Item | Sequence[str | Item],
            **options: Unpack[_Options],
        ) -> None: ...

    def __post_init__(self) -> None:
        if type(self.input) is not tuple or str in set(map(type, self.input)):
            force_setattr(self, "input", _items(self.input))
        if type(self.tools) is not tuple:
            force_setattr(self, "tools", _tuple(self.tools))
        if type(self.stop) is not tuple:
            force_setattr(self, "stop", _tuple(self.stop))
        if self.schema is not None:
            force_setattr(self, "schema", json_schema(self.schema))
        if self.tool_choice is not None and not isinstance(self.tool_choice, str):
            force_setattr(self, "tool_choice", _chosen_name(self.tool_choice))

    @staticmethod
    def from_wire(body: Any, *, api: str) -> "LLMRequest":
        """Read a request body, or a bare list of messages, in the form of *api*.

        *body* is JSON, parsed or not. A field that has no name here goes out again on the same
        API. On another it is a `RequestError`, unless leaving it out changes no answer.
        """
        # The APIs are built on this module, so they can be imported only once it has loaded.
        from turnpipe_wire.apis.server_roles import import_request

        return import_request(body, api).request

    def add(self, *items: Item | str) -> Self:
        """This request with *items* appended. A str is a user message."""
        longer = copy(self)  # `replace` would check all of a long history again.
        force_setattr(longer, "input", self.input + _items(items))
        return longer

    def then(self, response: LLMResponse, *items: Item | str) -> Self:
        """The next turn's request: the response's output and then *items* are appended."""
        return self.add(*response.output, *items)

    @property
    def open_calls(self) -> tuple[Call, ...]:
        """The tool calls that have no result yet, in the order that the model made them."""
        unanswered: dict[str, list[int]] = {}
        for position, item in enumerate(self.input):
            if isinstance(item, Call):
                unanswered.setdefault(item.id, []).append(position)
            elif isinstance(item, ToolResult) and unanswered.get(item.call_id):
                unanswered[item.call_id].pop()
        items: Any = self.input
        return tuple([items[n] for n in sorted(n for left in unanswered.values() for n in left)])

    def close_calls(self, reason: str = "The call was interrupted.") -> Self:
        """This request with an error result for every call that has none."""
        items: list[Item] = []
        unanswered: dict[str, ToolResult] = {}
        turn_over = False
        for item in self.input:
            if isinstance(item, ToolResult):
                unanswered.pop(item.call_id, None)
                turn_over = True
            elif isinstance(item, Message) and item.role != "assistant":
                turn_over = True
            else:
                if turn_over:
                    items += unanswered.values()
                    unanswered, turn_over = {}, False
                if isinstance(item, Call):
                    unanswered[item.id] = ToolResult(item.id, reason, is_error=True)
            items.append(item)
        return replace(self, input=(*items, *unanswered.values()))

    def replace(self, **changes: Unpack[_Changes]) -> Self:
        """This request with some fields changed."""
        return replace(self, **changes)


def call_ids(request: LLMRequest) -> set[str]:
    items: Any = request.input
    return {item.id for item in items if type(item) in _CALL_TYPES}


def as_request(request: LLMRequest | str) -> LLMRequest:
    return request if isinstance(request, LLMRequest) else LLMRequest(request)


def _tuple(given: Any) -> tuple[Any, ...]:
    if given is None:
        return ()
    return tuple(given) if isinstance(given, list | tuple) else (given,)


def _items(given: Any) -> tuple[Item, ...]:
    return tuple([Message("user", x) if isinstance(x, str) else x for x in _tuple(given)])


def _chosen_name(tool: object) -> str:
    if not isinstance(tool, AnyTool) or tool.name in TOOL_MODES:
        raise RequestError(f"tool_choice is one of {TOOL_MODES}, or a tool with another name")
    return tool.name
