"""An LLM's options from a TOML file. The constructor's checks apply to them too."""

from os import PathLike
from pathlib import Path
from typing import Any

from turnpipe_wire.errors import ConfigError

from .settings import validated

# A table's APIs. The first is its default.
TABLES = {"openai": ("responses", "chat_completions"), "anthropic": ("messages",)}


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
