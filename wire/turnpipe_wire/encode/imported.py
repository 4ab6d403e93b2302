"""Sends what an imported request holds back to its own API, and refuses to lose it on another."""

from collections.abc import Callable

from turnpipe_wire.errors import RequestError
from turnpipe_wire.servers.profile import Profile
from turnpipe_wire.servers.target import Target
from turnpipe_wire.values.imported import Imported
from turnpipe_wire.values.items import Message, Part
from turnpipe_wire.values.request import LLMRequest

from .post import JsonObject, merged

_UNSET = LLMRequest(())


def with_imported_fields(
    request: LLMRequest, imported: Imported, api: str, profile: Profile
) -> LLMRequest:
    if imported.api != api:
        if imported.essential:
            names = ", ".join(f"`{name}`" for name in imported.essential)
            raise RequestError(
                f"the {api} API has no equivalent of {names}, which this request has from the "
                f"{imported.api} API: leave it out, or use a model on that API"
            )
        return request
    fields = imported.fields
    takes_any_schema = (
        profile.structured_output == "json_schema" and profile.schema_with_tools != "disables_tools"
    )
    for spelling in imported.spellings:
        options = spelling.options
        if "schema" in options and not takes_any_schema:
            continue
        if all(getattr(request, name) == value for name, value in options.items()):
            request = request.replace(**{name: getattr(_UNSET, name) for name in options})
            fields = merged(fields, spelling.fields)
    needless = set(profile.omit_fields).difference(imported.essential)
    fields = {name: value for name, value in fields.items() if name not in needless}
    return request.replace(extra=merged(fields, request.extra or {})) if fields else request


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
