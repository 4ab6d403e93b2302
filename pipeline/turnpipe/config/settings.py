"""An LLM's options, checked and turned into what it is built from."""

import inspect
import logging
import os
import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from turnpipe_stages.chain import Stage
from turnpipe_stages.output.store_artifacts import ArtifactStore
from turnpipe_wire.codec import Codec
from turnpipe_wire.errors import ConfigError
from turnpipe_wire.http.endpoint import Endpoint
from turnpipe_wire.servers.presets import HOSTS
from turnpipe_wire.servers.profile import Profile

from ..artifacts import FileArtifactStore

_Name = Annotated[str, Meta(min_length=1)]
_Count = Annotated[int, Meta(gt=0)]
_Seconds = Annotated[float, Meta(gt=0)]

log = logging.getLogger("turnpipe")


class Settings(Struct, frozen=True, forbid_unknown_fields=True):
    model: _Name | None = None
    base_url: str | None = None
    api_key_env: _Name | bool | None = None
    models: tuple[_Name, ...] = ()
    reasoning_effort: _Name | None = None
    max_output_tokens: _Count | None = None
    context_window_tokens: _Count | None = None
    timeout: _Seconds = 3600
    idle_timeout: _Seconds = 600
    headers: dict[str, str] | None = None

    def __repr__(self) -> str:
        return "Settings(…)"  # Headers may hold credentials.


def validated(options: Mapping[str, Any], table: str) -> Settings:
    if "api_key" in options:
        raise ConfigError(
            f"{table}.api_key: a key comes only from the environment; "
            "name its variable in api_key_env"
        )
    settings: Settings = converted(options, Settings, table)
    variable = settings.api_key_env
    if variable is True or (variable and not re.fullmatch(r"[A-Za-z_]\w{0,63}", variable)):
        raise ConfigError(f"{table}.api_key_env is the name of a variable (not the key), or false")
    return settings


def converted(options: Mapping[str, Any], kind: Any, table: str) -> Any:
    """A table as a Struct. An error names the key and never shows a value."""
    for key in options:
        if key not in kind.__struct_fields__:
            from difflib import get_close_matches

            close = get_close_matches(key, kind.__struct_fields__, 1)
            advice = f"; did you mean {close[0]}?" if close else ""
            raise ConfigError(f"{table}.{key} is not a known key{advice}")
    try:
        return msgspec.convert(options, kind)
    except msgspec.ValidationError as error:
        problem, _, place = str(error).partition(" - at `$")
        problem = problem.replace("`int` >= 1", "a positive integer").replace(" | null", "")
        raise ConfigError(f"{table}{place.rstrip('`')}: {problem}") from None


def profile_for(given: object, host: str, api: str, table: str) -> Profile:
    """From a `Profile`, a preset's name, or a table of changes that may name a `preset`."""
    if isinstance(given, Profile):
        return given
    if given is not None and not isinstance(given, str | Mapping):
        raise ConfigError(f"{table}.profile is a Profile, a preset's name or a table")
    changes = {"preset": given} if isinstance(given, str) else dict(given or {})
    known = (name for domain, name in HOSTS.items() if f".{host}".endswith(f".{domain}"))
    preset = changes.pop("preset", next(known, "neutral"))
    try:
        return Profile.preset(str(preset), api).replace(**changes)
    except ConfigError as error:
        raise ConfigError(f"{table}.{error}") from None


def endpoint_for(codec: Codec, settings: Settings) -> Endpoint:
    vendor = codec.vendor
    if os.environ.get(vendor.ignored_variable):
        log.warning("%s is ignored: set %s.base_url instead", vendor.ignored_variable, vendor.name)
    base_url = vendor.base_url if settings.base_url is None else settings.base_url
    endpoint = Endpoint(base_url, codec.path, vendor.name)
    endpoint.headers.update(vendor.headers)
    is_vendors = vendor.base_url.startswith(f"{endpoint.origin}/")
    own = vendor.own_headers_from_environment if is_vendors else {}
    headers = {name: os.environ[var] for name, var in own.items() if os.environ.get(var)}
    variable = settings.api_key_env
    if variable is None and (is_vendors or vendor.key_goes_to_any_host):
        variable = vendor.key_variable
    endpoint.authorize(
        variable if isinstance(variable, str) else False,
        required=settings.base_url is None,
        header=vendor.key_header,
        prefix=vendor.key_prefix,
        private_headers=headers | (settings.headers or {}),
    )
    return endpoint


def store_for(artifacts: object, table: str) -> ArtifactStore | None:
    if artifacts is None or isinstance(artifacts, ArtifactStore):
        return artifacts
    if isinstance(artifacts, str | os.PathLike):
        return FileArtifactStore(artifacts)
    raise ConfigError(f"{table}.artifacts is a folder or an ArtifactStore")


def checked_stages(stages: Sequence[Stage]) -> Sequence[Stage]:
    if not isinstance(stages, Sequence):
        raise ConfigError("stages is a list, such as [Retry()]")
    for stage in stages:
        if isinstance(stage, type) or not callable(stage):
            raise ConfigError(f"stages: {stage!r} is not a stage; write Retry(), not Retry")
        if inspect.iscoroutinefunction(stage):
            raise ConfigError(f"stages: {stage!r} must yield events, or be a plain `def`")
    return stages
