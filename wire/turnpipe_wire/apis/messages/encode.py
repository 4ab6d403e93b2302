"""A request as a Messages body."""

from collections.abc import Callable, Sequence
from typing import Any

from turnpipe_wire.encode.post import JsonObject, merged
from turnpipe_wire.errors import RequestError
from turnpipe_wire.schema.hints import Schema
from turnpipe_wire.schema.strict import COMMON_FORMATS, Dialect, NotStrictError, make_strict
from turnpipe_wire.servers.models import ModelFacts, model_facts
from turnpipe_wire.servers.target import Target
from turnpipe_wire.values.items import Item, Message
from turnpipe_wire.values.request import LLMRequest
from turnpipe_wire.values.tools import NativeTool, WebSearch

from .turns import Turns

_UNKNOWN_MODEL = ModelFacts(window=0, max_output=8192)
_MIN_THINKING_BUDGET = 1024
_CACHED = {"type": "ephemeral"}
_STRICT = Dialect(
    keywords=frozenset(),
    formats=COMMON_FORMATS | {"uri"},
    optional_properties=True,
    recursion=False,
)


def encode(
    request: LLMRequest, history: Sequence[Item], target: Target
) -> tuple[JsonObject, Callable[[], str]]:
    """The body, and a way to get the digest of the prefix that the reply's thinking is bound to."""
    facts = model_facts(request.model or "") or _UNKNOWN_MODEL
    max_tokens = request.max_output_tokens or facts.max_output
    body: JsonObject = {"model": request.model, "max_tokens": max_tokens}
    if system := _system(request.instructions, history):
        body["system"] = system
    if request.tools:
        body["tools"] = [_tool(tool) for tool in request.tools]
        if request.tool_choice or request.parallel_tool_calls is not None:
            body["tool_choice"] = _tool_choice(request, facts)
    preamble = merged(body, request.extra) if request.extra else body
    turns = Turns(target, [preamble.get("tools"), preamble.get("system")])
    body["messages"] = turns.build(history)
    body["cache_control"] = _CACHED
    if request.reasoning_effort:
        body["output_config"] = {"effort": request.reasoning_effort}
    if request.schema is not None:
        schema = {"type": "json_schema", "schema": _strict(request.schema, "the schema")}
        body.setdefault("output_config", {})["format"] = schema
    if request.show_reasoning:
        body["thinking"] = _thinking(facts, max_tokens)
    if request.stop:
        body["stop_sequences"] = request.stop
    if request.temperature is not None:
        body["temperature"] = request.temperature
    if request.top_p is not None:
        body["top_p"] = request.top_p
    return body, turns.prefix_digest


def _system(instructions: str | None, history: Sequence[Item]) -> list[JsonObject]:
    """Only some models take a system message among the others, so all of them go here."""
    texts = [m.text for m in history if type(m) is Message and m.role in {"system", "developer"}]
    blocks: list[JsonObject] = [
        {"type": "text", "text": text} for text in (instructions, *texts) if text and text.strip()
    ]
    if blocks:
        blocks[-1]["cache_control"] = _CACHED
    return blocks


def _tool(tool: Any) -> JsonObject:
    if isinstance(tool, NativeTool):
        return tool.definition
    if isinstance(tool, WebSearch):
        domains = {"allowed_domains": tool.allowed_domains} if tool.allowed_domains else {}
        return {"type": "web_search_20250305", "name": tool.name, **domains, **tool.options}
    wire: JsonObject = {"name": tool.name, "input_schema": tool.parameters}
    if tool.description:
        wire["description"] = tool.description
    if tool.strict:
        wire |= {"input_schema": _strict(tool.parameters, f"tool {tool.name!r}"), "strict": True}
    return {**wire, **tool.options}


def _tool_choice(request: LLMRequest, facts: ModelFacts) -> JsonObject:
    choice = request.tool_choice or "auto"
    if choice == "none":
        return {"type": "none"}
    wire: JsonObject = {"type": "auto"}
    if choice != "auto":
        if not facts.forced_tools or (request.show_reasoning and not facts.adaptive_thinking):
            raise RequestError(
                f"{request.model} cannot be forced to call a tool while it thinks: "
                "use tool_choice 'auto', or `schema=` for structured output"
            )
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


def _strict(schema: Schema, what: str) -> Schema:
    try:
        return make_strict(schema, _STRICT)
    except NotStrictError as reason:
        raise RequestError(f"the messages API cannot enforce {what}: {reason}") from None
