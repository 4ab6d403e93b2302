"""The schemas that each kind of server takes. A profile or a model's family names one of these."""

from typing import Any

_OPENAI = {
    "arrays_need_items": True,
    "python_patterns": True,
    "root_needs_properties": True,
    "root_combinators": False,
}
_GRAMMAR = {
    "makes_grammars": True,
    "enforces": frozenset({"pattern", "minLength", "maxLength", "prefixItems"}),
}

DIALECTS: dict[str, dict[str, Any]] = {
    "plain": {},
    "openai": _OPENAI | {"enforces": frozenset({"pattern", "minLength", "maxLength"})},
    "azure": _OPENAI | {"enforces": frozenset({"pattern"})},
    "anthropic": {
        "boolean_schemas": True,
        "root_combinators": False,
        "max_strict_tools": 20,
        "max_strict_optionals": 24,
        "max_strict_unions": 16,
    },
    "gemini": {"arrays_need_items": True, "root_combinators": False},
    "llamacpp": _GRAMMAR,
    # It reads a tool into fixed fields, which have no place for a reference or a root's branches.
    "ollama": _GRAMMAR | {"references": False, "root_combinators": False},
}
