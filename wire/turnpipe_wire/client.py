"""The bottom of the chain: one attempt at one request, as a stream of signals."""

import hashlib
from collections.abc import AsyncGenerator
from contextlib import suppress
from functools import partial
from time import monotonic

from .codec import Codec, Target
from .errors import ProviderError
from .events import unfinished
from .http.bodies import HttpReply
from .http.client import HttpClient
from .http.faults import explain
from .prepare import prepare
from .profile import Profile
from .reader import ReplyReader
from .request import LLMRequest
from .response import LLMResponse
from .signals import End, Signal
from .surrogates import map_strings, mend

# Usage may follow a finish reason, but a server that then hangs must not hold up a whole reply.
_WAIT_AFTER_FINISH = 3.0
# Reading to the end of the body lets the connection be used again.
_WAIT_FOR_BODY_END = 0.1
_FAILURES = (ProviderError, MemoryError, OSError)


class WireClient:
    def __init__(
        self, codec: Codec, http: HttpClient, profile: Profile, timeout: float, idle_timeout: float
    ) -> None:
        self._codec = codec
        self._http = http
        self._timeout = timeout
        self._idle_timeout = idle_timeout
        self._endpoint = http.endpoint.origin
        # One gateway may front several providers. Its path can hold a token, so that is hashed.
        path = hashlib.sha256(http.endpoint.base_path.encode()).hexdigest()[:8]
        self._target = Target(f"{codec.api} {self._endpoint} {path}", profile)

    async def exchange(self, request: LLMRequest, streaming: bool) -> AsyncGenerator[Signal, None]:
        content, decoder = prepare(request, self._codec, self._target, streaming)
        reader = ReplyReader(decoder, streaming)
        idle = self._idle_timeout if streaming else self._timeout
        start = monotonic()
        limit = start + self._timeout
        deadline = min(limit, start + idle)
        reply = failure = None
        try:
            reply = await self._http.post(content, deadline)
            del content
            read, feed = reply.body.read, reader.feed
            try:
                while not decoder.closed and (chunk := await read(deadline)):
                    events = feed(chunk)
                    for event in events:
                        yield event
                    now = monotonic()  # After the yields, so the consumer's time does not count.
                    if events or decoder.active:
                        decoder.active = False
                        deadline = now + (min(idle, _WAIT_AFTER_FINISH) if decoder.whole else idle)
                        if deadline > limit:
                            deadline = limit
                    if now > deadline and not decoder.closed:
                        raise TimeoutError
            except OSError:
                if not decoder.whole:
                    raise
            events = reader.finish()
            if decoder.closed and chunk:
                await _drain(reply)
        except _FAILURES as error:
            chunk = b""  # A debugger that prints locals must not find an echoed key here.
            running = f"no event in {idle:g} s (idle_timeout)"
            if deadline >= limit:
                running = f"not finished in {self._timeout:g} s (timeout)"
            failure = explain(error, reply, running)
            failure.partial = self._partial(reader, request) if reply else None
            failure = self._http.seal(failure)
        finally:
            if reply:
                await reply.body.aclose()
        if failure:
            raise failure
        end = events[-1]
        assert isinstance(end, End) and reply
        end.model, end.id = decoder.model or request.model or "", decoder.id
        end.request_id = reply.request_id
        labels = f"{end.model} {end.id} {end.request_id}"  # These go into logs and spans.
        if not labels.isascii() or self._http.endpoint.secrets.keys.appear_in(labels):
            self._clean(end)
        end.seal = partial(self._seal, reader, request, end.request_id)
        for event in events:
            yield event

    def _partial(self, reader: ReplyReader, request: LLMRequest) -> LLMResponse:
        return unfinished(reader.arrived(), request.model or "", self._endpoint)

    def _seal(
        self, reader: ReplyReader, request: LLMRequest, request_id: str | None, error: ProviderError
    ) -> ProviderError:
        error.partial, error.request_id = self._partial(reader, request), request_id
        return self._http.seal(error)

    def _clean(self, end: End) -> None:
        redact = self._http.endpoint.secrets.keys.redact
        labels = map_strings(mend([end.model, end.id, end.request_id]), redact)
        end.model, end.id, end.request_id = labels


async def _drain(reply: HttpReply) -> None:
    deadline = monotonic() + _WAIT_FOR_BODY_END
    with suppress(*_FAILURES):
        while await reply.body.read(deadline) and monotonic() < deadline:
            pass
