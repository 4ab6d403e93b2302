"""A JSON Schema, rewritten into the subset that a provider can enforce.

Constraints that it cannot enforce move into the description, where the model still reads them.
"""

from functools import lru_cache
from typing import Any

import msgspec

from turnpipe_wire.jsonio import encode

from .hints import Schema, allows_null, inline_root, resolve

_ALWAYS_KEPT = {"type", "title", "description", "enum", "const", "required"}
_DROPPED = {"$schema", "$id", "$comment", "discriminator", "additionalProperties"}
_DEFINITIONS = ("$defs", "definitions")
_JSON_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}

COMMON_FORMATS = frozenset(
    {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}
)


class Dialect(msgspec.Struct, frozen=True, kw_only=True):
    """The rules of one provider's strict mode."""

    keywords: frozenset[str]
    formats: frozenset[str]
    optional_properties: bool
    recursion: bool


class NotStrictError(ValueError):
    """No strict schema means the same."""


def make_strict(schema: Schema, dialect: Dialect) -> Schema:
    """The result is shared, so it must not be changed."""
    return _strict_form(encode(schema), dialect)


def strict_if_possible(schema: Schema, dialect: Dialect) -> tuple[Schema, bool]:
    """The strict form and True, or else the schema as it is and False."""
    try:
        return make_strict(schema, dialect), True
    except NotStrictError:
        return schema, False


@lru_cache(maxsize=512)
def _strict_form(schema_json: bytes, dialect: Dialect) -> Schema:
    """Each turn of a conversation sends the same schemas again."""
    try:
        root = inline_root(msgspec.json.decode(schema_json))
        if root.get("type") != "object" or root.keys() & {"anyOf", "oneOf"}:
            raise NotStrictError("its root is not one plain object")
        if not dialect.recursion:
            _refuse_cycles(root, root, [], set())
        return _adapt(root, root, dialect)
    except (LookupError, TypeError, AttributeError, RecursionError, msgspec.DecodeError) as error:
        raise NotStrictError(f"it is not a valid JSON Schema ({error!r})") from None


def _adapt(node: Any, root: Schema, dialect: Dialect) -> Schema:
    if not isinstance(node, dict):
        raise NotStrictError("it allows values of any type")
    if len(node.get("allOf", ())) == 1:
        node = node["allOf"][0] | {key: value for key, value in node.items() if key != "allOf"}
    adapted: Schema = {}
    notes = []
    for key, value in node.items():
        if key == "properties" or key in _DEFINITIONS:
            adapted[key] = {name: _adapt(child, root, dialect) for name, child in value.items()}
        elif key in ("anyOf", "oneOf"):
            adapted["anyOf"] = [_adapt(branch, root, dialect) for branch in value]
        elif key == "items":
            adapted[key] = _adapt(value, root, dialect)
        elif key in ("allOf", "prefixItems", "patternProperties"):
            raise NotStrictError(f"it uses {key}")
        elif key == "$ref":
            adapted[key] = _top_level_reference(value)
        elif key in _ALWAYS_KEPT or key in dialect.keywords:
            adapted[key] = value
        elif key == "format" and value in dialect.formats:
            adapted["format"] = value
        elif key not in _DROPPED:
            notes.append(f"{key}: {msgspec.json.encode(value).decode()}")
    if notes:
        adapted["description"] = f"{node.get('description', '')} ({', '.join(notes)})".lstrip()
    if "$ref" in adapted and len(adapted) > 1:  # A reference may have no siblings.
        adapted["anyOf"] = [{"$ref": adapted.pop("$ref")}]
    if not adapted.keys() & {"type", "anyOf", "$ref"}:
        adapted["type"] = _implied_type(node)
    if "array" in adapted.get("type", "") and "items" not in adapted:
        raise NotStrictError("it has an array whose items have no type")
    if "object" in adapted.get("type", ""):
        _close(adapted, node, root, dialect)
    return adapted


def _close(adapted: Schema, node: Schema, root: Schema, dialect: Dialect) -> None:
    if node.get("additionalProperties", "properties" not in node) is not False:
        raise NotStrictError("it has an object with free-form keys")
    fields = adapted.setdefault("properties", {})
    adapted["additionalProperties"] = False
    if not dialect.optional_properties:
        for name in fields.keys() - node.get("required", ()):
            if not allows_null(node["properties"][name], root):
                fields[name] = {"anyOf": [fields[name], {"type": "null"}]}
        adapted["required"] = list(fields)


def _top_level_reference(reference: str) -> str:
    if reference != "#" and reference.rpartition("/")[0] not in ("#/$defs", "#/definitions"):
        raise NotStrictError(f"{reference} is not a top-level definition")
    return reference


def _implied_type(node: Schema) -> str | list[str]:
    if "properties" in node:
        return "object"
    values = [node["const"]] if "const" in node else node.get("enum", [])
    types = sorted({_JSON_TYPES[type(value)] for value in values})
    if not types:
        raise NotStrictError("it allows values of any type")
    return types[0] if len(types) == 1 else types


def _refuse_cycles(node: Any, root: Schema, path: list[str], clear: set[str]) -> None:
    if isinstance(node, list):
        for child in node:
            _refuse_cycles(child, root, path, clear)
    elif isinstance(node, dict):
        reference = node.get("$ref")
        if reference in path:
            raise NotStrictError("it is recursive")
        if isinstance(reference, str) and reference not in clear:
            _refuse_cycles(resolve(node, root), root, [*path, reference], clear)
            clear.add(reference)
        _refuse_cycles(list(node.values()), root, path, clear)
