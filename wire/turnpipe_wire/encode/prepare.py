"""A request, checked against the API and the profile, and handed to its codec."""

import math
from typing import Any

from turnpipe_wire.codec import Codec
from turnpipe_wire.decode.decoder import Decoder
from turnpipe_wire.errors import RequestError
from turnpipe_wire.http.messages import HttpRequest
from turnpipe_wire.servers.profile import Profile
from turnpipe_wire.servers.target import Target
from turnpipe_wire.values.request import TOOL_MODES, LLMRequest
from turnpipe_wire.values.tools import CustomTool, ImageGeneration, NativeTool, Tool

from .history import checked_history
from .imported import with_imported_fields


def prepare(
    request: LLMRequest, codec: Codec, target: Target, streaming: bool
) -> tuple[HttpRequest, Decoder[Any]]:
    """Return the HTTP request, still without secrets, and the decoder for its reply."""
    _check_options(request, codec, target.profile)
    if request.tools or request.tool_choice:
        _check_tools(request, codec, target.profile)
    if request.imported:
        request = with_imported_fields(request, request.imported, codec.api, target.profile)
    history = checked_history(request.input, codec.call_id, target)
    return codec.encode(request, history, target, streaming)


def needs_schema_with_tools(request: LLMRequest) -> bool:
    """Whether the model is both held to a schema and free to call a tool."""
    return request.schema is not None and bool(request.tools) and request.tool_choice != "none"


def _check_options(request: LLMRequest, codec: Codec, profile: Profile) -> None:
    for option in codec.missing_options:
        if getattr(request, option) not in (None, ()):
            raise RequestError(f"the {codec.api} API has no `{option}`: leave it unset")
    for option in profile.refused_options:
        if getattr(request, option) not in (None, ()):
            raise _outside(profile, f"`{option}`", "refused_options")
    if request.schema is not None and profile.structured_output == "none":
        raise _outside(profile, f"a schema on {codec.api}", "structured_output")
    limit = request.max_output_tokens
    if limit is not None and (type(limit) is not int or limit < 1):
        raise RequestError(f"max_output_tokens must be a positive integer, not {limit!r}")
    for number in request.temperature, request.top_p:
        if number is not None and not (isinstance(number, int | float) and math.isfinite(number)):
            raise RequestError(f"temperature and top_p must be finite numbers, not {number!r}")
    if request.extra and ("model" in request.extra or "stream" in request.extra):
        raise RequestError(
            "`extra` may not set model or stream: use `model=`, and stream or invoke"
        )


def _check_tools(request: LLMRequest, codec: Codec, profile: Profile) -> None:
    for tool_type in dict.fromkeys([type(tool) for tool in request.tools]):
        kind = tool_type.kind
        if tool_type is NativeTool:
            _check_native_tools(request, codec)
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
