"""An LLM's options from a TOML file. The constructor's checks apply to them too."""

from os import PathLike
from pathlib import Path
from typing import Any

from turnpipe_wire.apis import APIS, codec_for
from turnpipe_wire.errors import ConfigError

from .options import ALL_KEYS, FILE_KEYS, checked

# A config file has a table for each vendor, with that vendor's APIs. The first is its default.
TABLES: dict[str, list[str]] = {}
for _api in APIS:
    TABLES.setdefault(codec_for(_api).vendor.name, []).append(_api)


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
    """Return an LLM's keywords from *table* of a file, or else from the first that it has."""
    document = read_toml(path)
    if table is not None and table not in TABLES:
        raise ConfigError(f"table is {' or '.join(TABLES)}, not {table!r}")
    wanted = dict.fromkeys([*([table] if table else []), *(TABLES if or_any or not table else [])])
    table = next((name for name in wanted if isinstance(document.get(name), dict)), None)
    if table is None:
        raise ConfigError(f"{path} has no {' or '.join(f'[{name}]' for name in wanted)} table")
    options: dict[str, Any] = dict(document[table])
    apis = TABLES[table]
    if len(apis) == 1 and "api" in options:
        raise ConfigError(f"{table}.api is not a known key: this table is always {apis[0]}")
    if options.setdefault("api", apis[0]) not in apis:
        raise ConfigError(f"{table}.api is {' or '.join(apis)}; another API has its own table")
    for key in options.keys() & ALL_KEYS - FILE_KEYS:
        advice = "name the key's variable in api_key_env" if key == "api_key" else "pass it in code"
        raise ConfigError(f"{table}.{key} cannot be set in a file: {advice}")
    checked(options, FILE_KEYS, table)
    if isinstance(folder := options.get("artifacts"), str):
        options["artifacts"] = Path(path).parent / Path(folder).expanduser()
    return options
