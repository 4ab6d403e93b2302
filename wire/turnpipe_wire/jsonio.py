"""JSON to and from a server: depth-limited on the way in, always valid UTF-8 on the way out."""

from itertools import accumulate
from typing import Any

import msgspec

from .errors import RequestError
from .errors.limits import MAX_DEPTH, over_limit
from .lenient import mend

# Each level takes two brackets, so valid JSON this short cannot be too deep.
ALWAYS_SHALLOW = 2 * MAX_DEPTH + 1

_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_AS_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_encode = msgspec.json.Encoder().encode


def check_depth(data: bytes) -> None:
    """Refuse deep nesting before a parser, or the application, recurses into it."""
    if data.count(b"{") + data.count(b"[") <= MAX_DEPTH:
        return
    unescaped = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = unescaped.translate(_AS_STEPS, _NOT_STRUCTURE).replace(b'""', b"")
    outside_strings = b"".join(marks.split(b'"')[::2])
    if max(accumulate(memoryview(outside_strings).cast("b")), default=0) > MAX_DEPTH:
        raise over_limit(f"{MAX_DEPTH} levels of JSON depth")


def encode(value: Any) -> bytes:
    try:
        try:
            return _encode(value)
        except UnicodeEncodeError:  # File names and tool output can hold lone surrogates.
            return _encode(mend(value))
    except (TypeError, ValueError, RecursionError) as error:
        raise RequestError(f"the request holds something that is not JSON: {error}") from None
