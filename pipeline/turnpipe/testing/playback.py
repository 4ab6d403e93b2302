"""A script's entries as HTTP replies, delivered with their pace, stalls and cuts."""

from collections.abc import AsyncGenerator, Callable, Iterable, Mapping
from typing import Any, Generic, TypeAlias, TypeVar

import anyio
import httpx
import msgspec
from msgspec import Struct

from turnpipe_wire.apis.script import Frame, Reply, plain_body, stream_frames
from turnpipe_wire.errors import (
    ContextOverflowError,
    ProviderError,
    RetryableProviderError,
    TurnpipeError,
)
from turnpipe_wire.values.items import Call

R = TypeVar("R")


class RawReply(Struct, frozen=True):
    """Any bytes at all, for replies that no well-behaved server would send."""

    body: bytes | Iterable[bytes] | AsyncGenerator[bytes, None]
    status: int = 200
    headers: Mapping[str, str] = {}


Entry: TypeAlias = str | Call | Reply | RawReply | Exception


class Script(Generic[R]):
    """Entries to use in order, or a function that gives one for each request."""

    def __init__(self, source: Entry | Iterable[Entry] | Callable[[R], Entry]) -> None:
        self._choose = source if callable(source) else None
        entries: Any = [source] if callable(source) or isinstance(source, Entry) else source
        self._entries = iter(entries)

    def next(self, request: R) -> Entry:
        entry = self._choose(request) if self._choose else next(self._entries, None)
        if entry is None:
            return TurnpipeError("the script has no reply left for this request")
        if not isinstance(entry, Entry):
            return TypeError(f"a script holds text, calls, Reply, RawReply and errors: {entry!r}")
        return entry


def as_http(entry: Entry, api: str, request: dict[str, Any]) -> RawReply:
    if isinstance(entry, RawReply):
        return entry
    if isinstance(entry, Exception):
        return _error_reply(entry)
    if isinstance(entry, str):
        entry = Reply(entry)
    elif not isinstance(entry, Reply):
        entry = Reply(calls=[entry])
    model = request.get("model", "")
    if request.get("stream"):
        frames = stream_frames(api, entry, model)
        return RawReply(_play(entry, frames), headers={"content-type": "text/event-stream"})
    body = msgspec.json.encode(plain_body(api, entry, model))
    if entry.cut_after is not None:
        body = body[: len(body) // 2]
    played = _play(entry, [Frame(body, is_delta=entry.cut_after != 0)])
    return RawReply(played, headers={"content-type": "application/json"})


def chunks_of(reply: RawReply) -> AsyncGenerator[bytes, None]:
    body = reply.body
    return body if isinstance(body, AsyncGenerator) else _each(body)


async def _each(body: bytes | Iterable[bytes]) -> AsyncGenerator[bytes, None]:
    for chunk in [body] if isinstance(body, bytes) else body:
        yield chunk


async def _play(reply: Reply, frames: list[Frame]) -> AsyncGenerator[bytes, None]:
    deltas = [position for position, frame in enumerate(frames) if frame.is_delta]

    def position_after(count: int) -> int:
        return deltas[min(count, len(deltas)) - 1] + 1 if count and deltas else 0

    stall_at = min(position_after(reply.stall_after), len(frames) - 1)
    if reply.cut_after is not None:
        frames = frames[: position_after(reply.cut_after)]
    for position, frame in enumerate(frames):
        delay = reply.pace * frame.is_delta + (reply.stall if position == stall_at else 0)
        if delay:
            await anyio.sleep(delay)
        size = reply.split or len(frame.data)
        for start in range(0, len(frame.data), size):
            yield frame.data[start : start + size]
            if reply.split:
                await anyio.lowlevel.checkpoint()
    if reply.cut_after is not None and reply.reset:
        raise httpx.ReadError("the script dropped the connection")


def _error_reply(error: Exception) -> RawReply:
    status, code, headers = 400, None, {"content-type": "application/json"}
    if isinstance(error, ProviderError):
        status = error.status or (503 if isinstance(error, RetryableProviderError) else 400)
        code = "insufficient_quota" if error.quota_exhausted else error.code
        if isinstance(error, ContextOverflowError):
            code = "context_length_exceeded"
        if error.retry_after is not None:
            headers["retry-after"] = str(error.retry_after)
        if error.request_id:
            headers["x-request-id"] = error.request_id
    body = {"type": "error", "error": {"message": str(error), "type": "error", "code": code}}
    return RawReply(msgspec.json.encode(body), status, headers)
