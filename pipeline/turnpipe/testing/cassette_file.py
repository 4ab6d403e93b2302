"""A cassette's file: JSON that is whole after each exchange, and grows without being rewritten."""

import json
import os
import threading
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct

from turnpipe_wire.errors import ConfigError

from ..atomic_write import write_atomically

_START = b'{\n "cassette": 1,\n "exchanges": [\n'
_END = b"\n ]\n}\n"


class Exchange(Struct):
    """`path` is what follows the base URL. `body` is the reply's lines, with their ends."""

    path: str
    request: Any
    status: int
    headers: dict[str, str]
    body: list[str]
    dropped: bool = False  # The connection failed before the body ended.

    @property
    def content(self) -> bytes:
        return "".join(self.body).encode(errors="surrogateescape")


class _File(Struct):
    cassette: Literal[1]
    exchanges: list[Exchange]


def load_exchanges(data: bytes, name: object) -> list[Exchange]:
    try:
        return msgspec.convert(json.loads(data), _File).exchanges
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{name} is not a cassette of format 1: {error}") from None


class Recorder:
    """Writes exchanges to *path*, from any thread. The first one replaces what was there."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.Lock()
        self._is_started = False

    def add(self, exchange: Exchange) -> None:
        text = json.dumps(msgspec.structs.asdict(exchange), indent=1, ensure_ascii=False)
        # Bytes that are not UTF-8 became lone surrogates, and are written as their JSON escapes.
        entry = b"  " + text.replace("\n", "\n  ").encode(errors="backslashreplace")
        with self._lock:
            if not self._is_started:
                write_atomically(self._path, _START + entry + _END)
                self._is_started = True
                return
            with self._path.open("r+b") as file:
                file.seek(-len(_END), os.SEEK_END)
                file.write(b",\n" + entry + _END)
