"""A request, checked against the API and the profile, and handed to its codec."""

import math
from collections.abc import Callable
from operator import attrgetter
from typing import Any

from turnpipe_wire.codec import Codec
from turnpipe_wire.decode.decoder import Decoder, member
from turnpipe_wire.errors import RequestError
from turnpipe_wire.http.messages import HttpRequest
from turnpipe_wire.servers.profile import Profile
from turnpipe_wire.servers.target import Target
from turnpipe_wire.values.request import TOOL_MODES, LLMRequest
from turnpipe_wire.values.tools import CustomTool, ImageGeneration, NativeTool, Tool

from .history import checked_history
from .imported import with_imported_fields


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and type(value) is not bool and math.isfinite(value)


def _of_type(kind: type) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, kind)


# What each option must be, if it is set.
_OPTIONS: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "instructions": ("a str", _of_type(str)),
    "reasoning_effort": ("a str", _of_type(str)),
    "cache_key": ("a str", _of_type(str)),
    "max_output_tokens": ("a positive integer", lambda n: type(n) is int and n > 0),
    "temperature": ("a finite number", _is_number),
    "top_p": ("a finite number", _is_number),
    "seed": ("an integer", lambda n: type(n) is int),
    "logprobs": ("an integer from 0 to 20", lambda n: type(n) is int and 0 <= n <= 20),
    "parallel_tool_calls": ("True or False", _of_type(bool)),
    "cache": ('"5m", "1h" or False', lambda ttl: ttl is False or ttl in ("5m", "1h")),
    "extra": ("a dict", _of_type(dict)),
}
_values_of = attrgetter(*_OPTIONS)
_ALL_UNSET = (None,) * len(_OPTIONS)


def prepare(
    request: LLMRequest, codec: Codec, target: Target, streaming: bool
) -> tuple[HttpRequest, Decoder[Any]]:
    """Return the HTTP request, still without secrets, and the decoder for its reply."""
    if not isinstance(request.model, str):
        raise _wrong("model", "a str", request.model)
    target = target.for_model(request.model)
    if request.imported:
        request = with_imported_fields(request, request.imported, codec.api, target)
    has_options = request.stop or request.show_reasoning or request.schema is not None
    if has_options or _values_of(request) != _ALL_UNSET:
        _check_types(request)
        _check_options(request, codec, target)
    if request.tools or request.tool_choice:
        _check_tools(request, codec, target.profile)
        _check_tool_use(request, target, streaming)
    continues = request.extra is not None and _check_extra(request.extra, codec, target.profile)
    history = checked_history(request.input, codec, target, continues)
    return codec.encode(request, history, target, streaming)


def needs_schema_with_tools(request: LLMRequest) -> bool:
    """Whether the model is both held to a schema and free to call a tool."""
    return request.schema is not None and bool(request.tools) and request.tool_choice != "none"


def _check_types(request: LLMRequest) -> None:
    for option, value in zip(_OPTIONS, _values_of(request), strict=True):
        if value is not None and not _OPTIONS[option][1](value):
            raise _wrong(option, _OPTIONS[option][0], value)
    if type(request.show_reasoning) is not bool and request.show_reasoning is not None:
        raise _wrong("show_reasoning", "True or False", request.show_reasoning)
    for sequence in request.stop:
        if not isinstance(sequence, str):
            raise _wrong("stop", "a str or a list of them", sequence)


def _check_options(request: LLMRequest, codec: Codec, target: Target) -> None:
    profile = target.profile
    for option in codec.missing_options:
        if getattr(request, option) not in (None, ()):
            raise RequestError(f"the {codec.api} API has no `{option}`: leave it unset")
    for option in profile.refused_options:
        value = getattr(request, option)
        if value not in (None, ()) and (value or option != "show_reasoning"):
            raise _outside(profile, f"`{option}`", "refused_options")
    if request.schema is not None and profile.structured_output == "none":
        raise _outside(profile, f"a schema on {codec.api}", "structured_output")
    if request.max_output_tokens and request.max_output_tokens < profile.min_output_tokens:
        what = f"max_output_tokens under {profile.min_output_tokens}"
        raise _outside(profile, what, "min_output_tokens")
    if request.reasoning_effort and not target.model.takes_effort:
        raise RequestError(f"{request.model} takes no `reasoning_effort`: leave it unset")


