"""An LLM's options, validated once for the constructor and for a TOML file."""

import re
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from turnpipe_wire.errors import ConfigError
from turnpipe_wire.presets import HOSTS
from turnpipe_wire.profile import Profile

_Name = Annotated[str, Meta(min_length=1)]
_Count = Annotated[int, Meta(gt=0)]
_Seconds = Annotated[float, Meta(gt=0)]

# A table's APIs. The first is its default.
TABLES = {"openai": ("responses", "chat_completions"), "anthropic": ("messages",)}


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


def read_toml(path: str | PathLike[str]) -> dict[str, Any]:
    import tomllib

    try:
        return tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8, as TOML must be: save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{path} is not valid TOML: {error}") from None


def options_from_file(
    path: str | PathLike[str], table: str | None, *, or_any: bool = False
) -> dict[str, Any]:
    """The constructor's keywords, from *table* of a file, else the first that it has."""
    document = read_toml(path)
    if table is not None and table not in TABLES:
        raise ConfigError(f"table is 'openai' or 'anthropic', not {table!r}")
    wanted = dict.fromkeys([*([table] if table else []), *(TABLES if or_any or not table else [])])
    table = next((name for name in wanted if isinstance(document.get(name), dict)), None)
    if table is None:
        raise ConfigError(f"{path} has no {' or '.join(f'[{name}]' for name in wanted)} table")
    options: dict[str, Any] = dict(document[table])
    apis = TABLES[table]
    if len(apis) == 1 and "api" in options:
        raise ConfigError(f"{table}.api is not a known key: this table is always {apis[0]}")
    if options.setdefault("api", apis[0]) not in apis:
        raise ConfigError(f"{table}.api is {' or '.join(apis)}; for messages, use [anthropic]")
    validated({k: v for k, v in options.items() if k not in ("api", "profile", "artifacts")}, table)
    if isinstance(folder := options.get("artifacts"), str):
        options["artifacts"] = Path(path).parent / Path(folder).expanduser()
    return options
