"""A local server refuses the default model by a name that the user has never typed."""

from typing import Any

from turnpipe_wire.errors import ProviderError

from ..llm import LLM


def with_model_hint(error: ProviderError, llm: LLM, options: dict[str, Any]) -> ProviderError:
    if "model" not in options and llm.info.model in str(error):
        error.args = (f"{error} (Name a model with --model.)",)
    return error
