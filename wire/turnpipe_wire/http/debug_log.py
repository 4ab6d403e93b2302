"""Each request and reply, on the logger `turnpipe.wire` at DEBUG, without secrets."""

import logging

from turnpipe_wire.secrets import REDACTED, Secrets
from turnpipe_wire.servers.header_names import PUBLIC

from .endpoint import Endpoint
from .messages import Body, HttpReply, HttpRequest

log = logging.getLogger("turnpipe.wire")

_MAX_SHOWN = 256 * 1024
_MAX_SECRET = 16 * 1024
_ESCAPES = {code: f"\\x{code:02x}" for code in (*range(0x20), *range(0x7F, 0xA0)) if code != 0x0A}


def log_request(request: HttpRequest, endpoint: Endpoint, secrets: Secrets) -> None:
    headers = {n: value if n in PUBLIC else REDACTED for n, value in request.headers.items()}
    place = f"{endpoint.origin} {endpoint.relative_path(request.url)}"
    log.debug("%s %s %s\n%s", request.method, place, headers, _shown(request.body, secrets))


class LoggedBody:
    """Logs a reply when it is closed. A secret that two reads split can be found only then."""

    def __init__(self, reply: HttpReply, secrets: Secrets) -> None:
        self._body: Body = reply.body
        self._secrets = secrets
        self._head = f"HTTP {reply.status} {reply.safe_headers(secrets)}"
        self._start = bytearray()

    async def read(self, deadline: float) -> bytes:
        chunk = await self._body.read(deadline)
        if len(self._start) < _MAX_SHOWN + _MAX_SECRET:
            self._start += chunk
        return chunk

    def abort(self) -> None:
        self._body.abort()

    async def aclose(self, reuse: bool = True) -> None:
        log.debug("%s\n%s", self._head, _shown(self._start, self._secrets))
        await self._body.aclose(reuse)


def _shown(body: bytes | bytearray, secrets: Secrets) -> str:
    text = secrets.redact(body[: _MAX_SHOWN + _MAX_SECRET].decode(errors="replace"))
    if len(body) > _MAX_SHOWN:  # The end is dropped, since a secret may be cut in two there.
        text = text[:-_MAX_SECRET] + "…"
    return text.translate(_ESCAPES)
