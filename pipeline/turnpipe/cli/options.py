"""An LLM's options from the command line, which overrides the config file."""

from argparse import Namespace
from typing import Any

from ..config.file import TABLES, options_from_file


def llm_options(arguments: Namespace) -> dict[str, Any]:
    options: dict[str, Any] = {}
    if arguments.config:
        table = next((name for name, apis in TABLES.items() if arguments.api in apis), None)
        options = options_from_file(arguments.config, table, or_any=True)
    given = {key: getattr(arguments, key) for key in ("base_url", "api", "model")}
    return options | {key: value for key, value in given.items() if value is not None}
