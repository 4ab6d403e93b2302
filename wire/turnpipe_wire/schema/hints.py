"""Python types as JSON Schemas.

Pydantic models are recognised by their methods, so pydantic is never imported.
"""

from functools import lru_cache
from pathlib import PurePath
from typing import Any, TypeAlias

import msgspec

from turnpipe_wire.errors import RequestError

Schema: TypeAlias = dict[str, Any]


def json_schema(source: Any) -> Schema:
    """A JSON Schema as it is, or the schema of a Python type."""
    if isinstance(source, dict):
        return source
    try:
        schema = schema_of(source)
    except (TypeError, NameError) as error:
        raise RequestError(f"cannot make a JSON Schema of {source!r}: {error}") from None
    if schema.get("type") != "object":
        raise RequestError(f"a schema must describe an object: wrap {source!r} in a dataclass")
    return schema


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
    if branches := branches_of(node):
        return any(allows_null(branch, root) for branch in branches)
    if "enum" in node or "const" in node:
        return None in node.get("enum", [node.get("const")])
    return "null" in node.get("type", "null")


def branches_of(node: Schema) -> list[Schema]:
    return node.get("anyOf") or node.get("oneOf") or []


@lru_cache(maxsize=256)
def schema_of(kind: Any) -> Schema:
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
