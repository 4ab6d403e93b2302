"""Text and JSON that are not quite valid, as servers written in Python or JavaScript send them.

Such JSON can hold NaN, and lone surrogates, which UTF-8 cannot encode.
"""

import json
import math
from collections.abc import Callable
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import asdict, replace

T = TypeVar("T")


def parse_leniently(data: bytes, *, finite: bool = False) -> Any:
    """Parse JSON that msgspec refuses, or raise ValueError. With *finite*, NaN is refused too."""
    number = _finite_number if finite else None
    return json.loads(
        data.decode("utf-8-sig", "replace"), parse_constant=number, parse_float=number
    )


def map_strings(value: Any, change: Callable[[str], str]) -> Any:
    """Return a copy of *value* with *change* applied to every str inside it."""
    if type(value) is str:
        return change(value)
    if type(value) is float and not math.isfinite(value):
        return None  # JSON has no such number, so this is what storing the value would give.
    if isinstance(value, dict):
        return {map_strings(k, change): map_strings(v, change) for k, v in value.items()}
    if isinstance(value, list | tuple):
        entries = [map_strings(entry, change) for entry in value]
        return entries if isinstance(value, list) else tuple(entries)
    if isinstance(value, Struct):
        # A message's role is one of turnpipe's own words, and must stay valid.
        fields = {k: v for k, v in asdict(value).items() if k != "role"}
        return replace(value, **{k: map_strings(v, change) for k, v in fields.items()})
    return value


def replace_surrogates(value: T) -> T:
    """Join the surrogate pairs in every str of *value*, and replace lone ones with U+FFFD."""
    replaced: T = map_strings(value, _without_surrogates)
    return replaced


def _without_surrogates(text: str) -> str:
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _finite_number(literal: str) -> float:
    if not math.isfinite(number := float(literal)):
        raise ValueError(f"{literal} is not a finite number")
    return number