def _check_extra(extra: dict[str, Any], codec: Codec, profile: Profile) -> bool:
    """Return whether it continues a conversation that the server holds."""
    if "model" in extra or "stream" in extra:
        raise RequestError(
            "`extra` may not set model or stream: use `model=`, and stream or invoke"
        )
    for field in profile.refused_fields:
        if extra.get(field):
            raise _outside(profile, f"`{field}`", "refused_fields")
    return any(map(extra.get, codec.stored_history_fields))


def _check_tool_use(request: LLMRequest, target: Target, streaming: bool) -> None:
    if (
        streaming
        and request.logprobs is not None
        and not target.profile.streams_logprobs_with_tools
    ):
        raise _outside(
            target.profile, "`logprobs` in a stream with tools", "streams_logprobs_with_tools"
        )
    if request.tool_choice not in (None, "auto", "none") and not target.model.forced_tools:
        thinking = member(member(request.extra, "thinking"), "type")
        if request.reasoning_effort != "none" and thinking != "disabled":
            raise cannot_force_tools(request)


def cannot_force_tools(request: LLMRequest) -> RequestError:
    return RequestError(
        f"{request.model} cannot be forced to call a tool while it thinks: "
        "use tool_choice 'auto', or `schema=` for structured output"
    )


def _wrong(option: str, expected: str, value: object) -> RequestError:
    shown = repr(value) if isinstance(value, int | float) else f"this {type(value).__name__}"
    return RequestError(f"`{option}` must be {expected}, not {shown}")


def _check_tools(request: LLMRequest, codec: Codec, profile: Profile) -> None:
    for tool_type in dict.fromkeys([type(tool) for tool in request.tools]):
        kind = tool_type.kind
        if tool_type is NativeTool:
            _check_native_tools(request, codec)
            if not profile.native_tools:
                raise _outside(profile, "a NativeTool", "native_tools")
            continue
        if kind not in codec.tool_kinds:
            raise RequestError(f"the {codec.api} API has no {tool_type.__name__}")
        if kind not in profile.tool_kinds and kind not in profile.hosted_tools:
            field = "tool_kinds" if tool_type in (Tool, CustomTool) else "hosted_tools"
            raise _outside(profile, tool_type.__name__, field)
        if tool_type is ImageGeneration and "image" not in profile.output_modalities:
            raise _outside(profile, "image output", "output_modalities")
    if profile.schema_with_tools == "disables_tools" and needs_schema_with_tools(request):
        raise RequestError(
            f"on {profile.name}, a schema stops the model from calling tools: use run_tools, which "
            "applies the schema in a last turn, or change profile.schema_with_tools"
        )
    if choice := request.tool_choice:
        names = [tool.name for tool in request.tools]
        if choice not in TOOL_MODES and choice not in names:
            raise RequestError(f"tool_choice {choice!r} is not in {TOOL_MODES}, nor in tools")
        if choice == "required" and not names:
            raise RequestError("tool_choice 'required' needs tools")
        if names and (choice if choice in TOOL_MODES else "named") not in profile.tool_choices:
            raise _outside(profile, f"tool_choice {choice!r}", "tool_choices")


def _check_native_tools(request: LLMRequest, codec: Codec) -> None:
    for tool in request.tools:
        if type(tool) is NativeTool and tool.api != codec.api:
            raise RequestError(
                f"the NativeTool {tool.name!r} is for the {tool.api} API, and this LLM uses "
                f"{codec.api}: leave it out, or change `api`"
            )


def _outside(profile: Profile, what: str, field: str) -> RequestError:
    return RequestError(
        f"the {profile.name} profile does not allow {what}: leave it out, try another `api` or, "
        f"if the server takes it, change profile.{field}"
    )
