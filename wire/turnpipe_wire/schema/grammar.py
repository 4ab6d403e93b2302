"""What llama.cpp's converter can make a grammar of. Ollama and LM Studio use it too.

Anything else fails the request, and some patterns even crash the server.
"""

import re
import warnings

from .hints import TYPES, Schema

ROOT = "TheRoot"  # The converter knows no `#`, so a recursive root is defined under this name.

_MAX_REPEATS = 1000
_COUNTS = ("minLength", "maxLength", "minItems", "maxItems")
_SHAPES = ("type", "$ref", "anyOf", "oneOf", "allOf", "const", "enum", "properties", "items")
_SHORTHANDS = {r"\d": "0-9", r"\w": "A-Za-z0-9_"}
_PLAIN = r"[A-Za-z0-9_ @#%&,:;<=>~'/!-]"
_ATOM = rf"{_PLAIN}|\\[.+*?(){{}}|\[\]]|\[(?:{_PLAIN}|[.+*?$])+\]"
_REPEAT = r"[*+?]|\{\d{1,3}(?:,\d{0,3})?\}"
_RUN = rf"(?:(?:{_ATOM})(?:{_REPEAT})?)+"
_GROUP = rf"(?<!\\)(\({_RUN}(?:\|{_RUN})*\))({_REPEAT})?"
_ENDLESS = r"[*+]|\{\d+,\}"
# The converter dies of a `(?`, and the sampler of a group that can repeat forever on no text.
_MAY_CRASH = rf"\(\?|\)(?:{_ENDLESS})"


def split_for_grammar(node: Schema, is_tool: bool) -> tuple[Schema, Schema]:
    """Return a subschema that converts, and the constraints that had to be taken out of it."""
    kept = dict(node)
    notes = {key: kept.pop(key) for key in _COUNTS if node.get(key, 0) > _MAX_REPEATS}
    if "pattern" in node:
        notes |= _simplify_pattern(kept)
    if not is_tool and kept.keys().isdisjoint(_SHAPES):
        kept["type"] = list(TYPES)  # With no type, it is refused or taken for an object.
    return kept, notes


def split_for_safety(node: Schema) -> tuple[Schema, Schema]:
    """As `split_for_grammar`, for a server that is not known: only what may crash one changes."""
    kept = dict(node)
    return kept, _simplify_pattern(kept) if re.search(_MAY_CRASH, node.get("pattern", "")) else {}


def _simplify_pattern(node: Schema) -> Schema:
    """Change the pattern of *node*, or else take it out and return it."""
    if pattern := _simple_form(node["pattern"]):
        node["pattern"] = pattern
        return {}
    return {"pattern": node.pop("pattern")}


def _simple_form(pattern: str) -> str | None:
    """Return the pattern as literals, classes, groups and repeats between anchors, if it can be."""
    if len(pattern) > 1000:
        return None
    pattern = re.sub(r"\\.|\[(?:\\.|[^\]\\])*\]|\(\?:", _spelled_out, pattern)
    if not compiles(pattern):
        return None
    # To check it, each group is replaced with one letter, from the inside out.
    flat, replaced = pattern, 1
    while replaced:
        flat, replaced = re.subn(_GROUP, _flattened, flat)
    return pattern if re.fullmatch(rf"\^{_RUN}\$", flat) else None


def _flattened(found: re.Match[str]) -> str:
    """The letter is optional if the group can be empty. An endless repeat of that is no run."""
    group, repeat = found[1], found[2] or ""
    if not (compiles(group) and re.fullmatch(group, "")):
        return f"a{repeat}"
    return "^" if re.fullmatch(_ENDLESS, repeat) else "a?"


def compiles(pattern: str) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):
            re.compile(pattern)
    except (re.error, OverflowError):
        return False
    return True


def _spelled_out(found: re.Match[str]) -> str:
    part = found[0]
    if part in _SHORTHANDS:
        return f"[{_SHORTHANDS[part]}]"
    return "(" if part == "(?:" else re.sub(r"\\.", lambda m: _SHORTHANDS.get(m[0], m[0]), part)
