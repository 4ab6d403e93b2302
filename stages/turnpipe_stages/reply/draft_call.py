"""One tool call in the making, and the rules for reading its arguments."""

import re
from itertools import pairwise
from typing import Any

import msgspec

from turnpipe_wire.decode.signals import BrokenCall, CallFragment, CallSlot
from turnpipe_wire.errors import ProviderError
from turnpipe_wire.errors.limits import MAX_DOCUMENT, MIB, over_limit
from turnpipe_wire.jsonio import count_values
from turnpipe_wire.lenient import parse_leniently, replace_surrogates
from turnpipe_wire.values.items import Call, CustomToolCall, Opaque, ToolCall

_MAX_SCANNED = 8_000_000


class DraftCall:
    def __init__(self, index: int, first: CallFragment) -> None:
        self.index = index
        self.label = first.label
        self.custom = first.custom
        self.id = first.id or ""
        self.final_id = ""  # It is set at the first preview, and is unique in the conversation.
        self.values = 0  # The number of JSON values in its parsed arguments.
        self.name = first.name or ""
        self.opaque: Opaque | None = None
        self.pieces: list[str] = []
        self._scanned = self._scanned_size = self._depth = 0
        self._in_string = self._escaped = False

    def is_whole(self) -> bool:
        """Whether its brackets have closed. Reads each piece once, however often it is asked."""
        for piece in self.pieces[self._scanned :]:
            self._scanned_size += len(piece)
            if self._scanned_size > _MAX_SCANNED:
                raise over_limit(f"{_MAX_SCANNED:,} characters for a call that has no id")
            for mark in re.findall(r'[][{}"\\]|[^][{}"\\]+', piece):
                if self._escaped:
                    self._escaped = False
                elif mark == '"':
                    self._in_string = not self._in_string
                elif self._in_string:
                    self._escaped = mark == "\\"
                else:
                    self._depth += (mark in "[{") - (mark in "]}")
        self._scanned = len(self.pieces)
        return bool(self.pieces) and self._depth == 0 and not self._in_string

    def finish(self, slot: CallSlot) -> Call | BrokenCall:
        if sum(map(len, self.pieces)) > MAX_DOCUMENT:
            raise over_limit(f"{MAX_DOCUMENT // MIB} MiB for a call's arguments")
        text, opaque = "".join(self.pieces), slot.opaque or self.opaque
        if slot.cut:
            return BrokenCall(self.name, text, "is incomplete")
        if not self.name:
            return BrokenCall("", text, "has no name")
        if self.custom:
            return CustomToolCall(self.final_id, self.name, text, opaque)
        try:
            return ToolCall(self.final_id, self.name, self._arguments(text), opaque)
        except (ValueError, ProviderError) as error:
            return BrokenCall(self.name, text, f"has arguments that do not parse: {error}")

    def _arguments(self, text: str) -> dict[str, Any]:
        try:
            return self._json_object(text)
        except (ValueError, ProviderError):
            cumulative = all(b.startswith(a) for a, b in pairwise(self.pieces))
            if len(self.pieces) < 2 or not cumulative:
                raise
        return self._json_object(self.pieces[-1])

    def _json_object(self, text: str) -> dict[str, Any]:
        value = self._parsed(text) if text.strip() else None
        if isinstance(value, str):  # The arguments were encoded twice.
            value = self._parsed(value)
        elif value is None:
            return {}
        if not isinstance(value, dict):
            raise ValueError("they are not a JSON object")
        return value

    def _parsed(self, text: str) -> Any:
        data = text.encode(errors="replace")
        self.values += count_values(data)
        try:
            return msgspec.json.decode(data)
        except msgspec.DecodeError:  # It refuses the escape of a lone surrogate.
            return replace_surrogates(parse_leniently(data, finite=True))
