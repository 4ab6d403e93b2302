"""The models that an LLM offers, and how much each can take."""

from typing import NamedTuple

from msgspec import Struct

from turnpipe_wire.errors import ConfigError
from turnpipe_wire.servers.models import model_facts


class ModelSettings(NamedTuple):
    """A model and a reasoning effort, as `ModelCatalog.settings_for` gives them."""

    model: str
    reasoning_effort: str | None


class ModelCatalog(Struct, frozen=True):
    """The models that an `LLM` offers, and how many tokens each can take. It is `llm.catalog`."""

    default: str
    selectable: tuple[str, ...]
    default_effort: str | None = None
    configured_window: int | None = None
    guessed_window: int = 400_000

    def context_window(self, model: str | None = None) -> int:
        """Input and output together: the configured window, else the model's, else a guess."""
        known = self.configured_window or model_facts(model or self.default).window
        return known or self.guessed_window

    def window_is_guess(self, model: str | None = None) -> bool:
        """Whether no window is configured, and the model is of no known family."""
        return not (self.configured_window or model_facts(model or self.default).window)

    def max_input_tokens(self, model: str | None = None) -> int:
        """What compaction must keep a prompt under. Some models take less than their window."""
        facts, window = model_facts(model or self.default), self.context_window(model)
        return min(window, facts.max_input or window)

    def settings_for(
        self, model: str | None = None, reasoning_effort: str | None = None
    ) -> ModelSettings:
        """A user's choice with the defaults filled in. Refuses a model that is not selectable."""
        if model is not None and model not in self.selectable:
            raise ConfigError(
                f"the model {model!r} is not selectable: choose from "
                f"{', '.join(self.selectable)}, or add it to `models`"
            )
        return ModelSettings(model or self.default, reasoning_effort or self.default_effort)
