"""The few headers of a reply that matter, by their names in lower case."""

import math
import time
from collections.abc import Mapping
from functools import lru_cache

from turnpipe_wire.servers.presets import CLOSE_AFTER_STREAMS

_REQUEST_ID_HEADERS = (
    b"x-request-id",
    b"request-id",
    b"apim-request-id",
    b"x-ms-request-id",
    b"x-typesafe-request-id",
)
_DELAY_HEADERS = {b"retry-after-ms": 1000, b"x-ms-retry-after-ms": 1000, b"retry-after": 1}
_NEEDED = {
    *_REQUEST_ID_HEADERS,
    *_DELAY_HEADERS,
    *(b"content-encoding", b"content-length", b"server", b"transfer-encoding"),
}


def needed(fields: dict[bytes, bytes]) -> dict[bytes, bytes]:
    return {name: fields[spelling] for name, spelling in _spellings(tuple(fields))}


@lru_cache(maxsize=32)
def _spellings(names: tuple[bytes, ...]) -> list[tuple[bytes, bytes]]:
    """A provider sends dozens of headers, and much the same ones with every reply."""
    return [(name.lower(), name) for name in names if name.lower() in _NEEDED]


def request_id(headers: Mapping[bytes, bytes]) -> str | None:
    for name in _REQUEST_ID_HEADERS:
        if name in headers:
            return headers[name].decode("latin-1")
    return None


def retry_after(headers: Mapping[bytes, bytes]) -> float | None:
    for name, unit in _DELAY_HEADERS.items():
        if name in headers and (delay := _seconds(headers[name].decode("latin-1"))) is not None:
            return delay / unit
    return None


def will_close(headers: Mapping[bytes, bytes]) -> bool:
    """A next request would race the server's close, and a request that lost is not sent again."""
    return b"transfer-encoding" in headers and headers.get(b"server") in CLOSE_AFTER_STREAMS


def _seconds(value: str) -> float | None:
    from email.utils import mktime_tz, parsedate_tz  # Slow to import, and seldom needed.

    try:
        date = parsedate_tz(value)
        delay = max(0.0, mktime_tz(date) - time.time()) if date else float(value)
    except (ValueError, OverflowError):
        return None
    return delay if 0 <= delay < math.inf else None
