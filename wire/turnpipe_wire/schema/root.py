"""Makes a tool's root one plain object, as some servers demand. A value that fitted still fits."""

from .dialect import Dialect
from .hints import Schema, any_of, resolve, with_notes

COMBINATORS = ("anyOf", "oneOf", "allOf")
_NOT_AT_THE_ROOT = (*COMBINATORS, "enum", "const", "not")
_MAX_DEPTH = 4


def with_plain_root(schema: Schema, dialect: Dialect) -> Schema:
    if not dialect.root_combinators and not schema.keys().isdisjoint((*_NOT_AT_THE_ROOT, "$ref")):
        fields, required = _gathered(schema, schema, 0)
        # The rule itself moves into the description.
        notes = {key: schema[key] for key in _NOT_AT_THE_ROOT if key in schema}
        dropped = (*notes, "$ref", "unevaluatedProperties")
        schema = {key: value for key, value in schema.items() if key not in dropped}
        schema |= {"type": "object", "properties": fields}
        schema = with_notes(schema | {"required": required} if required else schema, notes)
    if dialect.root_needs_properties and "properties" not in schema:
        return schema | {"properties": {}}
    return schema


def _gathered(node: object, root: Schema, depth: int) -> tuple[Schema, list[str]]:
    """Return the properties that *node* describes anywhere, and those that it always requires."""
    if not isinstance(node, dict) or depth > _MAX_DEPTH:
        return {}, []
    fields, required = dict(node.get("properties", {})), list(node.get("required", ()))
    referred = [resolve(node, root)] if "$ref" in node else []
    parts = [_gathered(part, root, depth + 1) for part in (*referred, *node.get("allOf", ()))]
    parts += [_either(node[key], root, depth + 1) for key in ("anyOf", "oneOf") if key in node]
    for more_fields, more_required in parts:
        fields |= {name: field for name, field in more_fields.items() if name not in fields}
        required += more_required
    return fields, list(dict.fromkeys(required))


def _either(branches: list[object], root: Schema, depth: int) -> tuple[Schema, list[str]]:
    gathered = [_gathered(branch, root, depth) for branch in branches]
    is_open = [not _is_closed(branch, root) for branch in branches]
    fields = {}
    for name in dict.fromkeys([name for found, _ in gathered for name in found]):
        forms = [found[name] for found, _ in gathered if name in found]
        # An open branch that does not describe a property allows it any value.
        if any(o and name not in found for o, (found, _) in zip(is_open, gathered, strict=True)):
            forms.append({})
        fields[name] = any_of(forms)
    return fields, [name for name in gathered[0][1] if all(name in names for _, names in gathered)]


def _is_closed(branch: object, root: Schema) -> bool:
    target = resolve(branch, root) if isinstance(branch, dict) else None
    return (
        isinstance(target, dict)
        and target.get("additionalProperties") is False
        and "patternProperties" not in target
    )
