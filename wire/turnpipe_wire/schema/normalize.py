"""Rewrites each subschema into a form that the server takes.

A value that fitted before still fits. Most rewrites mean just the same, and the others loosen the
schema and move the constraint into the description, where the model still reads it.
"""

import re
from typing import Any

from .dialect import Dialect
from .grammar import ROOT, compiles, split_for_grammar, split_for_safety
from .hints import DEFINITIONS, TYPES, Schema, any_of, resolve, with_notes
from .root import COMBINATORS

_SINGLE = {"items", "contains", "propertyNames", "not", "if", "then", "else", "contentSchema"}
_OPEN_ENDS = {"additionalProperties", "unevaluatedProperties", "unevaluatedItems"}
_LISTS = {*COMBINATORS, "prefixItems"}
_MAPS = {"properties", "patternProperties", "dependentSchemas", *DEFINITIONS}
# Under these keywords, a looser subschema can make the whole schema stricter.
_INVERTING = {"not", "if", "then", "else", "maxContains", "oneOf"}
# The types that these keywords' values must have.
_VALUES: dict[str, Any] = {
    **dict.fromkeys(("title", "description", "format", "pattern", "$ref"), str),
    **dict.fromkeys(("required", "enum", "examples", *_LISTS), list),
    **dict.fromkeys(("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"), int | float),
    **dict.fromkeys(("minLength", "maxLength", "minItems", "maxItems"), int | float),
    **dict.fromkeys((*_SINGLE, *_OPEN_ENDS), dict | bool),
    **dict.fromkeys(_MAPS, dict),
}
# Inlining can multiply a schema's size, so it stops after this many subschemas.
_MAX_INLINED = 5_000


def normalized(schema: Schema, dialect: Dialect, is_tool: bool) -> Schema:
    walk = _Walk(schema, dialect, is_tool, careful=False)
    result: Schema = walk.node(schema, ())
    # Folding a root moves its branches and loosens it, which matters to what refers to them.
    folds = is_tool and not dialect.root_combinators and not schema.keys().isdisjoint(COMBINATORS)
    if walk.loosened or (walk.has_pointers and (folds or result != schema)):
        walk = _Walk(schema, dialect, is_tool, careful=True)
        result = walk.node(schema, ())
    if walk.needs_root:
        root = {key: value for key, value in result.items() if key not in DEFINITIONS}
        return result | {"$defs": result.get("$defs", {}) | {ROOT: root}}
    if not (dialect.references or walk.has_references):
        return {key: value for key, value in result.items() if key not in DEFINITIONS}
    return result


