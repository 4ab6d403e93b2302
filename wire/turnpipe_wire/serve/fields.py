"""Reads a client's JSON. Each field is removed as it is read, so what is left is unknown."""

from binascii import a2b_base64
from collections.abc import Callable
from typing import Any

import msgspec

from turnpipe_wire.decode.decoder import Raw
from turnpipe_wire.errors import ProviderError, RequestError
from turnpipe_wire.errors.limits import MAX_DEPTH, MAX_DOCUMENT_VALUES
from turnpipe_wire.jsonio import count_values
from turnpipe_wire.lenient import parse_leniently, replace_surrogates

_TYPE_NAMES = {
    str: "a string",
    int: "an integer",
    float: "a number",
    bool: "true or false",
    list: "a list",
    dict: "an object",
}


def parse_json(data: bytes, what: str) -> Any:
    try:
        if len(data) > 2 * MAX_DEPTH:  # No shorter JSON is over either limit.
            count_values(data)
        try:
            return msgspec.json.decode(data)
        except msgspec.DecodeError:  # It refuses a BOM, and the escape of a lone surrogate.
            return replace_surrogates(parse_leniently(data, finite=True))
    except ProviderError:
        limits = f"{MAX_DEPTH} levels of depth or {MAX_DOCUMENT_VALUES:,} values"
        raise RequestError(f"{what} is over the limit of {limits}") from None
    except ValueError as error:
        raise RequestError(f"{what} is not valid JSON: {error}") from None


def take(raw: Raw, key: str, *types: type) -> Any:
    """Remove and return a field, or None if it is absent or null."""
    value = raw.pop(key, None)
    if value is not None and type(value) not in types:
        raise _wrong_type(key, types)
    return value


def need(raw: Raw, key: str, *types: type) -> Any:
    """Remove and return a field that must be there."""
    value = raw.pop(key, None)
    if type(value) not in types:
        raise _wrong_type(key, types)
    return value


def strings(value: str | list[Any] | None, key: str) -> tuple[str, ...]:
    entries = [value] if isinstance(value, str) else value or []
    if any(type(entry) is not str for entry in entries):
        raise RequestError(f"`{key}` must hold only strings")
    return tuple(entries)


def each(entries: list[Any] | None, key: str, read: Callable[[Raw], Any]) -> list[Any]:
    """Read each object of a list. An error says which one it is about."""
    results: list[Any] = []
    try:
        for entry in entries or ():
            if type(entry) is not dict:
                raise RequestError("it must be an object")
            results.append(read(entry))
    except RequestError as error:
        raise RequestError(f"{key}[{len(results)}]: {error}") from None
    return results


def filled(raw: Raw) -> Raw:
    """SDKs write out the fields that they know as null or empty, and those say nothing."""
    return {key: value for key, value in raw.items() if value not in (None, [])}


def refuse_rest(raw: Raw) -> None:
    for key in filled(raw) if raw else ():
        raise unsupported(key)


def unsupported(name: object) -> RequestError:
    return RequestError(f"`{str(name)[:80]}` is not supported here")


def base64_bytes(text: str) -> bytes:
    try:
        return a2b_base64("".join(text.split()) if "\n" in text else text, strict_mode=True)
    except ValueError:
        raise RequestError("its data is not base64") from None


def _wrong_type(key: str, types: tuple[type, ...]) -> RequestError:
    return RequestError(f"`{key}` must be {' or '.join(_TYPE_NAMES[kind] for kind in types)}")
