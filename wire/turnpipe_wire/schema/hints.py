"""Python types as JSON Schemas.

Pydantic models are recognised by their methods, so pydantic is never imported.
"""

from functools import lru_cache
from pathlib import PurePath
from typing import Any, TypeAlias
from urllib.parse import unquote

import msgspec

from turnpipe_wire.errors import RequestError

Schema: TypeAlias = dict[str, Any]

TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")
DEFINITIONS = ("$defs", "definitions")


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
    start, *steps = unquote(node["$ref"]).split("/")
    if start != "#":
        raise LookupError(node["$ref"])
    target: Any = root
    for step in steps:
        if isinstance(target, list) and step.isdecimal():
            target = target[int(step)]
        elif isinstance(target, dict):
            target = target[step.replace("~1", "/").replace("~0", "~")]
        else:
            raise LookupError(node["$ref"])
    return target  # type: ignore[no-any-return]


def any_of(schemas: list[Any]) -> Any:
    distinct = list({msgspec.json.encode(schema): schema for schema in schemas}.values())
    return distinct[0] if len(distinct) == 1 else {"anyOf": distinct}


def with_notes(node: Schema, notes: Schema) -> Schema:
    """Add constraints that a server cannot take to the description, where the model reads them."""
    if not notes:
        return node
    text = ", ".join(f"{key}: {msgspec.json.encode(v).decode()}" for key, v in notes.items())
    return node | {"description": f"{node.get('description', '')} ({text})".lstrip()}


def inline_root(schema: Schema) -> Schema:
    """Providers want an object at the root, where generators put a reference to one."""
    if "$ref" not in schema:
        return schema
    own = {k: v for k, v in schema.items() if k != "$ref" and (v or k != "properties")}
    inlined = resolve(schema, schema) | own
    if msgspec.json.encode(schema["$ref"]) not in msgspec.json.encode(inlined):
        name = schema["$ref"].rpartition("/")[2]
        if others := {k: v for k, v in inlined.pop("$defs", {}).items() if k != name}:
            inlined["$defs"] = others
    return inlined


def allows_null(node: Schema | bool, root: Schema) -> bool:
    if isinstance(node, bool):
        return node
    if "$ref" in node:
        return allows_null(resolve(node, root), root)
    if not all(allows_null(part, root) for part in node.get("allOf", ())):
        return False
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
    _add_formats(msgspec.inspect.type_info(kind), schema, schema, set())
    return inline_root(schema)


def _add_formats(kind: Any, node: Any, root: Schema, seen: set[tuple[int, int]]) -> None:
    """msgspec describes a time that may lack a zone as just a string, so a model writes prose."""
    types = msgspec.inspect
    if not isinstance(node, dict) or (id(kind), id(node := resolve(node, root))) in seen:
        return
    seen.add((id(kind), id(node)))
    pairs: list[tuple[Any, Any]] = []
    if branches := branches_of(node):
        pairs = [(kind, branch) for branch in branches]
    elif isinstance(kind, types.Metadata | types.UnionType):
        members = kind.types if isinstance(kind, types.UnionType) else [kind.type]
        pairs = [(member, node) for member in members]
    elif isinstance(kind, types.DateTimeType | types.TimeType) and "string" in node.get("type", ""):
        is_time = isinstance(kind, types.TimeType)
        if kind.tz is False:  # Both formats demand a zone.
            node.update(
                with_notes(node, {"form": "HH:MM:SS" if is_time else "YYYY-MM-DDTHH:MM:SS"})
            )
        else:
            node.setdefault("format", "time" if is_time else "date-time")
    elif isinstance(kind, types.CollectionType):
        pairs = [(kind.item_type, node.get("items"))]
    elif isinstance(kind, types.DictType):
        pairs = [(kind.value_type, node.get("additionalProperties"))]
    elif isinstance(kind, types.TupleType):
        pairs = list(zip(kind.item_types, node.get("prefixItems", ()), strict=False))
    elif fields := getattr(kind, "fields", None):
        described, tag = node.get("properties", {}), getattr(kind, "tag", None)
        if "prefixItems" in node:
            entries = node["prefixItems"][tag is not None :]
            pairs = [(field.type, entry) for field, entry in zip(fields, entries, strict=False)]
        elif tag is None or described.get(kind.tag_field, {}).get("enum") == [tag]:
            pairs = [(field.type, described.get(field.encode_name)) for field in fields]
    for member, child in pairs:
        _add_formats(member, child, root, seen)
