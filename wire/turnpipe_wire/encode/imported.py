"""Sends what an imported request holds back to its own API, and refuses to lose it on another."""

from collections.abc import Callable, Sequence
from typing import Any

from msgspec.structs import replace

from turnpipe_wire.errors import RequestError
from turnpipe_wire.servers.target import Target
from turnpipe_wire.values.imported import Imported
from turnpipe_wire.values.items import Message, Part, ToolResult
from turnpipe_wire.values.request import LLMRequest
from turnpipe_wire.values.tools import Tool

from .history import is_system
from .post import JsonObject, merged

_UNSET = LLMRequest(())


def with_imported_fields(
    request: LLMRequest, imported: Imported, api: str, target: Target
) -> LLMRequest:
    profile, is_own = target.profile, imported.api == api
    spellings = [s for s in imported.spellings if (s.api or imported.api) == api]
    if not is_own:
        spelled = [spelling.essential for spelling in spellings]
        if lost := [f"`{name}`" for name in imported.essential if name not in spelled]:
            raise RequestError(
                f"the {api} API has no equivalent of {', '.join(lost)}, which this request has "
                f"from the {imported.api} API: leave it out, or use a model on that API"
            )
        request = _translated(request, imported, target)
    fields = imported.fields if is_own else {}
    takes_any_schema = (
        profile.structured_output == "json_schema" and profile.schema_with_tools != "disables_tools"
    )
    for spelling in spellings:
        options = spelling.options
        if "schema" in options and not takes_any_schema:
            continue
        if all(getattr(request, name) == value for name, value in options.items()):
            request = request.replace(**{name: getattr(_UNSET, name) for name in options})
            fields = merged(fields, spelling.fields)
    needless = set(profile.omit_fields).difference(imported.essential)
    fields = {name: value for name, value in fields.items() if name not in needless}
    return request.replace(extra=merged(fields, request.extra or {})) if fields else request


def has_optional_properties(node: Any) -> bool:
    """OpenAI's strict mode makes a model write null for these, which their schema forbids."""
    if type(node) is list:
        return any(map(has_optional_properties, node))
    if type(node) is not dict:
        return False
    properties, required = node.get("properties"), node.get("required")
    required = {name for name in required if type(name) is str} if type(required) is list else set()
    if type(properties) is dict and not properties.keys() <= required:
        return True
    return any(map(has_optional_properties, node.values()))


def _translated(request: LLMRequest, imported: Imported, target: Target) -> LLMRequest:
    """Change what would mean something else on another API."""
    items: list[Any] = list(request.input)
    for position, item in enumerate(items):
        # The texts of a user's message stay apart on every API, but others may be joined.
        if (type(item) is ToolResult or is_system(item)) and type(item.content) is not str:
            items[position] = replace(item, content=_separated(item.content))
    tools = [
        replace(tool, strict=False)
        if type(tool) is Tool and tool.strict and has_optional_properties(tool.parameters)
        else tool
        for tool in request.tools
    ]
    request = request.replace(input=tuple(items), tools=tools)
    is_budget = any("reasoning_effort" in spelling.options for spelling in imported.spellings)
    if is_budget and not target.model.takes_effort:  # The client only set a limit on thinking.
        return request.replace(reasoning_effort=None, show_reasoning=False)
    return request


def _separated(parts: Sequence[Part]) -> list[Part]:
    """End each text but the last with a line break."""
    last = max((n for n, part in enumerate(parts) if type(part) is str), default=0)
    return [
        f"{part}\n" if n < last and type(part) is str and part[-1:].strip() else part
        for n, part in enumerate(parts)
    ]


def imported_state(message: Message, target: Target) -> JsonObject:
    """Return the unknown fields of an imported message. Its unknown parts are under "content"."""
    return dict(message.opaque.data) if target.issued(message.opaque) else {}


def with_imported_parts(
    message: Message, state: JsonObject, encode: Callable[[Part], JsonObject | None]
) -> list[JsonObject]:
    """Encode a message's parts, and move the unknown ones from *state* into their places."""
    content = message.content
    known = [encode(part) for part in ([content] if isinstance(content, str) else content)]
    unknown: dict[int, list[JsonObject]] = {}
    for position, fields in state.pop("content", ()):
        if "type" in fields:
            unknown.setdefault(min(position, len(known)), []).append(fields)
        elif position < len(known) and (part := known[position]):
            known[position] = part | fields
    placed = ([*unknown.get(n, ()), part] for n, part in enumerate([*known, None]))
    return [part for run in placed for part in run if part]
