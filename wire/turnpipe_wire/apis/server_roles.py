"""The server role of each API, imported on first use, and the reading of a request."""

import json
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from msgspec import Struct

from turnpipe_wire.errors import RequestError
from turnpipe_wire.lenient import replace_surrogates
from turnpipe_wire.serve.fields import parse_json, take
from turnpipe_wire.serve.importer import Importer
from turnpipe_wire.serve.role import ServerRole
from turnpipe_wire.serve.seals import unsealed
from turnpipe_wire.values.request import LLMRequest

from . import APIS


class ImportedRequest(Struct, frozen=True):
    """A request, with what a gateway needs to know of it. `Importer` explains the fields."""

    request: LLMRequest
    stream: bool
    with_usage: bool
    guarded: tuple[str, ...]
    hosted_work: tuple[str, ...]


def find_role(api: object) -> ServerRole | None:
    return _role_in(APIS[api]) if isinstance(api, str) and api in APIS else None


def role_for(api: str) -> ServerRole:
    if (role := find_role(api)) is None:
        raise RequestError(f"api is one of {', '.join(filter(find_role, APIS))}, not {api!r}")
    return role


@cache
def _role_in(package: str) -> ServerRole | None:
    is_folder = hasattr(import_module(package), "__path__")
    name = f"{package}.server"
    return import_module(name).ROLE if is_folder and find_spec(name) else None


def import_request(body: Any, api: str) -> ImportedRequest:
    """Read a body or a list of messages, given as JSON or as the objects that it is made from."""
    role = role_for(api)
    raw = parse_json(_as_json(body), "the request")
    if type(raw) is list:
        raw = {role.history_field: raw}
    if type(raw) is not dict:
        raise RequestError("the request must be a JSON object, or a list of messages")
    importer = Importer(api, role.rules)
    importer.stream = bool(take(raw, "stream", bool))
    importer.options["model"] = take(raw, "model", str)
    role.parse(raw, importer)
    importer.keep(raw)
    if importer.has_seals:
        importer.items = unsealed(importer.items, find_role)
    return ImportedRequest(
        importer.request(),
        importer.stream,
        importer.with_usage,
        tuple(importer.guarded),
        tuple(importer.hosted_work),
    )


def _as_json(body: Any) -> bytes:
    """The parsers take their input apart, so they must never get the caller's own objects."""
    if isinstance(body, bytes | bytearray):
        return bytes(body)
    try:
        text = body if isinstance(body, str) else json.dumps(body, default=_from_sdk)
    except (TypeError, ValueError, RecursionError) as error:
        raise RequestError(f"the request holds something that is not JSON: {error}") from None
    return replace_surrogates(text).encode()


def _from_sdk(value: Any) -> Any:
    """The SDKs let their users append a reply's objects to the list of messages."""
    if not hasattr(value, "model_dump"):
        raise TypeError(f"a {type(value).__name__}")
    return value.model_dump(mode="json", by_alias=True, exclude_unset=True, warnings=False)
