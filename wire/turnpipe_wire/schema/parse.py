"""JSON, read back into the Python type whose schema the model was given."""

from pathlib import PurePath
from typing import Any, TypeVar

import msgspec

from .hints import Schema, allows_null, branches_of, resolve, schema_of

T = TypeVar("T")


def parse_typed(text: str | bytes, kind: type[T]) -> T:
    """Validate JSON as *kind*, or raise ValueError."""
    try:
        return _validate(text, kind)
    except ValueError:
        schema = schema_of(kind)  # type: ignore[arg-type]
        data = _without_forced_nulls(msgspec.json.decode(text), schema, schema)
    return _validate(msgspec.json.encode(data), kind)


def _validate(text: str | bytes, kind: type[T]) -> T:
    return msgspec.json.decode(text, type=kind, dec_hook=_validate_model)


def _validate_model(model: Any, data: Any) -> Any:
    if issubclass(model, PurePath):
        return model(data)
    if not hasattr(model, "model_validate_json"):
        raise NotImplementedError
    return model.model_validate_json(msgspec.json.encode(data))


def _without_forced_nulls(data: Any, node: Any, root: Schema) -> Any:
    """Strict mode makes a model write null for a field it would leave out. Leave it out again."""
    if not isinstance(node, dict) or not isinstance(data, dict | list):
        return data
    node = resolve(node, root)
    for branch in branches_of(node):
        if _describes(resolve(branch, root), data):
            return _without_forced_nulls(data, branch, root)
    if isinstance(data, list):
        return [_without_forced_nulls(entry, node.get("items"), root) for entry in data]
    fields = node.get("properties", {})
    optional = fields.keys() - node.get("required", ())
    return {
        key: _without_forced_nulls(value, fields.get(key, node.get("additionalProperties")), root)
        for key, value in data.items()
        if value is not None or key not in optional or allows_null(fields[key], root)
    }


def _describes(branch: Schema, data: dict[str, Any] | list[Any]) -> bool:
    """Whether this member of a union is the one for *data*, going by its keys and tags."""
    if isinstance(data, list):
        return branch.get("type") == "array"
    if (fields := branch.get("properties")) is None:
        return branch.get("type") == "object" or bool(branches_of(branch))
    return data.keys() <= fields.keys() and all(
        value is None or value in fields[key].get("enum", [fields[key].get("const", value)])
        for key, value in data.items()
    )
