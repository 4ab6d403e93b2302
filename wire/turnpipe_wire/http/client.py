"""Posts to one endpoint, and keeps its secrets out of errors."""

import re
from contextlib import suppress
from time import monotonic
from typing import TYPE_CHECKING

from ..decoder import malformed
from ..errors import InvalidOutputError, ProviderError
from ..failures import error_for_status
from ..limits import MAX_ERROR_BODY
from ..surrogates import map_strings, mend
from .bodies import Body, GzipBody, HttpReply
from .endpoint import Endpoint
from .pools import Pools

if TYPE_CHECKING:
    import httpx

_ERROR_BODY_WAIT = 5.0
_MAX_MESSAGE = 800


class HttpClient:
    """A transport that the application passed in stays the application's to close."""

    def __init__(self, endpoint: Endpoint, transport: "httpx.AsyncBaseTransport | None") -> None:
        self.endpoint = endpoint
        self._pools = Pools(endpoint) if transport is None else None
        if transport is not None:
            from .httpx_transport import HttpxTransport

            self._given = HttpxTransport(endpoint, transport)

    async def aclose(self) -> None:
        if self._pools:
            await self._pools.aclose()

    async def post(self, content: bytes, deadline: float) -> HttpReply:
        """A 2xx reply, whose body the caller must close."""
        transport = await self._pools.current() if self._pools else self._given
        reply = await transport.post(content, deadline)
        encoding = reply.headers.get(b"content-encoding", b"").strip().lower()
        if encoding in (b"gzip", b"x-gzip"):
            reply.body, encoding = GzipBody(reply.body), b""
        readable = encoding in (b"", b"identity")
        if 200 <= reply.status < 300 and readable:
            return reply
        try:
            if 200 <= reply.status < 300:
                error = malformed(f"its content encoding is {encoding.decode('latin-1')}, not gzip")
            else:
                text = await _error_body(reply.body, deadline) if readable else b""
                error = error_for_status(reply.status, reply.headers, text)
        finally:
            await reply.body.aclose()
        error.request_id = reply.request_id or error.request_id
        raise error

    def seal(self, error: ProviderError) -> ProviderError:
        """Make an error short, printable and free of secrets. Raise it outside any `except`."""
        redact, keys = self.endpoint.secrets.redact, self.endpoint.secrets.keys
        words = redact(mend(str(error)))  # Before it is shortened, which could split a secret.
        if len(words) > _MAX_MESSAGE:
            words = words[:_MAX_MESSAGE] + "…"
        words = re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", " ", words)
        status = f"HTTP {error.status} from " if error.status > 200 else ""
        error.args = (f"{status}{self.endpoint.origin}: {words}{self._hint(error.status, words)}",)
        error.code, error.request_id = (
            text and redact(mend(text))[:200] for text in (error.code, error.request_id)
        )
        if error.partial:
            error.partial = map_strings(error.partial, keys.redact)
        if isinstance(error, InvalidOutputError):
            error.raw = keys.redact(mend(error.raw))
        error.__cause__ = error.__context__ = None
        return error.with_traceback(None)

    def _hint(self, status: int, words: str) -> str:
        endpoint = self.endpoint
        if 300 <= status < 400:
            return " (Redirects are refused: set base_url to the final address.)"
        if status in (401, 403) and endpoint.missing_key_variable:
            return f" (No key was sent: {endpoint.missing_key_variable} is not set.)"
        if status in (401, 403) and not endpoint.secrets:
            return " (No key was sent: name its variable in api_key_env.)"
        if status not in (404, 405, 501) or re.search("(?i)model|deployment|item", words):
            return ""
        if not re.search(r"/v\d+\w*(/openai)?$", endpoint.base_path):
            return " (base_url usually ends in /v1.)"
        return " (The server may lack this API: choose another with `api`.)"


async def _error_body(body: Body, deadline: float) -> bytes:
    """As much as comes soon. The status is the news, so a failure here is not."""
    deadline = min(deadline, monotonic() + _ERROR_BODY_WAIT)
    text = bytearray()
    with suppress(ProviderError, OSError):
        while len(text) < MAX_ERROR_BODY and (chunk := await body.read(deadline)):
            text += chunk
    return bytes(text)
