"""Sends what an imported request holds back to its own API, and refuses to lose it on another."""

from turnpipe_wire.errors import RequestError
from turnpipe_wire.servers.profile import Profile
from turnpipe_wire.values.imported import Imported
from turnpipe_wire.values.request import LLMRequest

from .post import merged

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
    return request.replace(extra=merged(fields, request.extra or {})) if fields else request
