"""What an endpoint can do, and its quirks. Data only."""

from collections.abc import Sequence
from typing import Any, Literal, Self, TypeAlias

import msgspec
from msgspec.structs import asdict, force_setattr

from turnpipe_wire.errors import ConfigError
from turnpipe_wire.values.base import Value

from .presets import PER_API, PRESETS

_Option: TypeAlias = Literal[
    "temperature",
    "top_p",
    "stop",
    "seed",
    "parallel_tool_calls",
    "reasoning_effort",
    "show_reasoning",
    "logprobs",
]
_Dialect: TypeAlias = Literal[
    "plain", "openai", "azure", "anthropic", "gemini", "llamacpp", "ollama"
]


class Profile(Value, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What an endpoint can do, and its quirks, as immutable data.

    The defaults are the neutral profile, and `Profile.preset` gives a known server's. A request
    that the profile does not allow is a `RequestError`. docs/servers.md explains each field.
    """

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
    native_tools: bool = True
    refused_options: Sequence[_Option] = ()
    refused_fields: Sequence[str] = ()
    min_output_tokens: int = 1
    streams_logprobs_with_tools: bool = True
    image_types: Sequence[str] = ()
    max_image_bytes: int | None = None
    media_sources: Sequence[Literal["data", "url", "file_id"]] = ("data", "url", "file_id")

    # These say how a request is written.
    schema_dialect: _Dialect | None = None
    late_system_messages: Literal["in_place", "as_user", "first"] | None = None
    alternating_roles: bool = False
    media_in_results: bool = True
    cache: Literal["5m", "1h"] | None = None
    omit_fields: Sequence[str] = ()
    max_tokens_field: str = "max_tokens"
    effort_field: str = "reasoning_effort"
    show_reasoning_field: str | None = None
    seed_field: str = "seed"
    cache_key_field: str | None = None
    file_parts: Literal["nested", "document_url"] = "nested"
    call_id_length: int | None = None
    replay_reasoning: Literal["issued", "never", "always"] = "issued"
    stand_in_signature: str | None = None
    assistant_after_results: str | None = None
    accept_done_without_finish: bool = False

    # These say where a request goes, and how it carries its key.
    path: str | None = None
    stream_path: str | None = None
    counts_tokens: bool = True
    count_path: str | None = None
    headers_in_body: Sequence[str] = ()
    key_variable: str | None = None
    key_headers: Sequence[str] = ()
    jwt_as_bearer: bool = False

    # These are for judging a reply.
    schema_with_tools: Literal["works", "unknown", "disables_tools"] = "unknown"
    long_prompts: Literal["unknown", "refused", "cut", "compacted"] = "unknown"
    thinking_only_in_total: bool = False
    closes_after_stream: bool = False

    def __post_init__(self) -> None:
        for field, value in asdict(self).items():
            if isinstance(value, list):
                force_setattr(self, field, tuple(value))
        if self.call_id_length is not None and not 8 <= self.call_id_length <= 40:
            raise ConfigError("profile: call_id_length must be from 8 to 40")

    def replace(self, **changes: Any) -> Self:
        """Return this profile with some fields changed. A wrong value is a `ConfigError`."""
        try:
            return msgspec.convert(asdict(self) | changes, type(self))
        except msgspec.ValidationError as error:
            raise ConfigError(f"profile: {error}".replace("`$.", "`")) from None

    @classmethod
    def preset(cls, name: str, api: str | None = None, **changes: Any) -> "Profile":
        """A known server's profile. With *api*, it has what is particular to that API too."""
        if (name := name.lower().replace(".", "").replace("_", "")) not in PRESETS:
            raise ConfigError(f"profile: there is no preset {name!r}; use {', '.join(PRESETS)}")
        particular = PER_API.get((name, api or ""), {})
        return cls().replace(**{"name": name} | PRESETS[name] | particular | changes)
