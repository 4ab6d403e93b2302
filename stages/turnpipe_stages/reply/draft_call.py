"""One tool call in the making, and the rules for reading its arguments."""

import json
import math
import re
from itertools import pairwise
from typing import Any

import msgspec

from turnpipe_wire.decode.signals import BrokenCall, CallFragment, CallSlot
from turnpipe_wire.errors import ProviderError
from turnpipe_wire.jsonio import check_depth
from turnpipe_wire.lenient import mend
from turnpipe_wire.values.items import Call, CustomToolCall, Opaque, ToolCall


class DraftCall:
    def __init__(self, index: int, first: CallFragment) -> None:
        self.index = index
        self.label = first.label
        self.custom = first.custom
        self.id = first.id or ""
        self.name = first.name or ""
        self.opaque: Opaque | None = None
        self.pieces: list[str] = []
        self._scanned = self._depth = 0
        self._in_string = self._escaped = False

    def is_whole(self) -> bool:
        """Whether its brackets have closed. Reads each piece once, however often it is asked."""
        for piece in self.pieces[self._scanned :]:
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

    def finish(self, call_id: str, slot: CallSlot) -> Call | BrokenCall:
        text, opaque = "".join(self.pieces), slot.opaque or self.opaque
        if slot.cut:
            return BrokenCall(self.name, text, "is incomplete")
        if not self.name:
            return BrokenCall("", text, "has no name")
        if self.custom:
            return CustomToolCall(call_id, self.name, text, opaque)
        try:
            return ToolCall(call_id, self.name, self._arguments(text), opaque)
        except (ValueError, ProviderError) as error:
            return BrokenCall(self.name, text, f"has arguments that do not parse: {error}")

    def _arguments(self, text: str) -> dict[str, Any]:
        try:
            return _json_object(text)
        except (ValueError, ProviderError):
            cumulative = all(b.startswith(a) for a, b in pairwise(self.pieces))
            if len(self.pieces) < 2 or not cumulative:
                raise
        return _json_object(self.pieces[-1])


def _json_object(text: str) -> dict[str, Any]:
    value = _parsed(text) if text.strip() else None
    if isinstance(value, str):  # Encoded twice.
        value = _parsed(value)
    elif value is None:
        return {}
    if not isinstance(value, dict):
        raise ValueError("they are not a JSON object")
    return value


def _parsed(text: str) -> Any:
    data = text.encode()
    check_depth(data)
    try:
        return msgspec.json.decode(data)
    except msgspec.DecodeError:  # It refuses the escape of a lone surrogate.
        return mend(json.loads(text, parse_constant=_finite, parse_float=_finite))


def _finite(literal: str) -> float:
    if not math.isfinite(number := float(literal)):
        raise ValueError(f"{literal} is not a finite number")
    return number
