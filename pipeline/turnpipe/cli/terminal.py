"""Output in which a model's or a server's escape sequences stay text."""

import sys
from typing import TextIO

_CONTROLS = [*range(0x20), *range(0x7F, 0xA0)]
_VISIBLE = {code: f"\\x{code:02x}" for code in _CONTROLS if chr(code) not in "\n\t"}
_JSON_ESCAPES = {code: f"\\u{code:04x}" for code in range(0x7F, 0xA0)}


def visible(text: str) -> str:
    return text.replace("\r\n", "\n").translate(_VISIBLE)


def one_line(error: object) -> str:
    return " ".join(str(error).split())


def json_line(data: bytes) -> str:
    """JSON escapes the first block of control characters itself, but not the second."""
    text = data.decode()
    return text.translate(_JSON_ESCAPES) if not text.isascii() or "\x7f" in text else text


def say(line: str = "", stream: TextIO | None = None, end: str = "\n") -> None:
    print(visible(line), file=stream, end=end, flush=True)


def note(line: str, end: str = "\n") -> None:
    say(line, sys.stderr, end)
