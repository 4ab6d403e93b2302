"""An HTTP request and its reply, and what a transport does with them."""

import math
import time
from collections.abc import Awaitable, Callable
from functools import lru_cache
from typing import Protocol

from msgspec import Struct

from turnpipe_wire.secrets import Secrets
from turnpipe_wire.servers.header_names import PUBLIC, REQUEST_ID, RETRY_DELAY, SHOULD_RETRY

PIECE = 64 * 1024  # The most that one read of a body returns.
CONNECT_TIMEOUT = 30.0
KEEP_ALIVE = 15.0

_READ_HEADERS = {
    *REQUEST_ID,
    *RETRY_DELAY,
    SHOULD_RETRY,
    *(b"content-encoding", b"content-length", b"server", b"transfer-encoding"),
}


class HttpRequest(Struct, frozen=True):
    """A request as it goes to a server. The names in `headers` are in lower case.

    `llm.preview` returns one, and an `auth` function is given one to sign.
    """

    method: str
    url: str
    headers: dict[str, str]
    body: bytes

    def __repr__(self) -> str:
        # The URL's query and the other headers can hold secrets.
        shown = {name: value if name in PUBLIC else "…" for name, value in self.headers.items()}
        place = self.url.partition("?")[0]
        return f"HttpRequest({self.method} {place}, {shown}, {len(self.body):,} bytes)"


class Body(Protocol):
    @property
    def read(self) -> Callable[[float], Awaitable[bytes]]:
        """Return the next bytes, or none at the end. Raise TimeoutError at the given deadline."""

    def abort(self) -> None:
        """Make a read that another task is waiting in fail."""

    async def aclose(self, reuse: bool = True) -> None:
        """End the exchange. With *reuse*, a connection that is in order can serve another."""


class HttpReply(Struct):
    """`fields` are all of the headers as sent. `headers` are those that turnpipe reads.

    `arrived_whole` says that the first read of the body gives all of it.
    """

    status: int
    fields: dict[bytes, bytes]
    headers: dict[bytes, bytes]
    body: Body
    arrived_whole: bool = False

    def __repr__(self) -> str:
        return f"HttpReply({self.status})"  # A server may echo the key in a header.

    @property
    def request_id(self) -> str | None:
        for name in REQUEST_ID:
            if name in self.headers:
                return self.headers[name].decode("latin-1")
        return None

    @property
    def retry_after(self) -> float | None:
        for name, unit in RETRY_DELAY.items():
            if name in self.headers and (delay := _seconds(self.headers[name])) is not None:
                return delay / unit
        return None

    @property
    def should_retry(self) -> bool | None:
        advice = self.headers.get(SHOULD_RETRY, b"").strip().lower()
        return {b"true": True, b"false": False}.get(advice)

    def safe_headers(self, secrets: Secrets) -> dict[str, str]:
        """Return the headers as text, without cookies and without those that echo a secret."""
        pairs = ((n.decode("latin-1").lower(), v.decode("latin-1")) for n, v in self.fields.items())
        return {
            name: value
            for name, value in pairs
            if not ("cookie" in name or name.endswith(("authorization", "api-key")))
            and not secrets.are_echoed_by(value)
        }


class Transport(Protocol):
    """Any failure of the network is an OSError: TimeoutError at the deadline, or ConnectError."""

    async def send(self, request: HttpRequest, secrets: Secrets, deadline: float) -> HttpReply: ...

    async def aclose(self) -> None:
        """Close the idle connections now, and the others when their exchanges end."""

    def discard(self) -> None:
        """Close what can be closed without the event loop, which is gone."""


class ConnectError(ConnectionError):
    """No connection was made, so nothing was sent."""


def read_headers(fields: dict[bytes, bytes]) -> dict[bytes, bytes]:
    """Pick the few headers that turnpipe reads, by their names in lower case."""
    headers = {}
    for name, spelling in _spellings(tuple(fields)):
        headers[name] = fields[spelling]
    return headers


@lru_cache(maxsize=32)
def _spellings(names: tuple[bytes, ...]) -> list[tuple[bytes, bytes]]:
    """This is cached because a provider sends much the same dozens of headers with every reply."""
    return [(name.lower(), name) for name in names if name.lower() in _READ_HEADERS]


def _seconds(value: bytes) -> float | None:
    from email.utils import mktime_tz, parsedate_tz  # It is slow to import, and seldom needed.

    try:
        date = parsedate_tz(value.decode("latin-1"))
        delay = max(0.0, mktime_tz(date) - time.time()) if date else float(value)
    except (ValueError, OverflowError):
        return None
    return delay if 0 <= delay < math.inf else None
