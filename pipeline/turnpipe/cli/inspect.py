"""`turnpipe inspect`: a captured reply's events, or where and why it is broken."""

import asyncio
import re
import sys
from argparse import Namespace
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import httpx
import msgspec

from turnpipe_wire.apis import APIS, DEFAULT_API, codec_for
from turnpipe_wire.errors import ConfigError, ProviderError
from turnpipe_wire.errors.limits import MAX_REPLY

from ..llm import LLM
from ..testing.cassette_file import Exchange, load_exchanges
from .terminal import json_line, note, one_line

_URL = "http://capture.invalid/v1"


def main(arguments: Namespace) -> int:
    name = "standard input" if arguments.file == "-" else arguments.file
    try:
        with sys.stdin.buffer if arguments.file == "-" else Path(name).open("rb") as file:
            data = file.read(MAX_REPLY + 1)
    except OSError as error:
        raise ConfigError(f"cannot read {name}: {error.strerror}") from None
    if re.match(rb'\W*\{\s*"cassette"', data):
        exchanges = load_exchanges(data, name)
        calls = [(n, e) for n, e in enumerate(exchanges, 1) if e.request is not None]
        replies = [(f"{name}, exchange {n}", _Capture.of(e)) for n, e in calls]
    else:
        replies = [(name, _Capture.from_curl(data, arguments.api))]
    return max([asyncio.run(_decode(*reply)) for reply in replies], default=0)


class _Capture(httpx.AsyncByteStream):
    """Hands over a line at a time, so that the line being read when a fault shows is known."""

    def __init__(self, api: str, status: int, body: bytes, first_line: int = 1) -> None:
        self.api, self.status, self._body = api, status, body
        self.dropped = False
        self.line = self._skipped = first_line - 1

    @classmethod
    def of(cls, exchange: Exchange) -> "_Capture":
        api = next((api for api in APIS if exchange.path.endswith(codec_for(api).path)), None)
        capture = cls.from_curl(exchange.content, api, exchange.status)
        capture.dropped = exchange.dropped
        return capture

    @classmethod
    def from_curl(cls, data: bytes, api: str | None, status: int = 200) -> "_Capture":
        start = 0
        head = re.compile(rb"HTTP/[\d.]+ (\d{3})(?:.+\n)*?\r?\n")  # As `curl -i` prints it.
        while match := head.match(data, start):
            status, start = int(match[1]), match.end()
        body = data[start:]
        patterns = {a: pattern for a in APIS if (pattern := codec_for(a).reply_pattern)}
        found = {a: m.start() for a, p in patterns.items() if (m := re.search(p, body))}
        if not (api or found or status != 200 or b"error" in body):
            what = "is like no API's reply; to try one, give --api" if body.strip() else "is empty"
            raise ConfigError(f"the capture {what}")
        api = api or min(found, key=found.__getitem__, default=DEFAULT_API)
        return cls(api, status, body, data.count(b"\n", 0, start) + 1)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        # An event is read at the blank line after it, so the two go together.
        for match in re.finditer(rb"[^\r\n]*(?:\r\n?|\n|\Z)[\r\n]*", self._body):
            if chunk := match[0]:
                self.line = self._skipped + 1
                self._skipped += len(chunk.splitlines())
                yield chunk
        if self.dropped:
            raise httpx.ReadError("the recorded connection was dropped")


async def _decode(name: str, capture: _Capture) -> int:
    transport = httpx.MockTransport(lambda _: httpx.Response(capture.status, stream=capture))
    options: Any = {"api": capture.api, "base_url": _URL, "api_key_env": False}
    # A capture's usage is not that of the prompt here, so it must not be judged by it.
    llm = LLM("unknown", transport=transport, profile={"long_prompts": "refused"}, **options)
    try:
        async with llm.stream("inspect") as events:
            async for event in events:
                print(json_line(msgspec.json.encode(event)))
    except ProviderError as error:
        sys.stdout.flush()
        reason = one_line(error).replace(f"{llm.info.endpoint}: ", "")
        note(f"{name}, line {capture.line} ({capture.api}): {type(error).__name__}: {reason}")
        return 1
    sys.stdout.flush()
    note(f"{name} ({capture.api}): a whole reply, finish {events.partial.finish}")
    return 0
