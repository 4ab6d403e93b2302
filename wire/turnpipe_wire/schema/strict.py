"""A JSON Schema, rewritten into the subset that a provider can enforce.

Constraints that it cannot enforce move into the description, where the model still reads them.
"""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from .dialect import StrictMode
from .hints import DEFINITIONS, Schema, allows_null, any_of, inline_root, resolve, with_notes

_ALWAYS_KEPT = {"type", "title", "description", "enum", "const", "required"}
_DROPPED = {"$schema", "$id", "$comment", "discriminator", "additionalProperties"}
_JSON_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}
_LOOKAROUND = ("(?=", "(?!", "(?<=", "(?<!")


class NotStrictError(ValueError):
    """No strict schema means the same."""


def strict_form(schema: Schema, mode: StrictMode, enforces: frozenset[str]) -> Schema:
    """*enforces* names the keywords that the server takes beside those of the API's *mode*."""
    try:
        root = _without_unused_definitions(inline_root(schema))
        if root.get("type") != "object" or root.keys() & {"anyOf", "oneOf"}:
            raise NotStrictError("its root is not one plain object")
        if not mode.recursion:
            _refuse_cycles(root, root, [], set())
        return _adapt(root, root, replace(mode, keywords=mode.keywords | enforces))
    except (LookupError, TypeError, AttributeError, RecursionError) as error:
        raise NotStrictError(f"it is not a valid JSON Schema ({error!r})") from None


def count_choices(schema: Schema) -> tuple[int, int]:
    """Count a strict schema's optional properties, and those that are unions."""
    optionals = unions = 0
    for node in _subschemas(schema):
        fields = node.get("properties", {})
        optionals += len(fields.keys() - node.get("required", ()))
        for field in fields.values():
            unions += len(field.get("anyOf", ())) > 1 or isinstance(field.get("type"), list)
    return optionals, unions


def _subschemas(node: Schema) -> Iterator[Schema]:
    yield node
    maps = (node.get(key, {}).values() for key in ("properties", *DEFINITIONS))
    lists = (node.get(key, ()) for key in ("anyOf", "allOf"))
    for children in *maps, *lists, [node["items"]] if "items" in node else ():
        for child in children:
            yield from _subschemas(child)


def _without_unused_definitions(root: Schema) -> Schema:
    used: set[int] = set()
    waiting: list[Any] = [{key: value for key, value in root.items() if key not in DEFINITIONS}]
    while waiting:
        node = waiting.pop()
        if isinstance(node, dict | list):
            waiting += node.values() if isinstance(node, dict) else node
        if isinstance(node, dict) and isinstance(node.get("$ref"), str):
            target = resolve(node, root)
            if target is not root and id(target) not in used:
                used.add(id(target))
                waiting.append(target)
    root = dict(root)
    for key in root.keys() & DEFINITIONS:
        if any(id(child) not in used for child in root[key].values()):
            root[key] = {name: child for name, child in root[key].items() if id(child) in used}
    return root


def _adapt(node: Any, root: Schema, mode: StrictMode) -> Schema:
    if not isinstance(node, dict):
        raise NotStrictError("it allows values of any type")
    node = _merged(node, root, mode)
    if "prefixItems" in node:
        node = _tuple(node, mode)
    adapted: Schema = {}
    notes: Schema = {}
    for key, value in node.items():
        if key == "properties" or key in DEFINITIONS:
            adapted[key] = {name: _adapt(child, root, mode) for name, child in value.items()}
        elif key in ("anyOf", "oneOf", "allOf", "prefixItems"):
            adapted[key.replace("oneOf", "anyOf")] = [_adapt(child, root, mode) for child in value]
        elif key == "items":
            adapted[key] = _adapt(value, root, mode)
        elif key == "patternProperties":
            raise NotStrictError(f"it uses {key}")
        elif key == "$ref":
            adapted[key] = _top_level_reference(value)
        elif _is_kept(key, value, mode):
            adapted[key] = value
        elif key not in _DROPPED:
            notes[key] = value
    adapted = with_notes(adapted, notes)
    if "$ref" in adapted and len(adapted) > 1:  # A reference may have no siblings.
        adapted["anyOf"] = [{"$ref": adapted.pop("$ref")}]
    if not adapted.keys() & {"type", "anyOf", "allOf", "$ref"}:
        adapted["type"] = _implied_type(node)
    if "array" in adapted.get("type", "") and not adapted.keys() & {"items", "prefixItems"}:
        raise NotStrictError("it has an array whose items have no type")
    if "object" in adapted.get("type", ""):
        _close(adapted, node, root, mode)
    if "enum" in adapted and isinstance(adapted.get("type"), list) and not mode.enum_beside_types:
        del adapted["type"]
    return adapted


def _is_kept(key: str, value: Any, mode: StrictMode) -> bool:
    if key == "format":
        return value in mode.formats
    if key == "pattern" and any(mark in value for mark in _LOOKAROUND):
        return False
    is_low = key == "minItems" and value <= mode.max_min_items
    return key in _ALWAYS_KEPT or key in mode.keywords or is_low


def _merged(node: Schema, root: Schema, mode: StrictMode) -> Schema:
    """Fold `allOf` into one schema, since no value could fit two objects that are each closed."""
    parts = node.get("allOf", ())
    merged = {key: value for key, value in node.items() if key != "allOf"}
    if len(parts) < 2 and not (parts and "properties" in node):
        return _merged(parts[0] | merged, root, mode) if parts else node
    parts = [_merged(resolve(part, root), root, mode) for part in parts]
    for key, value in (entry for part in parts for entry in part.items()):
        known = merged.setdefault(key, value)
        if known == value or key in ("title", "description"):
            continue
        if key == "required":
            merged[key] = list(dict.fromkeys([*known, *value]))
        elif key == "properties":
            both = {name: {"allOf": [known[name], value[name]]} for name in known.keys() & value}
            merged[key] = known | value | both
        elif "allOf" in mode.keywords and not any("properties" in part for part in parts):
            return node
        else:
            raise NotStrictError(f"the parts of an allOf disagree on {key}")
    return merged


def _tuple(node: Schema, mode: StrictMode) -> Schema:
    """A tuple becomes an array of its members' types, unless the server knows tuples."""
    prefix = node["prefixItems"]
    if not (node.get("items") is False or node.get("maxItems", len(prefix) + 1) <= len(prefix)):
        raise NotStrictError("it has a tuple with no end")
    rest = {key: value for key, value in node.items() if key not in ("items", "prefixItems")}
    rest.setdefault("maxItems", len(prefix))
    if "prefixItems" in mode.keywords:
        return rest | {"prefixItems": prefix}
    items = any_of(prefix)
    if items == prefix[0]:
        return rest | {"items": items}
    if mode.is_optional:  # A server that can enforce the order does so without strict mode too.
        raise NotStrictError("it has a tuple of several types")
    return with_notes(rest | {"items": items}, {"prefixItems": prefix})


def _close(adapted: Schema, node: Schema, root: Schema, mode: StrictMode) -> None:
    if node.get("additionalProperties", "properties" not in node) is not False:
        raise NotStrictError("it has an object with free-form keys")
    fields = adapted.setdefault("properties", {})
    adapted["additionalProperties"] = False
    if not mode.optional_properties:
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
