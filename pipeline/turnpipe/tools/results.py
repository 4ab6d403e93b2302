"""What a tool returned, as content for the model. It arrives whole, or not at all."""

import dataclasses
import math
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, MappingView, Sequence, Set
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from subprocess import CompletedProcess
from types import SimpleNamespace
from typing import Any
from uuid import UUID

import msgspec
from msgspec.structs import replace

from turnpipe_wire.jsonio import encode
from turnpipe_wire.lenient import replace_surrogates
from turnpipe_wire.secrets import escaped_forms
from turnpipe_wire.values.items import Content, Part, ToolResult
from turnpipe_wire.values.media import File, Image, Media, decoded, sniff

# It must not look like anything that a file would hold by chance, as calls that have it fail.
BLOT = "[api-key-hidden-by-turnpipe]"
# A shorter key, such as "ollama", is a placeholder, and may well be a word in an honest result.
_SHORTEST_KEY = 16

_SCALARS = frozenset({str, int, bool, type(None)})
_HAS_JSON_FORM = (date, time, timedelta, Decimal, Enum, UUID, msgspec.Raw)
_BYTES = (bytes, bytearray, memoryview)
_ADDRESS = re.compile(r"<.* at 0x\w+>")
_ELLIPSIS = re.compile(r"(?<![\w.])(\.\.\.|…)(?![\w.])")


def as_result(call_id: str, value: Any) -> ToolResult:
    """Raises TypeError for a value that cannot be shown whole."""
    if isinstance(value, ToolResult):
        return replace(value, call_id=call_id, content=_storable(value.content))
    try:
        return ToolResult(call_id, _content(value))
    except (TypeError, ValueError, RecursionError) as error:
        # A model that took this for the tool's own failure would call it again.
        raise TypeError(f"the tool ran, but its result cannot be shown: {error}") from None


def without_keys(result: ToolResult, keys: Iterable[str]) -> ToolResult:
    """Replace each key with `BLOT`, whether it is as it was issued, in JSON or in a URL."""
    forms = escaped_forms([key for key in keys if len(key) >= _SHORTEST_KEY])

    def blotted(part: Any) -> Any:
        if isinstance(part, str):
            for form in forms:
                part = part.replace(form, BLOT)
            return part
        if part.url and (url := blotted(part.url)) != part.url:  # No server could fetch it now.
            return f"[An attachment was left out, because its URL holds a secret: {url}]"
        if type(part) is File and part.filename:
            part = replace(part, filename=blotted(part.filename))
        if not part.data or (type(part) is Image and sniff(part.data)):
            return part
        text = decoded(part.data)  # Text is sent as UTF-8, whatever it was saved as.
        if text is not None and (clean := blotted(text)) != text:
            return replace(part, data=clean.encode())
        for form in forms if text is None else ():
            part = replace(part, data=part.data.replace(form.encode(), BLOT.encode()))
        return part

    if not forms:
        return result
    content = result.content
    parts = blotted(content) if isinstance(content, str) else [*map(blotted, content)]
    return replace(result, content=parts)


def part_from_bytes(data: bytes) -> Part:
    """Return text, an image or a PDF, or raise TypeError. Base64 would tell a model nothing."""
    if media_type := sniff(data):
        return (Image if media_type.startswith("image/") else File)(data, media_type)
    try:
        if b"\0" not in data:
            return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        pass
    raise TypeError(f"its {len(data):,} bytes are not text, an image or a PDF")


def _storable(content: Content) -> Content:
    """A lone surrogate, as from a file's name, would keep the history from being saved as JSON."""
    if isinstance(content, str):
        return replace_surrogates(content)
    return [replace_surrogates(part) if isinstance(part, str) else part for part in content]


def _content(value: Any) -> Content:
    if isinstance(value, _BYTES):
        value = part_from_bytes(bytes(value))
    if isinstance(value, str):
        return replace_surrogates(value)
    parts = value if isinstance(value, list | tuple) else [value]
    if all(isinstance(p, Part) for p in parts) and any(isinstance(p, Media) for p in parts):
        return _storable(parts)
    converter = _JsonConverter()
    plain = converter.convert(value)
    try:
        text = msgspec.json.encode(plain).decode()
    except UnicodeEncodeError:
        text = msgspec.json.encode(replace_surrogates(plain)).decode()
    return [text, *converter.attachments] if converter.attachments else text


