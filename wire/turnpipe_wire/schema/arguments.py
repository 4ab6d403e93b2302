"""The schema and the validation of a function's arguments, by msgspec or by pydantic.

Each library ignores the other's constraints without a word. So a function whose hints use pydantic
is handed to pydantic, apart from any parameters that are written in msgspec's own terms.
"""

import dataclasses
import inspect
from collections.abc import Sequence
from enum import Enum
from importlib import import_module
from types import NoneType
from typing import Annotated, Any, NamedTuple, get_args, get_origin, get_type_hints

import msgspec

from turnpipe_wire.errors import RequestError

from .hints import Schema, inline_root, json_schema
from .parse import as_schema_means, parse_typed

_REQUIRED = inspect.Parameter.empty
_SHOWN_DEFAULTS = (str, int, float, NoneType, Enum)
_PYDANTIC_PACKAGES = ("pydantic", "pydantic_core", "annotated_types")


class Argument(NamedTuple):
    name: str
    hint: Any
    default: Any
    description: str | None

    @property
    def hides_default(self) -> bool:
        """Whether its default is something like a sentinel or a list, which a schema leaves out."""
        return self.default is not _REQUIRED and not isinstance(self.default, _SHOWN_DEFAULTS)


class _ByMsgspec:
    def __init__(self, name: str, arguments: Sequence[Argument]) -> None:
        fields: list[Any] = []
        for argument in arguments:
            hint = argument.hint
            if argument.description is not None:
                hint = Annotated[hint, msgspec.Meta(description=argument.description)]
            # An unset argument is left out of the call, so that the function's own default applies.
            default = msgspec.UNSET if argument.hides_default else argument.default
            fields.append((argument.name, hint, *([] if default is _REQUIRED else [default])))
        self._struct = msgspec.defstruct(name, fields, kw_only=True, forbid_unknown_fields=True)
        self.schema = {k: v for k, v in json_schema(self._struct).items() if k != "title"}

    def validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        parsed = msgspec.structs.asdict(parse_typed(msgspec.json.encode(arguments), self._struct))
        return {name: value for name, value in parsed.items() if value is not msgspec.UNSET}


class _ByPydantic:
    def __init__(self, name: str, arguments: Sequence[Argument]) -> None:
        try:
            pydantic = import_module("pydantic")  # It is the application's dependency, not ours.
        except ImportError:
            raise RequestError(f"the type hints of {name} need pydantic: install it") from None

        def parameter(argument: Argument) -> inspect.Parameter:
            default = argument.default
            if argument.hides_default and not _is_pydantics(default):
                default = pydantic.Field(default_factory=lambda: argument.default)
            kind = inspect.Parameter.KEYWORD_ONLY
            return inspect.Parameter(argument.name, kind, default=default, annotation=argument.hint)

        # A function, unlike a model, may have parameters with any name, such as `json` or `_id`.
        def collect(**validated: Any) -> dict[str, Any]:
            return validated

        collect.__signature__ = inspect.Signature([*map(parameter, arguments)])  # type: ignore[attr-defined]
        collect.__annotations__ = {argument.name: argument.hint for argument in arguments}
        try:
            self._adapter = pydantic.TypeAdapter(collect)
            self.schema: Schema = inline_root(self._adapter.json_schema())
        except (pydantic.PydanticUserError, TypeError, NameError) as error:
            raise RequestError(f"cannot make a JSON Schema for {name}: {error}") from None
        descriptions = {argument.name: argument.description for argument in arguments}
        for key, field in self.schema["properties"].items():
            if field.get("title", "").lower() == key.replace("_", " ").strip().lower():
                del field["title"]  # It only repeats the name, and would cost tokens on each turn.
            if field.get("format") == "path":
                del field["format"]  # JSON Schema has no such format.
            if descriptions.get(key):
                field.setdefault("description", descriptions[key])

    def validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        text = msgspec.json.encode(as_schema_means(arguments, self.schema))
        validated: dict[str, Any] = self._adapter.validate_json(text)
        return validated


def argument_groups(name: str, arguments: Sequence[Argument]) -> list[_ByMsgspec | _ByPydantic]:
    """Share the arguments out between the libraries. The first group refuses unknown ones."""
    for_msgspec, uses_pydantic = [], False
    for argument in arguments:
        parts = _parts_of(argument.hint, {})
        pydantics = [part for part in parts if _is_pydantics(part)]
        if _is_pydantics(type(argument.default)) and hasattr(argument.default, "is_required"):
            pydantics.append(argument.default)
        if not any(map(_is_msgspecs, parts)):
            uses_pydantic |= bool(pydantics)
        elif all(hasattr(part, "model_validate_json") for part in pydantics):
            for_msgspec.append(argument)  # `parse_typed` hands a whole model to pydantic.
        else:
            raise RequestError(
                f"the parameter {argument.name!r} of {name} mixes msgspec with pydantic's "
                "constraints, which would be skipped: use one of the two"
            )
    if not uses_pydantic:
        return [_ByMsgspec(name, arguments)]
    names = {argument.name for argument in for_msgspec}
    first = _ByPydantic(name, [argument for argument in arguments if argument.name not in names])
    return [first, _ByMsgspec(name, for_msgspec)] if for_msgspec else [first]


def merged_schema(groups: Sequence[_ByMsgspec | _ByPydantic], order: list[str]) -> Schema:
    if len(groups) == 1:
        return groups[0].schema
    first, second = (group.schema for group in groups)
    fields = first["properties"] | second["properties"]
    schema = first | {
        "properties": {name: fields[name] for name in order if name in fields} | fields,
        "required": [*first.get("required", ()), *second.get("required", ())],
    }
    definitions = dict(first.get("$defs", {}))
    for name, definition in second.get("$defs", {}).items():
        if definitions.setdefault(name, definition) != definition:
            raise RequestError(f"two different types are named {name}: rename one")
    return schema | {"$defs": definitions} if definitions else schema


def _parts_of(hint: Any, found: dict[int, Any]) -> list[Any]:
    """Every type and annotation inside a hint, down through the fields of records."""
    if id(hint) not in found:
        found[id(hint)] = hint
        inner = [*get_args(hint), get_origin(hint)]
        inner += [getattr(hint, link, None) for link in ("__supertype__", "__value__")]
        if isinstance(hint, type) and not _is_pydantics(hint):
            inner += _field_hints(hint)
        for part in inner:
            _parts_of(part, found)
    return list(found.values())


def _field_hints(record: type) -> list[Any]:
    marks = ("__dataclass_fields__", "__struct_fields__", "__required_keys__", "_fields")
    if not any(hasattr(record, mark) for mark in marks):
        return []
    fields = dataclasses.fields(record) if dataclasses.is_dataclass(record) else ()
    try:
        return [*get_type_hints(record, include_extras=True).values(), *(f.default for f in fields)]
    except NameError:  # Whichever library is chosen will report it.
        return []


def _is_pydantics(part: Any) -> bool:
    kind = part if isinstance(part, type) else type(part)
    is_marked = hasattr(kind, "__get_pydantic_core_schema__") or hasattr(
        kind, "__pydantic_validator__"
    )
    return is_marked or kind.__module__.partition(".")[0] in _PYDANTIC_PACKAGES


def _is_msgspecs(part: Any) -> bool:
    return isinstance(part, msgspec.Meta | msgspec.StructMeta)
