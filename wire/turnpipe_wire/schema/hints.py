"""Python types as JSON Schemas, and JSON back into those types.

Pydantic models are recognised by their methods, so pydantic is never imported.
"""

from functools import lru_cache
from pathlib import PurePath
from typing import Any, TypeAlias, TypeVar

import msgspec

from turnpipe_wire.errors import RequestError

Schema: TypeAlias = dict[str, Any]
T = TypeVar("T")


def json_schema(source: Any) -> Schema:
    """A JSON Schema as it is, or the schema of a Python type."""
    if isinstance(source, dict):
        return source
    try:
        schema = _schema_of(source)
    except (TypeError, NameError) as error:
        raise RequestError(f"cannot make a JSON Schema of {source!r}: {error}") from None
    if schema.get("type") != "object":
        raise RequestError(f"a schema must describe an object: wrap {source!r} in a dataclass")
    return schema


def parse_typed(text: str | bytes, kind: type[T]) -> T:
    """Validate JSON as *kind*, or raise ValueError."""
    try:
        return _validate(text, kind)
    except ValueError:
        schema = _schema_of(kind)  # type: ignore[arg-type]
        data = _without_forced_nulls(msgspec.json.decode(text), schema, schema)
    return _validate(msgspec.json.encode(data), kind)


def resolve(node: Schema, root: Schema) -> Schema:
    """What a local `$ref` points to. Raises LookupError when that is nothing."""
    if "$ref" not in node:
        return node
    target = root
    for key in node["$ref"].split("/")[1:]:
        target = target[key.replace("~1", "/").replace("~0", "~")]
    return target


def inline_root(schema: Schema) -> Schema:
    """Providers want an object at the root, where generators put a reference to one."""
    if "$ref" not in schema:
        return schema
    inlined = resolve(schema, schema) | {k: v for k, v in schema.items() if k != "$ref"}
    if msgspec.json.encode(schema["$ref"]) not in msgspec.json.encode(inlined):
        name = schema["$ref"].rpartition("/")[2]
        if others := {k: v for k, v in inlined.pop("$defs", {}).items() if k != name}:
            inlined["$defs"] = others
    return inlined


def allows_null(node: Schema, root: Schema) -> bool:
    node = resolve(node, root)
    if branches := _branches(node):
        return any(allows_null(branch, root) for branch in branches)
    if "enum" in node or "const" in node:
        return None in node.get("enum", [node.get("const")])
    return "null" in node.get("type", "null")


def _branches(node: Schema) -> list[Schema]:
    return node.get("anyOf") or node.get("oneOf") or []


@lru_cache(maxsize=256)
def _schema_of(kind: Any) -> Schema:
    nested: Schema = {}

    def describe_model(model: Any) -> Schema:
        if issubclass(model, PurePath):
            return {"type": "string"}
        if not hasattr(model, "model_json_schema"):
            raise NotImplementedError
        schema: Schema = model.model_json_schema()
        for name, definition in schema.pop("$defs", {}).items():
            if nested.setdefault(name, definition) != definition:
                raise TypeError(f"two different models are named {name}")
        return schema

    schema = msgspec.json.schema(kind, schema_hook=describe_model)
    if nested:
        schema["$defs"] = nested | schema.get("$defs", {})
    return inline_root(schema)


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
    for branch in _branches(node):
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
        return branch.get("type") == "object" or bool(_branches(branch))
    return data.keys() <= fields.keys() and all(
        value is None or value in fields[key].get("enum", [fields[key].get("const", value)])
        for key, value in data.items()
    )
