"""JSON, read back into the Python type whose schema the model was given."""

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
        return _respelled(data, schema, schema)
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


def _respelled(data: Any, node: Any, root: Schema) -> Any:
    if not isinstance(node, dict) or not isinstance(data, dict | list | float):
        return data
    node = resolve(node, root)
    if isinstance(data, float):
        return int(data) if data.is_integer() and _number_types(node, root) == {int} else data
    if len(node.get("allOf", ())) == 1:
        return _respelled(data, node["allOf"][0], root)
    for branch in branches_of(node):
        if _describes(resolve(branch, root), data):
            return _respelled(data, branch, root)
    if isinstance(data, list):
        nodes = chain(node.get("prefixItems", ()), repeat(node.get("items")))
        return [_respelled(entry, next(nodes), root) for entry in data]
    fields = node.get("properties", {})
    optional = fields.keys() - node.get("required", ())
    return {
        key: _respelled(value, fields.get(key, node.get("additionalProperties")), root)
        for key, value in data.items()
        if value is not None or key not in optional or allows_null(fields[key], root)
    }


def _number_types(node: Schema, root: Schema) -> set[type]:
    """Which of int and float the node asks for."""
    node = resolve(node, root)
    if branches := branches_of(node):
        return {kind for branch in branches for kind in _number_types(branch, root)}
    named = {kind for name, kind in _NUMBERS.items() if name in node.get("type", ())}
    return named or {*map(type, node.get("enum", [node.get("const")]))} & {int, float}


def _describes(branch: Schema, data: dict[str, Any] | list[Any]) -> bool:
    """Whether this member of a union is the one for *data*, going by its keys and tags."""
    if isinstance(data, list):
        return "array" in branch.get("type", ())
    if (fields := branch.get("properties")) is None:
        return "object" in branch.get("type", ()) or bool(branches_of(branch))
    return data.keys() <= fields.keys() and all(
        value is None or value in fields[key].get("enum", [fields[key].get("const", value)])
        for key, value in data.items()
    )
