"""What an endpoint can do, and its quirks. Data only."""

from collections.abc import Sequence
from typing import Any, Literal, Self

import msgspec
from msgspec.structs import asdict, force_setattr

from turnpipe_wire.errors import ConfigError
from turnpipe_wire.values.base import Value


class Profile(Value, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The defaults are the neutral profile. docs/servers.md explains each field."""

    name: str = "neutral"
    provider: str | None = None

    input_modalities: Sequence[Literal["text", "image", "file"]] = ("text", "image", "file")
    output_modalities: Sequence[Literal["text", "image"]] = ("text",)
    tool_kinds: Sequence[Literal["function", "custom"]] = ("function", "custom")
    tool_choices: Sequence[Literal["auto", "none", "required", "named"]] = (
        "auto",
        "none",
        "required",
        "named",
    )
    hosted_tools: Sequence[Literal["web_search", "image_generation"]] = ()
    structured_output: Literal["json_schema", "json_object", "none"] = "json_schema"
    refused_options: Sequence[
        Literal["temperature", "top_p", "stop", "seed", "parallel_tool_calls", "reasoning_effort"]
    ] = ()

    omit_fields: Sequence[str] = ()
    max_tokens_field: str = "max_tokens"
    effort_field: str = "reasoning_effort"
    show_reasoning_field: str | None = None
    call_id_length: int | None = None
    replay_reasoning: Literal["issued", "never", "always"] = "issued"
    stand_in_signature: str | None = None
    assistant_after_results: str | None = None
    accept_done_without_finish: bool = False

    def __post_init__(self) -> None:
        for field, value in asdict(self).items():
            if isinstance(value, list):
                force_setattr(self, field, tuple(value))
        if self.call_id_length is not None and not 8 <= self.call_id_length <= 40:
            raise ValueError("call_id_length must be from 8 to 40")

    def replace(self, **changes: Any) -> Self:
        """This profile with some fields changed."""
        try:
            return msgspec.convert(asdict(self) | changes, type(self))
        except msgspec.ValidationError as error:
            raise ConfigError(f"profile: {error}".replace("`$.", "`")) from None

    @classmethod
    def preset(cls, name: str, api: str | None = None, **changes: Any) -> "Profile":
        """A known server's profile. With *api*, it has what is particular to that API too."""
        from .presets import PER_API, PRESETS

        if (name := name.lower().replace(".", "").replace("_", "")) not in PRESETS:
            raise ConfigError(f"profile: there is no preset {name!r}; use {', '.join(PRESETS)}")
        particular = PER_API.get((name, api or ""), {})
        return cls().replace(**{"name": name} | PRESETS[name] | particular | changes)
