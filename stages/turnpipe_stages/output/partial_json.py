"""The best reading so far of unfinished JSON, in time linear in the whole text."""

import json
import re
from typing import Any

from turnpipe_wire.errors.limits import MAX_DEPTH

_SKIPPED = re.compile(r"[\s,:]*")
_STRING_RUN = re.compile(r'[^"\\]*(?:(?:\\[^u]|\\u[0-9a-fA-F]{4})[^"\\]*)*')
_UNFINISHED_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{0,3})?")
_SCALAR = re.compile(r"[\w.+-]+")
_NUMBER = re.compile(r"-?\d+(\.\d+)?([eE][+-]?\d+)?")
_LITERALS = {"true": True, "false": False, "null": None}
_MAX_SCALAR = 4300
_scan_string = json.decoder.scanstring  # type: ignore[attr-defined]


class PartialJSON:
    """Call `feed` with each piece of the text, and read `value` at any time.

    `value` is None until something can be read, and then grows in place. A string or a number
    shows as far as it has come, and a key appears once its value has begun. This is a preview and
    not a validator: at text that cannot be JSON it stops, and sets `failed`.
    """

    def __init__(self) -> None:
        self._root: list[Any] = []
        self._open: list[Any] = [self._root]
        self._key: str | None = None  # Read, and waiting for its value.
        self._key_pieces: list[str] | None = None
        self._place: Any = None  # The key or index of the string or scalar that is being read.
        self._in_string = False
        self._rest = ""  # An unfinished escape or scalar, which is read again with the next piece.
        self._high_surrogate = ""
        self.failed = False

    @property
    def value(self) -> Any:
        """The best reading of the text so far, or None if nothing can be read yet."""
        return self._root[0] if self._root else None

    def feed(self, text: str) -> None:
        """Read the next piece of the text."""
        if self.failed:
            return
        held = self._rest or self._high_surrogate
        if self._in_string and not held and '"' not in text and "\\" not in text:
            self._extend(text)
            return
        text, self._rest = self._rest + text, ""
        position = 0
        try:
            while position < len(text):
                read = self._read_string if self._in_string else self._read_token
                position = read(text, position)
        except ValueError:
            self.failed = True

    def _read_token(self, text: str, position: int) -> int:
        position = _SKIPPED.match(text, position).end()  # type: ignore[union-attr]
        if position == len(text):
            return position
        mark = text[position]
        if mark == '"':
            self._in_string = True
            if isinstance(self._open[-1], dict) and self._key is None:
                self._key_pieces = []
            else:
                self._place = self._add("")
        elif mark in "{[":
            if len(self._open) > MAX_DEPTH:
                raise ValueError("too deep")
            container: Any = {} if mark == "{" else []
            self._add(container)
            self._open.append(container)
        elif mark in "}]" and len(self._open) > 1:
            self._open.pop()
        else:
            return self._read_scalar(text, position)
        return position + 1

    def _read_scalar(self, text: str, position: int) -> int:
        match = _SCALAR.match(text, position)
        if not match or len(token := match[0]) > _MAX_SCALAR:
            raise ValueError("not JSON")
        growing = match.end() == len(text)
        if number := _NUMBER.match(token):
            self._set_scalar(float(number[0]) if number.lastindex else int(number[0]))
        elif token in _LITERALS:
            self._set_scalar(_LITERALS[token])
        elif not (growing and any(word.startswith(token) for word in ("-", *_LITERALS))):
            raise ValueError("not JSON")
        if growing:
            self._rest = token
        else:
            self._place = None
        return match.end()

    def _set_scalar(self, value: object) -> None:
        if self._place is None:
            self._place = self._add(value)
        else:
            self._open[-1][self._place] = value

    def _read_string(self, text: str, position: int) -> int:
        end = _STRING_RUN.match(text, position).end()  # type: ignore[union-attr]
        piece = _scan_string(text[position:end] + '"', 0, False)[0]
        closes = text[end : end + 1] == '"'
        if self._high_surrogate:
            piece = self._high_surrogate + piece
            piece = piece.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
            self._high_surrogate = ""
        if not closes and "\ud800" <= piece[-1:] <= "\udbff":
            piece, self._high_surrogate = piece[:-1], piece[-1]
        self._extend(piece)
        if closes:
            if self._key_pieces is not None:
                self._key = "".join(self._key_pieces)
            self._in_string, self._key_pieces, self._place = False, None, None
            return end + 1
        self._rest = text[end:]
        if self._rest and not _UNFINISHED_ESCAPE.fullmatch(self._rest):
            raise ValueError("a bad escape")
        return len(text)

    def _extend(self, piece: str) -> None:
        if self._key_pieces is not None:
            self._key_pieces.append(piece)
            return
        container, place = self._open[-1], self._place
        # CPython appends in place to a string that nothing else refers to, which keeps this linear.
        string = container[place]
        container[place] = ""
        string += piece
        container[place] = string

    def _add(self, value: object) -> int | str:
        container = self._open[-1]
        if isinstance(container, list):
            if container is self._root and container:
                raise ValueError("text after the value")
            container.append(value)
            return len(container) - 1
        key, self._key = self._key, None
        if key is None:
            raise ValueError("a value with no key")
        container[key] = value
        return key
