"""Every option of an LLM, listed once, and the checks of their values."""

import inspect
import os
import re
import ssl
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeAlias, TypedDict

import msgspec
from msgspec import Meta

from turnpipe_stages.chain import Stage, WireStage
from turnpipe_stages.ledger import OnAttempt
from turnpipe_stages.output.store_artifacts import ArtifactStore
from turnpipe_wire.apis import Api
from turnpipe_wire.errors import ConfigError
from turnpipe_wire.http.auth import ApiKey, Auth
from turnpipe_wire.servers.profile import Profile

if TYPE_CHECKING:
    from turnpipe_wire.http.via_httpx import AnyHttpxTransport

_Name: TypeAlias = Annotated[str, Meta(min_length=1)]
_Count: TypeAlias = Annotated[int, Meta(gt=0)]
_Seconds: TypeAlias = Annotated[float, Meta(gt=0)]


class _KeyData(TypedDict, total=False):
    api_key_env: _Name | bool | None
    headers: Mapping[str, str] | None


class _CallData(_KeyData, total=False):
    models: Sequence[_Name]
    reasoning_effort: _Name | None
    max_output_tokens: _Count | None
    context_window_tokens: _Count | None
    timeout: _Seconds
    idle_timeout: _Seconds


class _Data(_CallData, total=False):
    """The options that are plain data, so that msgspec checks them by these types."""

    model: _Name | None
    base_url: str | None
    insecure_http: bool


class _KeyOptions(_KeyData, total=False):
    api_key: ApiKey | None
    auth: Auth | None


class ViewOptions(_CallData, _KeyOptions, total=False):
    """The options that `with_options` can change."""

    api: Api
    profile: Profile | str | Mapping[str, Any] | None
    artifacts: ArtifactStore | str | os.PathLike[str] | None
    stages: Sequence[Stage]
    wire_stages: Sequence[WireStage]
    on_attempt: OnAttempt | None


class ClientOptions(_KeyOptions, total=False):
    """The options of any client: its credentials, and those that decide the connection."""

    base_url: str | None
    transport: "Literal['httpx'] | AnyHttpxTransport | None"
    tls: ssl.SSLContext | None
    insecure_http: bool


class Options(ViewOptions, ClientOptions, total=False):
    pass


VIEW_KEYS = frozenset({"model", *ViewOptions.__annotations__})
CLIENT_KEYS = frozenset({"model", *ClientOptions.__annotations__})
ALL_KEYS = VIEW_KEYS | CLIENT_KEYS
_DATA_KEYS = frozenset(_Data.__annotations__)
FILE_KEYS = _DATA_KEYS - {"insecure_http"} | {"api", "profile", "artifacts", "transport"}


class CheckedOptions(dict[str, Any]):
    def __repr__(self) -> str:
        return f"CheckedOptions({', '.join(self)})"  # Their values may be credentials.


def checked(options: Mapping[str, Any], allowed: Collection[str], table: str) -> CheckedOptions:
    """Return the options in their checked forms. An error names the key, and shows no value."""
    refuse_unknown_keys(options, allowed, table)
    result = CheckedOptions(options)
    if data := {key: value for key, value in options.items() if key in _DATA_KEYS}:
        result.update(converted(data, _Data, table))
    variable = result.get("api_key_env")
    if variable is True or (variable and not re.fullmatch(r"[A-Za-z_]\w{0,63}", variable)):
        raise ConfigError(f"{table}.api_key_env is the name of a variable (not the key), or false")
    for key in "auth", "on_attempt":
        if not (result.get(key) is None or callable(result[key])):
            raise ConfigError(f"{table}.{key} is a function")
    for key in "stages", "wire_stages":
        if key in result:
            result[key] = _checked_stages(result[key], key)
    return result


def refuse_unknown_keys(options: Mapping[str, Any], allowed: Collection[str], table: str) -> None:
    for key in options:
        if key not in allowed:
            from difflib import get_close_matches

            close = get_close_matches(key, allowed, 1)
            advice = f"; did you mean {close[0]}?" if close else ""
            raise ConfigError(f"{table}.{key} is not a known key{advice}")


def converted(options: Mapping[str, Any], kind: Any, table: str) -> Any:
    """Return a table as *kind*. An error names the key, and never shows a value."""
    try:
        return msgspec.convert(options, kind)
    except msgspec.ValidationError as error:
        problem, _, place = str(error).partition(" - at `$")
        problem = problem.replace("`int` >= 1", "a positive integer").replace(" | null", "")
        raise ConfigError(f"{table}{place.rstrip('`')}: {problem}") from None


def _checked_stages(stages: object, key: str) -> tuple[Any, ...]:
    if not isinstance(stages, Sequence):
        raise ConfigError(f"{key} is a list, such as [Retry()]")
    for stage in stages:
        if isinstance(stage, type) or not callable(stage):
            raise ConfigError(f"{key}: {stage!r} is not a stage; write Retry(), not Retry")
        if inspect.iscoroutinefunction(stage):
            raise ConfigError(f"{key}: {stage!r} must yield events, or be a plain `def`")
    return tuple(stages)
