"""A transport that records real traffic to a file, and replays it through the whole pipeline."""

import difflib
import json
import math
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import httpx

from turnpipe_wire.errors import ConfigError, RequestError
from turnpipe_wire.http.environment import proxy_for
from turnpipe_wire.http.gzip import GzipBody
from turnpipe_wire.http.messages import Body
from turnpipe_wire.http.via_httpx import AnyHttpxTransport, HttpxBody, library_of, network_transport
from turnpipe_wire.lenient import map_strings

from .cassette_file import Exchange, Recorder, load_exchanges

_KEPT_HEADERS = ("content-type", "retry-after", "retry-after-ms", "x-request-id", "request-id")


class CassetteError(RequestError):
    """The cassette has no reply for this request."""


class Cassette(httpx.AsyncBaseTransport):
    """An LLM's `transport`. By default it replays *path*, or records it if it is missing.

    It writes no request header, no host and no query, and blots out the key if a body holds it.
    """

    def __init__(
        self,
        path: str | PathLike[str],
        mode: Literal["auto", "record", "replay"] = "auto",
        *,
        transport: AnyHttpxTransport | None = None,
    ) -> None:
        if mode not in ("auto", "record", "replay"):
            raise ConfigError(f"a Cassette's mode is auto, record or replay, not {mode!r}")
        self.path = Path(path)
        self.recording = mode == "record" or (mode == "auto" and not self.path.exists())
        try:
            self._exchanges = [] if self.recording else load_exchanges(self.path.read_bytes(), path)
        except OSError as error:
            raise ConfigError(f"cannot read the cassette {path}: {error.strerror}") from None
        self._unused: dict[str, list[Exchange]] = {}
        for exchange in reversed(self._exchanges):
            self._unused.setdefault(_key(exchange.path, exchange.request), []).append(exchange)
        self._transport = transport
        self._recorder = Recorder(self.path)

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        """Answer one request: from the file, or from the server while recording."""
        endpoint, path, secrets = request.extensions["turnpipe"]
        redact = secrets.redact_keys
        sent = map_strings(json.loads(request.content), redact) if request.content else None
        if not self.recording:
            exchange = self._recorded(path, sent)
            return httpx.Response(
                exchange.status, headers=exchange.headers, stream=_Replay(exchange)
            )

        # This transport keeps no connection open, so a cassette needs no closing.
        transport = self._transport or network_transport(endpoint, proxy_for(endpoint), False)
        forwarded = library_of(transport).Request(
            request.method,
            str(request.url),
            headers=request.headers.raw,
            content=request.content,
            extensions=request.extensions,
        )
        response = await transport.handle_async_request(forwarded)
        if not response.is_success:
            redact = secrets.redact
        body: Body = HttpxBody(response)
        if response.headers.get("content-encoding") == "gzip":
            body = GzipBody(body)
            del response.headers["content-encoding"]
        headers = {k: redact(v) for k, v in response.headers.items() if k in _KEPT_HEADERS}

        def save(content: bytes, dropped: bool) -> None:
            lines = content.splitlines(keepends=True)
            text = [redact(line.decode(errors="surrogateescape")) for line in lines]
            self._recorder.add(Exchange(path, sent, response.status_code, headers, text, dropped))

        stream = _Recording(body, save)
        return httpx.Response(response.status_code, headers=response.headers.raw, stream=stream)

    def _recorded(self, path: str, sent: Any) -> Exchange:
        unused = self._unused.get(_key(path, sent))
        with suppress(IndexError):  # Another thread may take the last one at any moment.
            return (unused or []).pop()
        advice = f"Delete {self.path} to record it again."
        if unused is not None:
            raise CassetteError(f"this request was recorded fewer times than it is sent. {advice}")
        wanted = _lines(path, sent)
        known = set(wanted)
        recorded = [_lines(exchange.path, exchange.request) for exchange in self._exchanges]
        nearest = min(recorded, key=lambda lines: len(known ^ set(lines)), default=[])
        diff = difflib.unified_diff(nearest, wanted, "nearest recorded", "sent", lineterm="", n=2)
        shown = "\n".join([line[:200] for line in diff][:60])
        raise CassetteError(f"this request was not recorded. {advice}\n{shown}")


class _Replay(httpx.AsyncByteStream):
    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange

    async def __aiter__(self) -> AsyncIterator[bytes]:
        yield self._exchange.content
        if self._exchange.dropped:
            raise httpx.ReadError("the recorded connection was dropped")


class _Recording(httpx.AsyncByteStream):
    """Passes the body on as it comes, and saves what came when it is closed."""

    def __init__(self, body: Body, save: Callable[[bytes, bool], None]) -> None:
        self._body, self._save = body, save
        self._chunks: list[bytes] = []
        self._ended = False

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while chunk := await self._body.read(math.inf):
            self._chunks.append(chunk)
            yield chunk
        self._ended = True

    async def aclose(self) -> None:
        await self._body.aclose()
        try:
            self._save(b"".join(self._chunks), not self._ended)
        except OSError as error:
            raise ConfigError(f"cannot write the cassette: {error}") from None


def _key(path: str, request: Any) -> str:
    return json.dumps([path, request], sort_keys=True)


def _lines(path: str, request: Any) -> list[str]:
    return [f"POST {path}", *json.dumps(request, indent=1, ensure_ascii=False).splitlines()]
