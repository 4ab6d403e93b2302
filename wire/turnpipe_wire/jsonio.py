"""JSON to and from a server: measured on the way in, and always valid UTF-8 on the way out."""

from itertools import accumulate
from typing import Any

import msgspec

from .errors import RequestError
from .errors.limits import MAX_DEPTH, MAX_DOCUMENT_VALUES, over_limit
from .lenient import replace_surrogates

_NOT_MARKS = bytes(set(range(256)) - set(b"[{,"))
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{},'))
_AS_STEPS = bytes.maketrans(b"[{]},", b"\x01\x01\xff\xff\x00")
_PIECE = 1 << 20
_encode = msgspec.json.Encoder().encode


def count_values(data: bytes) -> int:
    """Return about how many values *data* holds. Raise if it is too deep or holds too many.

    This runs before a parser does, since a parser would recurse and allocate without limit.
    """
    marks = len(data.translate(None, _NOT_MARKS))
    if marks <= MAX_DEPTH:
        return marks
    steps = _steps(data)
    if max(accumulate(memoryview(steps).cast("b")), default=0) > MAX_DEPTH:
        raise over_limit(f"{MAX_DEPTH} levels of JSON depth")
    return len(steps) - steps.count(0xFF)


def is_unclosed(data: bytes) -> bool:
    """Whether *data* opens more objects and arrays than it closes."""
    steps = _steps(data)
    return steps.count(0x01) > steps.count(0xFF)


def encode(value: Any) -> bytes:
    try:
        try:
            return _encode(value)
        except UnicodeEncodeError:  # File names and tool output can hold lone surrogates.
            return _encode(replace_surrogates(value))
    except (TypeError, ValueError, RecursionError) as error:
        raise RequestError(f"the request holds something that is not JSON: {error}") from None


def _steps(data: bytes) -> bytes:
    """One signed byte for each mark outside a string: 1 opens, -1 closes and 0 is a comma."""
    if b"\\" in data:
        data = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = data.translate(_AS_STEPS, _NOT_STRUCTURE)
    steps, in_string = bytearray(), 0
    for start in range(0, len(marks), _PIECE):  # Splitting it all at once could fill the memory.
        runs = marks[start : start + _PIECE].replace(b'""', b"").split(b'"')
        steps += b"".join(runs[in_string::2])
        in_string ^= (len(runs) - 1) % 2
        if len(steps) - steps.count(0xFF) > MAX_DOCUMENT_VALUES or len(steps) > 2 * _PIECE:
            raise over_limit(f"{MAX_DOCUMENT_VALUES:,} JSON values in one event")
    return bytes(steps)