class _JsonConverter:
    """Rewrites what JSON would lose. Images and files become attachments, named in their place."""

    def __init__(self) -> None:
        self.attachments: list[Any] = []
        self._rewrites = 0

    def convert(self, value: Any) -> Any:
        kind, convert = type(value), self.convert
        if kind in _SCALARS or (kind is float and math.isfinite(value)):
            return value
        if isinstance(value, dict):
            if not all(type(key) is str for key in value):
                value = self._with_text_keys(value)
            if isinstance(value, list):
                return convert(value)
            return {
                key: entry if type(entry) in _SCALARS else convert(entry)
                for key, entry in value.items()
            }
        if isinstance(value, list | tuple | set | frozenset):
            return [entry if type(entry) in _SCALARS else convert(entry) for entry in value]
        if isinstance(value, date | time) and kind not in (date, datetime, time):
            self._rewrites += 1
            return value.isoformat()  # msgspec takes no subclass, such as a table's timestamp.
        if isinstance(value, _HAS_JSON_FORM):
            return value
        if not isinstance(value, Media) and (fields := _fields_of(value)) is not None:
            before, converted = self._rewrites, convert(fields)
            # msgspec knows a record's tag and its renamed fields, so it is left to it if it can be.
            return value if self._rewrites == before else converted
        self._rewrites += 1
        if isinstance(value, Media):
            self.attachments.append(value)
            return f"[attachment {len(self.attachments)}]"
        return convert(_simpler(value))

    def _with_text_keys(self, value: dict[Any, Any]) -> dict[str, Any] | list[Any]:
        """Keys that would read the same, as 1 and "1" do, make it a list of pairs."""
        self._rewrites += any(type(key) not in (str, int) for key in value)
        plain = [msgspec.to_builtins(self.convert(key)) for key in value]
        names = [key if type(key) is str else encode(key).decode() for key in plain]
        if len(set(names)) == len(names):
            return dict(zip(names, value.values(), strict=True))
        self._rewrites += 1
        return list(value.items())


def _fields_of(value: Any) -> dict[str, Any] | None:
    names: Iterable[str]
    if isinstance(value, msgspec.Struct):
        names = value.__struct_fields__
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = [field.name for field in dataclasses.fields(value)]
    elif hasattr(type(value), "__attrs_attrs__"):
        names = [field.name for field in value.__attrs_attrs__ if field.name[0] != "_"]
    else:
        return None
    fields = {name: getattr(value, name, msgspec.UNSET) for name in names}
    return {name: entry for name, entry in fields.items() if entry is not msgspec.UNSET}


def _simpler(value: Any) -> Any:
    if isinstance(value, _BYTES):
        return part_from_bytes(bytes(value))
    if isinstance(value, float):  # JSON has no NaN or infinity, and null would hide which it was.
        return float(value) if math.isfinite(value) else str(value)
    if isinstance(value, str | PurePath):
        return str.__str__(str(value))
    if hasattr(value, "model_dump"):
        try:
            return value.model_dump(mode="json")
        except ValueError:  # It holds something, such as an image, that pydantic has no JSON for.
            return value.model_dump()
    if isinstance(value, SimpleNamespace | CompletedProcess):
        return vars(value)
    if isinstance(value, Collection) and hasattr(value, "to_dict"):  # A table, with its labels.
        axes = getattr(value, "axes", ())
        if all(getattr(axis, "is_unique", True) for axis in axes):
            return value.to_dict()
        # A dict would keep only the last of the rows or columns that share a label.
        table: Any = value
        return table.to_dict("split") if len(axes) > 1 else list(table.items())
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Iterator | Sequence | Set | MappingView):
        return list(value)  # type: ignore[arg-type]
    text, name = str(value), type(value).__name__
    if _ADDRESS.fullmatch(text):
        raise TypeError(f"its {name} has no JSON or text")
    if _ELLIPSIS.search(text):
        raise TypeError(f"its {name} has no JSON, and its text is shortened")
    return text
