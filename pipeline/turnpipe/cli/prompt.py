"""What to ask, from the arguments, standard input and files."""

import json
import os
import select
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

from turnpipe_wire.errors import ConfigError, RequestError
from turnpipe_wire.values.items import Message, Part
from turnpipe_wire.values.media import File, Image
from turnpipe_wire.values.request import LLMRequest

from .terminal import note

_STDIN_WAIT = 1.0


def request_from(arguments: Namespace) -> LLMRequest:
    return LLMRequest(
        Message("user", _content(arguments)),
        instructions=arguments.instructions,
        reasoning_effort=arguments.effort,
        schema=_schema(arguments.schema) if arguments.schema else None,
    )


def _content(arguments: Namespace) -> str | list[Part]:
    prompt = "" if arguments.prompt in (None, "-") else arguments.prompt
    text = "\n\n".join(filter(None, [prompt, _standard_input(needed=not prompt)]))
    if not text.strip():
        raise RequestError("give a prompt, as an argument or on standard input")
    media = [_media(Image, name) for name in arguments.image]
    media += [_media(File, name) for name in arguments.file]
    return [text, *media] if media else text


def _standard_input(needed: bool) -> str:
    if sys.stdin is None or (sys.stdin.isatty() and not needed):
        return ""
    if sys.stdin.isatty():
        note("Type the prompt, then Ctrl-D.")
    elif (
        not needed and os.name == "posix" and not select.select([sys.stdin], [], [], _STDIN_WAIT)[0]
    ):
        note("waiting for standard input to end (to send none, add </dev/null)")
    try:
        return sys.stdin.buffer.read().decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError:
        raise RequestError("standard input is not UTF-8 text: use --file or --image") from None


def _media(kind: type[Image | File], name: str) -> Image | File:
    is_url = name.lower().startswith(("http://", "https://"))
    return kind.from_url(name) if is_url else kind.from_path(name)


def _schema(source: str) -> dict[str, Any]:
    try:
        schema = json.loads(source if source.lstrip()[:1] == "{" else Path(source).read_bytes())
    except OSError as error:
        raise ConfigError(f"--schema: cannot read {source}: {error.strerror}") from None
    except ValueError as error:
        raise ConfigError(f"--schema is not JSON: {error}") from None
    if not isinstance(schema, dict):
        raise ConfigError("--schema must be a JSON object")
    return schema
