"""What is known of families of models. A name goes out verbatim, whether or not it is known."""

import re
from functools import lru_cache
from typing import Any, Literal

from msgspec import Struct


class ModelFacts(Struct, frozen=True, kw_only=True):
    """The defaults are what is assumed of a model that is not known."""

    # Sealed reasoning suits only the models of the vendor that made it.
    vendor: str | None = None
    window: int | None = None
    max_input: int | None = None
    max_output: int | None = None
    schema_dialect: str | None = None

    reasons: bool = True
    takes_effort: bool = True
    adaptive_thinking: bool = True
    binds_thinking: bool = True  # Its thinking is valid only after the very same prefix.
    forced_tools: bool = True  # Whether it can be made to call a tool while it thinks.
    # When it can call tools on Chat Completions, which some models cannot do while they reason.
    chat_tools: Literal["always", "unless_effort", "with_effort_none", "never"] = "always"

    caches_instructions: bool = True
    caches_when_asked: bool = False
    # Where Messages takes a system message that comes after other messages.
    late_system: Literal["in_place", "as_user", "first"] = "first"


_ANY = (0, 0)
_NO_REASONING = {"reasons": False, "takes_effort": False}
_GPT_400K = {"window": 400_000, "max_input": 272_000, "max_output": 128_000}
_GPT_1M = {"window": 1_050_000, "max_input": 922_000}
_CLAUDE_1M = {"window": 1_000_000, "max_output": 128_000}
_THINKS_ADAPTIVELY = {"adaptive_thinking": True, "takes_effort": True}
_LARGE_GRAMMARS = {"max_strict_tools": 256, "max_strict_optionals": None, "max_strict_unions": None}
_CLAUDE = {
    "vendor": "anthropic",
    "schema_dialect": "anthropic",
    "window": 200_000,
    "adaptive_thinking": False,
    "takes_effort": False,
    "binds_thinking": False,
    "caches_when_asked": True,
    "late_system": "as_user",
}

# A row has a pattern for the start of a name, the first version that it holds for, and fields of
# `ModelFacts` or `Dialect`. Later rows win, so a newer model has the facts of the newest one here.
_FAMILIES: list[tuple[str, tuple[int, int], dict[str, Any]]] = [
    (r"(chat)?gpt-\d|o\d(-|$)|codex-", _ANY, {"vendor": "openai", "schema_dialect": "openai"}),
    (r"o\d(-|$)", (3, 0), {"window": 200_000, "max_output": 100_000}),
    (r"(chat)?gpt-[34]", _ANY, _NO_REASONING),
    (r"(chat)?gpt-4o", _ANY, {"window": 128_000, "max_output": 16_384}),
    (r"gpt-4[.-]1(-|$)", _ANY, {"window": 1_047_576, "max_output": 32_768}),
    (r"gpt-\d", (5, 0), _GPT_400K),
    (r"gpt-\d", (5, 4), _GPT_1M | {"chat_tools": "unless_effort"}),
    (r"gpt-\d", (5, 5), {"chat_tools": "always"}),
    (r"gpt-\d", (5, 6), {"chat_tools": "with_effort_none"}),
    (r"gpt-\d.*-astra", (6, 0), {"chat_tools": "never"}),
    (r"gpt-\d.*-sol", (6, 1), {"chat_tools": "never"}),
    (r"gpt-\d", (6, 2), {"caches_instructions": False}),
    (r"gpt-\d.*-(mini|nano)", (5, 0), _GPT_400K),
    (r"gpt-\d.*-chat", (5, 0), {"window": 128_000, "max_input": None, "max_output": 16_384}),
    (r"gpt-5-chat", _ANY, _NO_REASONING),
    (r"gpt-oss", _ANY, {"vendor": "gpt-oss", "references": False}),
    (r"claude-", _ANY, _CLAUDE),
    (r"claude-3-(haiku|sonnet|opus)", _ANY, {"max_output": 4096}),
    (r"claude-", (4, 5), {"max_output": 64_000}),
    (r"claude-.*opus", (4, 5), {"takes_effort": True}),
    (r"claude-", (4, 6), _CLAUDE_1M | _THINKS_ADAPTIVELY),
    (r"claude-.*opus", (4, 8), {"late_system": "in_place"}),
    (r"claude-(fable|mythos)", (5, 0), {"late_system": "in_place"}),
    (r"claude-(fable|mythos)", (5, 1), {"forced_tools": False}),
    (r"claude-fable", (5, 1), {"binds_thinking": True}),
    (r"claude-mythos", (5, 2), {"binds_thinking": True}),
    (r"claude-", (5, 5), {"binds_thinking": True}),
    (r"claude-(?!.*haiku)", (5, 5), {"forced_tools": False}),
    (r"claude-(?!.*haiku)", (5, 6), _LARGE_GRAMMARS | {"late_system": "in_place"}),
    (r"deepseek", _ANY, {"vendor": "deepseek", "binds_thinking": False}),
    (r"deepseek-v", (4, 0), {"window": 1_000_000, "max_output": 393_216}),
    (r"gemini", _ANY, {"vendor": "google", "schema_dialect": "gemini", "binds_thinking": False}),
    (r"grok", _ANY, {"vendor": "xai", "binds_thinking": False}),
    (r"(mi[sx]|mini|magi|code|dev|pix)s?tral", _ANY, {"vendor": "mistral"}),
]
# A name with no version, such as a preview's, is taken for this one.
_UNNUMBERED = (4, 6)
# Clouds and gateways put a route, a region and a vendor before a name, and a variant after it.
_SPELLING = re.compile(
    r"(?:.*/)?(?:(?:ft|databricks|openai|anthropic|azure)[:-]+|(?:[a-z-]+\.)+(?=[a-z]))?([^@:]*)"
)
_VERSION = re.compile(r"(?<![\d.])(\d\d?)(?:[.-](\d\d?)(?![\dbk]))?(?!\d)")


def bare_name(model: str) -> str:
    """Return a model's name as its own vendor spells it, though perhaps with a date."""
    found = _SPELLING.match(model[-256:].lower())
    return found[1].replace("gpt-35", "gpt-3.5") if found else model


@lru_cache(maxsize=256)
def family_fields(model: str) -> dict[str, Any]:
    name = bare_name(model)
    numbers = _VERSION.search(name)
    version = (int(numbers[1]), int(numbers[2] or 0)) if numbers else _UNNUMBERED
    fields: dict[str, Any] = {}
    for pattern, since, row in _FAMILIES:
        if version >= since and re.match(pattern, name):
            fields |= row
    if "vendor" not in fields and "/" in model:  # A gateway's name for a model says whose it is.
        fields["vendor"] = re.sub(r"\W", "", model.split("/")[-2].lower(), flags=re.A)[:40]
    return fields


def model_facts(model: str) -> ModelFacts:
    return ModelFacts(**fields_of(ModelFacts, family_fields(model)))


def fields_of(kind: type[Struct], fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if name in kind.__struct_fields__}