class _Walk:
    """With *careful*, it also removes what a loosened or moved subschema would break."""

    def __init__(self, root: Schema, dialect: Dialect, is_tool: bool, careful: bool) -> None:
        self._root = root
        self._dialect = dialect
        self._is_tool = is_tool
        self._careful = careful
        self._inlined = 0
        self.loosened = self.has_references = self.has_pointers = self.needs_root = False

    def node(self, given: Any, path: tuple[str, ...]) -> Any:
        """*path* holds the references that are being inlined around this subschema."""
        if not isinstance(given, dict):
            if isinstance(given, bool) and self._dialect.boolean_schemas:
                return given
            self.loosened |= given is not True
            given = {}
        self._inlined += bool(path)
        node: Schema = {}
        notes: Schema = {}
        for key, value in _upgraded(given).items():
            if key in _VALUES and not isinstance(value, _VALUES[key]):
                self.loosened = True
            elif key == "pattern" and self._dialect.python_patterns and not compiles(value):
                self.loosened, notes[key] = True, value
            elif self._careful and key == "oneOf" and "anyOf" not in given:
                node["anyOf"] = self._child(key, value, path)
            elif self._careful and key in _INVERTING:
                notes[key] = value
            elif self._careful and key.startswith("unevaluated"):
                continue  # What it applies to depends on the keywords that were just removed.
            else:
                node[key] = self._child(key, value, path)
        self._mend_array(node)
        if "$ref" in node:
            node = self._with_reference(node, path)
        unenforced: Schema = {}
        if self._dialect.makes_grammars:
            node, unenforced = split_for_grammar(node, self._is_tool)
        elif self._dialect.may_make_grammars:
            node, unenforced = split_for_safety(node)
        self.loosened |= bool(unenforced)
        return with_notes(node, notes | unenforced)

    def _child(self, key: str, value: Any, path: tuple[str, ...]) -> Any:
        if key == "items" and value is False:
            return value  # `_mend_array` deals with it.
        if key in _SINGLE or (key in _OPEN_ENDS and isinstance(value, dict)):
            return self.node(value, path)
        if key in _LISTS:
            return [self.node(entry, path) for entry in value]
        if key in _MAPS:
            return {name: self.node(entry, path) for name, entry in value.items()}
        return value

    def _mend_array(self, node: Schema) -> None:
        prefix, dialect = node.get("prefixItems", []), self._dialect
        if node.get("items") is False and not dialect.boolean_schemas:
            del node["items"]
            node["maxItems"] = min(node.get("maxItems", len(prefix)), len(prefix))
        if dialect.arrays_need_items and "array" in node.get("type", "") and "items" not in node:
            is_tuple = prefix and node.get("maxItems", len(prefix) + 1) <= len(prefix)
            node["items"] = any_of(prefix) if is_tuple else {}

    def _with_reference(self, node: Schema, path: tuple[str, ...]) -> Schema:
        reference = node["$ref"]
        rest = {key: value for key, value in node.items() if key != "$ref"}
        try:
            target = resolve(node, self._root)
        except LookupError:  # It leads nowhere, or to another document.
            self.loosened = True
            return with_notes(rest, {"$ref": reference})
        if reference == "#" and self._dialect.makes_grammars:
            self.needs_root = True
            return node | {"$ref": f"#/$defs/{ROOT}"}
        is_pointer = not re.fullmatch(r"#/(\$defs|definitions)/[^/]+", reference)
        self.has_pointers |= is_pointer and reference != "#"
        must_go = self._careful and is_pointer and reference != "#"
        if self._dialect.references and not must_go:
            return node
        if reference in path or reference == "#" or self._inlined > _MAX_INLINED:
            self.has_references |= not must_go
            return rest if must_go else node
        inlined = self.node(target, (*path, reference))
        if not isinstance(inlined, dict):
            return rest
        if rest.get("properties") == {}:
            del rest["properties"]
        own = {key for key in rest if inlined.get(key) != rest[key]}
        if own <= {"title", "description", "default", "examples", "deprecated", *DEFINITIONS}:
            return inlined | rest
        return rest | {"allOf": [inlined, *rest.get("allOf", ())]}


def _upgraded(given: Schema) -> Schema:
    """Return a subschema of an older draft, or one with a common slip, as draft 2020-12."""
    node = dict(given)
    if isinstance(node.get("items"), list):
        node["prefixItems"] = node.pop("items")
        if "additionalItems" in node:
            node["items"] = node.pop("additionalItems")
    for exclusive, bound in ("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum"):
        if isinstance(node.get(exclusive), bool) and node.pop(exclusive) and bound in node:
            node[exclusive] = node.pop(bound)
    for key in _LISTS & node.keys():
        if not node[key]:
            del node[key]
    required = node.get("required", [])
    if isinstance(fields := node.get("properties"), dict) and isinstance(required, list):
        marked = [n for n, f in fields.items() if type(f) is dict and f.get("required") is True]
        if names := [name for name in (*required, *marked) if isinstance(name, str)]:
            node["required"] = list(dict.fromkeys(names))
    if "type" in node and node["type"] not in TYPES:
        types = node["type"] if isinstance(node["type"], list) else [node["type"]]
        names = list(dict.fromkeys([str(name).lower() for name in types]))
        if names and all(name in TYPES for name in names):
            node["type"] = names if isinstance(node["type"], list) else names[0]
        else:
            del node["type"]
    return node
