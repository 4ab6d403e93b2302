"""JSON, read back into the Python type whose schema the model was given."""

from collections.abc import Iterable, Iterator
from itertools import chain, repeat
from pathlib import PurePath
from typing import Any, TypeVar

import msgspec

from .hints import Schema, allows_null, branches_of, resolve, schema_of

T = TypeVar("T")

_NUMBERS = {"integer": int, "number": float}


def parse_typed(text: str | bytes, kind: type[T]) -> T:
    """Validate JSON as *kind*, or raise ValueError."""
    try:
        return _validate(text, kind)
    except ValueError:
        schema = schema_of(kind)  # type: ignore[arg-type]
        data = as_schema_means(msgspec.json.decode(text), schema)
    return _validate(msgspec.json.encode(data), kind)


def as_schema_means(data: Any, schema: Schema) -> Any:
    """Undo two spellings that fit the schema that was sent, and would not fit a Python type.

    Strict mode makes a model write null for a field that it would leave out, and JSON Schema counts
    3.0 as an integer.
    """
    try:
        return _respelled(data, [schema], schema)
    except (LookupError, TypeError, AttributeError, RecursionError):
        return data  # The schema is a third party's, and is broken or refers to another file.


def _validate(text: str | bytes, kind: type[T]) -> T:
    return msgspec.json.decode(text, type=kind, dec_hook=_validate_model)


def _validate_model(model: Any, data: Any) -> Any:
    if issubclass(model, PurePath):
        return model(data)
    if not hasattr(model, "model_validate_json"):
        raise NotImplementedError
    return model.model_validate_json(msgspec.json.encode(data))


def _respelled(data: Any, nodes: Iterable[Any], root: Schema) -> Any:
    """All of *nodes* describe *data*."""
    if isinstance(data, float):
        kinds = data.is_integer() and _number_types({"allOf": nodes}, root)
        return int(data) if kinds == {int} else data
    if not isinstance(data, dict | list):
        return data
    # Each counts once, or parts that describe the same field would double at every level.
    parts = {id(part): part for node in nodes for part in _parts(node, data, root)}.values()
    if not parts:
        return data
    if isinstance(data, list):
        by_position = zip(*map(_item_schemas, parts), strict=False)
        return [_respelled(entry, next(by_position), root) for entry in data]
    required = [part["required"] for part in parts if isinstance(part.get("required"), list)]
    respelled = {}
    for key, value in data.items():
        fields = [part["properties"][key] for part in parts if key in part.get("properties", ())]
        if value is not None:
            fields = fields or [part.get("additionalProperties") for part in parts]
            respelled[key] = _respelled(value, fields, root)
        elif any(key in names for names in required) or allows_null({"allOf": fields}, root):
            respelled[key] = None
    return respelled


def _parts(node: Any, data: Any, root: Schema) -> Iterator[Schema]:
    """Yield *node*, what it refers to or is combined with, and its branch that *data* takes."""
    if not isinstance(node, dict):
        return
    yield node
    inner = [*node.get("allOf", ()), *([resolve(node, root)] if "$ref" in node else ())]
    for part in inner:
        yield from _parts(part, data, root)
    for branch in branches_of(node):
        if _describes(found := list(_parts(branch, data, root)), data, root):
            yield from found
            return


def _item_schemas(node: Schema) -> Iterator[Any]:
    if isinstance(items := node.get("items"), list):  # An older draft writes a tuple so.
        return chain(items, repeat(node.get("additionalItems")))
    return chain(node.get("prefixItems", ()), repeat(items))


def _number_types(node: Any, root: Schema) -> set[type]:
    """Which of int and float the node asks for."""
    if not isinstance(node, dict):
        return set()
    inner = [*node.get("allOf", ()), *branches_of(node)]
    inner += [resolve(node, root)] if "$ref" in node else []
    named = {kind for name, kind in _NUMBERS.items() if name in node.get("type", ())}
    own = named or {*map(type, node.get("enum", [node.get("const")]))} & {int, float}
    return own or {kind for part in inner for kind in _number_types(part, root)}


def _describes(parts: list[Schema], data: dict[str, Any] | list[Any], root: Schema) -> bool:
    """Whether the member of a union that has these *parts* is the one for *data*.

    An object is told by its keys and tags, and an array by its first entry.
    """
    if isinstance(data, list):
        arrays = [part for part in parts if "array" in part.get("type", ())]
        if not (arrays and data and isinstance(data[0], dict)):
            return bool(arrays)
        firsts = {"allOf": [next(_item_schemas(part)) for part in parts]}
        return _describes(list(_parts(firsts, data[0], root)), data[0], root)
    if not any("properties" in part for part in parts):
        return any("object" in part.get("type", ()) for part in parts)
    fields = {key: field for part in parts for key, field in part.get("properties", {}).items()}
    return data.keys() <= fields.keys() and all(
        value is None or value in fields[key].get("enum", [fields[key].get("const", value)])
        for key, value in data.items()
    )
