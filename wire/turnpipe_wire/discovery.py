"""Asks a server what it is, which models it has, and how much the chosen one can take."""

from typing import Any
from urllib.parse import urlencode

import msgspec
from msgspec import Struct

from .client import WireClient
from .decode.decoder import member
from .errors import ProviderError
from .http.messages import HttpRequest
from .jsonio import count_values, encode
from .servers.presets import MARKS, WINDOW_FIELDS

_TIMEOUT = 30.0
_MAX_PAGES = 50


class Findings(Struct, frozen=True):
    """`preset` is None unless the server has shown what it is. `changes` are for its profile."""

    preset: str | None
    model: str
    models: tuple[str, ...]
    window: int | None
    changes: dict[str, Any]


async def discover(client: WireClient, model: str, may_choose: bool) -> Findings:
    """With *may_choose*, a server that lacks *model* is asked about its first one instead."""
    entries = await _models(client)
    preset = client.target.profile.name
    if preset == "neutral":
        await client.ask_what_it_is()
        owners = [entry.get("owned_by") for entry in entries.values()]
        owned = (name for name, marks in MARKS.items() if marks.owner and marks.owner in owners)
        preset = client.greeting.preset or next(owned, preset)
    entry = entries.get(model) or entries.get(f"{model}:latest")
    if entry is None and entries and may_choose:
        model, entry = next(iter(entries.items()))
    elif entry is None and len(entries) == 1 and preset in MARKS:
        (entry,) = entries.values()  # A server of one model may answer to any name.
    window = next(filter(None, (_window(entry, path) for path in WINDOW_FIELDS)), None)
    changes: dict[str, Any] = {}
    if marks := MARKS.get(preset):
        root = client.http.endpoint.root_url
        window = await client.served_window(preset, model) or window
        if not window and entry and marks.load_path:  # The window is settled only on loading.
            await _json(client, "POST", f"{root}/{marks.load_path}", model, client.timeout)
            window = await client.served_window(preset, model)
        if marks.details_path:
            url = f"{root}/{marks.details_path}"
            changes = _changes(await _json(client, marks.details_method, url, model))
    models = tuple(model if found is entry else name for name, found in entries.items())
    return Findings(preset if preset in MARKS else None, model, models, window, changes)


async def _models(client: WireClient) -> dict[str, dict[str, Any]]:
    entries: dict[str, dict[str, Any]] = {}
    url = first_page = f"{client.target.base_url}/models"
    for _ in range(_MAX_PAGES):
        page = await _json(client, "GET", url)
        listed = page if isinstance(page, list) else member(page, "data")
        listed = listed if isinstance(listed, list) else ()
        new = {e["id"]: e for e in listed if type(member(e, "id")) is str and e["id"]}
        is_last = not member(page, "has_more") or new.keys() <= entries.keys()
        entries |= new
        if is_last:
            break
        url = f"{first_page}?{urlencode({'after_id': next(reversed(new))})}"
    return entries


async def _json(
    client: WireClient, method: str, url: str, model: str = "", timeout: float = _TIMEOUT
) -> Any:
    """Return None if the server has no such route. A bad key or a server that is down raises."""
    query = client.target.query
    url += query.replace("?", "&", 1) if "?" in url else query
    body = encode({"model": model}) if method == "POST" else b""
    request = HttpRequest(method, url, client.target.headers, body)
    try:
        return await client.http.fetch(
            request, client.credentials, min(timeout, client.timeout), _parse
        )
    except ProviderError as error:
        if error.status not in (400, 404, 405, 501):
            raise
    return None


def _parse(body: bytes) -> Any:
    count_values(body)
    try:
        return msgspec.json.decode(body)
    except ValueError:  # Some servers answer any path with a web page.
        return None


def _window(entry: Any, path: str) -> int | None:
    for key in path.split("."):
        entry = member(entry, key)
    return entry if type(entry) is int and entry > 0 else None


def _changes(details: Any) -> dict[str, Any]:
    """llama.cpp describes its model by `modalities`, and Ollama by `capabilities`."""
    capabilities = member(details, "capabilities")
    sees = member(member(details, "modalities"), "vision")
    changes: dict[str, Any] = {}
    if isinstance(capabilities, list):
        sees = "vision" in capabilities
        if "thinking" not in capabilities:
            changes["refused_options"] = ("reasoning_effort",)
    if sees is False:
        changes["input_modalities"] = ("text",)
    return changes
