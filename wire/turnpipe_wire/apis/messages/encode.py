"""A request as a Messages body."""

from collections.abc import Sequence

from turnpipe_wire.decode.decoder import member
from turnpipe_wire.encode.post import JsonObject, cache_mark, merged
from turnpipe_wire.encode.prepare import cannot_force_tools
from turnpipe_wire.encode.tools import wire_tools
from turnpipe_wire.errors import RequestError
from turnpipe_wire.schema.adapt import adapted
from turnpipe_wire.schema.dialect import COMMON_FORMATS, Dialect, StrictMode
from turnpipe_wire.schema.hints import Schema
from turnpipe_wire.schema.strict import count_choices
from turnpipe_wire.servers.models import ModelFacts
from turnpipe_wire.servers.target import Target
from turnpipe_wire.values.items import Item
from turnpipe_wire.values.request import LLMRequest
from turnpipe_wire.values.tools import Tool, WebSearch

from .system import split_system
from .turns import Turns

_DEFAULT_MAX_TOKENS = 8192
_MIN_THINKING_BUDGET = 1024
_MAX_CACHE_MARKS = 4
_STRICT = StrictMode(
    keywords=frozenset({"allOf"}),
    formats=COMMON_FORMATS | {"uri"},
    optional_properties=True,
    recursion=False,
    max_min_items=1,
    enum_beside_types=False,
    is_optional=False,
)


def encode(
    request: LLMRequest, history: Sequence[Item], target: Target
) -> tuple[JsonObject, Turns]:
    """Return the body, and its turns, which know what the reply's thinking is bound to."""
    facts = target.model
    max_tokens = request.max_output_tokens or facts.max_output or _DEFAULT_MAX_TOKENS
    body: JsonObject = {"model": request.model, "max_tokens": max_tokens}
    tools = wire_tools(request, target, _tool) if request.tools else None
    tools_with_settings = tools.definitions if tools and tools.has_settings else []
    system_mark, last_mark = _cache_marks(request, target, tools_with_settings)
    system, history = split_system(request.instructions, history, target)
    if system:
        body["system"] = system
    if tools:
        body["tools"] = tools.for_body(request)
        if request.tool_choice or request.parallel_tool_calls is not None:
            body["tool_choice"] = _tool_choice(request, facts)
    turns = Turns(target, _preamble(body, request.extra))
    if system and system_mark:
        system[-1]["cache_control"] = system_mark
    body["messages"] = turns.build(history)
    if last_mark:
        body["cache_control"] = last_mark
    if request.reasoning_effort:
        body["output_config"] = {"effort": request.reasoning_effort}
    schemas = []
    if request.schema is not None:
        schemas = [adapted(request.schema, target.dialect, _STRICT)[0]]
        body.setdefault("output_config", {})["format"] = {
            "type": "json_schema",
            "schema": schemas[0],
        }
    if schemas or tools_with_settings:
        _check_strict_limits(tools_with_settings, schemas, target.dialect)
    if request.show_reasoning:
        body["thinking"] = _thinking(facts, max_tokens)
    if request.stop:
        body["stop_sequences"] = request.stop
    if request.temperature is not None:
        body["temperature"] = request.temperature
    if request.top_p is not None:
        body["top_p"] = request.top_p
    return body, turns


def _preamble(body: JsonObject, extra: JsonObject | None) -> list[object]:
    """What comes before the messages. A cache mark binds no thinking, so it is always the same."""
    fields = merged(body, extra) if extra else body
    system = fields.get("system")
    if system and not (extra and "system" in extra):
        system = [*system[:-1], system[-1] | {"cache_control": cache_mark("5m")}]
    return [fields.get("tools"), system]


def _cache_marks(
    request: LLMRequest, target: Target, tools: list[JsonObject]
) -> tuple[JsonObject | None, JsonObject | None]:
    """Return the marks for the system block and for the conversation's end, as far as they fit."""
    ttl: object = request.cache
    if ttl is None:
        given = request.extra and member(request.extra.get("cache_control"), "ttl")
        ttl = given or target.profile.cache or "5m"
    if not ttl:
        return None, None
    mark = cache_mark(ttl)
    if not tools:
        return mark, mark
    earlier = [tool["cache_control"] for tool in tools if tool.get("cache_control")]
    if ttl == "1h" and any(member(other, "ttl") != "1h" for other in earlier):
        raise RequestError('with cache="1h", the `cache_control` of each tool needs that `ttl` too')
    free = _MAX_CACHE_MARKS - len(earlier)
    return mark if free > 1 else None, mark if free > 0 else None


def _tool(tool: Tool | WebSearch, target: Target) -> JsonObject:
    if isinstance(tool, WebSearch):
        domains = {"allowed_domains": tool.allowed_domains} if tool.allowed_domains else {}
        return {"type": "web_search_20250305", "name": tool.name, **domains, **tool.options}
    mode = _STRICT if tool.strict else None
    schema, strict = adapted(tool.parameters, target.dialect, mode, tool.name)
    wire: JsonObject = {"name": tool.name, "input_schema": schema}
    if tool.description:
        wire["description"] = tool.description
    if strict:
        wire["strict"] = True
    return wire | tool.options


def _check_strict_limits(tools: list[JsonObject], schemas: list[Schema], dialect: Dialect) -> None:
    strict = [tool["input_schema"] for tool in tools if tool.get("strict") and "type" not in tool]
    checks = [(len(strict), dialect.max_strict_tools, "strict tools")]
    if dialect.max_strict_optionals and len(strict) <= (dialect.max_strict_tools or 0):
        counts = [count_choices(schema) for schema in (*strict, *schemas)]
        checks += [
            (sum(n for n, _ in counts), dialect.max_strict_optionals, "optional properties"),
            (sum(n for _, n in counts), dialect.max_strict_unions, "properties that are unions"),
        ]
    for count, limit, what in checks:
        if limit and count > limit:
            raise RequestError(
                f"this model can enforce at most {limit} {what} in a request, and this one has "
                f"{count}: make fewer tools strict, or simplify the schemas"
            )


def _tool_choice(request: LLMRequest, facts: ModelFacts) -> JsonObject:
    choice = request.tool_choice or "auto"
    if choice == "none":
        return {"type": "none"}
    wire: JsonObject = {"type": "auto"}
    if choice != "auto":
        if request.show_reasoning and not facts.adaptive_thinking:
            raise cannot_force_tools(request)
        wire = {"type": "any"} if choice == "required" else {"type": "tool", "name": choice}
    if request.parallel_tool_calls is not None:
        wire["disable_parallel_tool_use"] = not request.parallel_tool_calls
    return wire


def _thinking(facts: ModelFacts, max_tokens: int) -> JsonObject:
    if facts.adaptive_thinking:
        return {"type": "adaptive", "display": "summarized"}
    if max_tokens <= _MIN_THINKING_BUDGET:
        raise RequestError(
            f"this model thinks only with max_output_tokens > {_MIN_THINKING_BUDGET}"
        )
    return {"type": "enabled", "budget_tokens": max(_MIN_THINKING_BUDGET, max_tokens // 2)}
