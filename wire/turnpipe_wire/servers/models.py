"""Known models. Names go out verbatim whether or not they are here."""

import re

from msgspec import Struct


class ModelFacts(Struct, frozen=True):
    window: int
    max_output: int
    max_input: int | None = None
    forced_tools: bool = True
    adaptive_thinking: bool = True


_FAMILIES = {
    ModelFacts(1_050_000, 128_000, 922_000): """
        gpt-6.1-sol gpt-6.2-sol gpt-6-astra gpt-6.2-astra gpt-6.3-astra gpt-6-sol gpt-6-luna
        gpt-6.1-terra gpt-5.6-sol gpt-5.6-terra gpt-5.6-luna gpt-5.5 gpt-5.4""",
    ModelFacts(400_000, 128_000, 272_000): """
        gpt-5.4-mini gpt-5.4-nano gpt-5.2 gpt-5.1 gpt-5 gpt-5-mini gpt-5-nano""",
    ModelFacts(200_000, 100_000): "o3 o4-mini",
    ModelFacts(1_047_576, 32_768): "gpt-4.1 gpt-4.1-mini",
    ModelFacts(128_000, 16_384): "gpt-4o gpt-4o-mini",
    ModelFacts(1_000_000, 128_000, forced_tools=False): """
        claude-opus-5-6 claude-sonnet-5-6 claude-opus-5-5 claude-sonnet-5-5 claude-fable-5-1
        claude-fable-5-2 claude-mythos-5-1 claude-mythos-5-2""",
    ModelFacts(1_000_000, 128_000): """
        claude-fable-5 claude-mythos-5 claude-haiku-5-5 claude-opus-5 claude-sonnet-5
        claude-opus-4-8 claude-opus-4-7 claude-sonnet-4-6 claude-opus-4-6""",
    ModelFacts(200_000, 64_000, adaptive_thinking=False): "claude-opus-4-5 claude-haiku-4-5",
}
_MODELS = {name: facts for facts, names in _FAMILIES.items() for name in names.split()}
_SNAPSHOT_DATE = re.compile(r"-\d{4}-?\d\d-?\d\d$")


def model_facts(model: str) -> ModelFacts | None:
    return _MODELS.get(model) or _MODELS.get(_SNAPSHOT_DATE.sub("", model))
