"""A request's JSON body as an `HttpRequest`, with the server's route and the user's `extra`."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias
from urllib.parse import quote

from turnpipe_wire.errors import RequestError
from turnpipe_wire.http.messages import HttpRequest
from turnpipe_wire.jsonio import encode
from turnpipe_wire.servers.header_names import LISTS
from turnpipe_wire.servers.target import Target
from turnpipe_wire.values.request import LLMRequest
from turnpipe_wire.values.tools import NativeTool

JsonObject: TypeAlias = dict[str, Any]

# The entries of these lists stand alone, so those of `extra` can go beside turnpipe's own.
_JOINABLE = ("tools", "include", "stop", "stop_sequences")


def post(
    path: str,
    body: JsonObject,
    request: LLMRequest,
    target: Target,
    streaming: bool,
    headers: Mapping[str, str] | None = None,
) -> HttpRequest:
    """*path* follows `base_url` unless the profile has another, and either may hold `{model}`."""
    profile = target.profile
    path = (streaming and profile.stream_path) or profile.path or path
    if "{model}" in path:
        path = path.replace("{model}", _path_segment(request.model or ""))
    all_headers = target.headers.copy()
    if headers:
        _add_headers(all_headers, headers)
    for tool in request.tools:
        if type(tool) is NativeTool and tool.headers:
            _add_headers(all_headers, tool.headers)
    if streaming:
        body["stream"] = True
    for name in profile.headers_in_body:
        if name in all_headers:
            body[name.replace("-", "_")] = all_headers.pop(name)
    for field in profile.omit_fields:
        body.pop(field, None)
    content = encode(merged(body, request.extra) if request.extra else body)
    return HttpRequest("POST", f"{target.base_url}/{path}{target.query}", all_headers, content)


def merged(body: JsonObject, extra: JsonObject) -> JsonObject:
    """Merge *extra* deeply into a copy of *body*. A list that turnpipe filled is never lost."""
    result = dict(body)
    for key, value in extra.items():
        own = body.get(key)
        if isinstance(value, dict) and isinstance(own, dict):
            value = merged(own, value)
        elif own and isinstance(own, list | tuple):
            if not (key in _JOINABLE and value and isinstance(value, list | tuple)):
                raise RequestError(
                    f"`extra` would replace the request's own {key!r}: set it in one place only, "
                    "or leave turnpipe's out with profile.omit_fields"
                )
            value = _joined(own, value)
        result[key] = value
    return result


def cache_mark(ttl: object) -> JsonObject:
    return {"type": "ephemeral", "ttl": "1h"} if ttl == "1h" else {"type": "ephemeral"}


def _joined(own: Sequence[Any], added: Sequence[Any]) -> list[Any]:
    """An added object that has all the fields of one of ours takes its place.

    That is how a stage gives a tool its token.
    """
    entries = list(own)
    for entry in added:
        place = next((n for n, ours in enumerate(own) if _extends(entry, ours)), len(entries))
        entries[place : place + 1] = [entry]
    return entries


def _extends(entry: Any, ours: Any) -> bool:
    if isinstance(entry, dict) and isinstance(ours, dict):
        return ours.items() <= entry.items()
    return bool(entry == ours)


def _add_headers(headers: dict[str, str], added: Mapping[str, str]) -> None:
    for name, value in added.items():
        if name in LISTS and name in headers:
            entries = [entry.strip() for entry in f"{headers[name]},{value}".split(",")]
            value = ",".join(dict.fromkeys(entries))
        headers[name] = value


def _path_segment(model: str) -> str:
    if not model.strip("."):
        raise RequestError(f"the model {model!r} cannot be part of a URL's path")
    return quote(model, safe="@:", errors="replace")
