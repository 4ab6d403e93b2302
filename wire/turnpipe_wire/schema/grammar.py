"""What llama.cpp's converter can make a grammar of. Ollama and LM Studio use it too.

Anything else fails the request, and some patterns even crash the server.
"""

import re

from .hints import TYPES, Schema

ROOT = "TheRoot"  # The converter knows no `#`, so a recursive root is defined under this name.

_MAX_REPEATS = 1000
_COUNTS = ("minLength", "maxLength", "minItems", "maxItems")
_SHAPES = ("type", "$ref", "anyOf", "oneOf", "allOf", "const", "enum", "properties", "items")
_SHORTHANDS = {r"\d": "0-9", r"\w": "A-Za-z0-9_"}
_PLAIN = r"[A-Za-z0-9_ @#%&,:;<=>~'/!-]"
_ATOM = rf"{_PLAIN}|\\[.+*?(){{}}|\[\]]|\[(?:{_PLAIN}|[.+*?$])+\]"
_RUN = rf"(?:(?:{_ATOM})(?:[*+?]|\{{\d{{1,3}}(?:,\d{{0,3}})?\}})?)+"


def split_for_grammar(node: Schema, is_tool: bool) -> tuple[Schema, Schema]:
    """Return a subschema that converts, and the constraints that had to be taken out of it."""
    kept = dict(node)
    notes = {key: kept.pop(key) for key in _COUNTS if node.get(key, 0) > _MAX_REPEATS}
    if "pattern" in node:
        if pattern := _simple_form(node["pattern"]):
            kept["pattern"] = pattern
        else:
            notes["pattern"] = kept.pop("pattern")
    if not is_tool and kept.keys().isdisjoint(_SHAPES):
        kept["type"] = list(TYPES)  # With no type, it is refused or taken for an object.
    return kept, notes


def _simple_form(pattern: str) -> str | None:
    """Return the pattern as literals, classes, groups and repeats between anchors, if it can be."""
    if len(pattern) > 1000:
        return None
    pattern = re.sub(r"\\.|\[(?:\\.|[^\]\\])*\]|\(\?:", _spelled_out, pattern)
    # To check it, each group is replaced with one letter, from the inside out.
    flat, replaced = pattern, 1
    while replaced:
        flat, replaced = re.subn(rf"(?<!\\)\({_RUN}(?:\|{_RUN})*\)", "a", flat)
    return pattern if re.fullmatch(rf"\^{_RUN}\$", flat) else None


def _spelled_out(found: re.Match[str]) -> str:
    part = found[0]
    if part in _SHORTHANDS:
        return f"[{_SHORTHANDS[part]}]"
    return "(" if part == "(?:" else re.sub(r"\\.", lambda m: _SHORTHANDS.get(m[0], m[0]), part)
