"""The bottom of the chain: one attempt at one request, as a stream of events."""

import hashlib
from collections.abc import AsyncGenerator
from contextlib import suppress
from time import monotonic

from .codec import Codec, Target
from .decode.reader import ReplyReader
from .decode.signals import End, ReplySteps
from .encode.prepare import prepare
from .errors import ProviderError
from .http.bodies import HttpReply
from .http.client import HttpClient
from .http.faults import explain, sealed
from .lenient import map_strings, mend
from .servers.profile import Profile
from .values.events import Event, unfinished
from .values.request import LLMRequest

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

    async def exchange(
        self, request: LLMRequest, streaming: bool, steps: ReplySteps
    ) -> AsyncGenerator[Event, None]:
        content, decoder = prepare(request, self._codec, self._target, streaming)
        reader = ReplyReader(decoder, streaming, steps.preview)
        idle = self._idle_timeout if streaming else self._timeout
        start = monotonic()
        limit = start + self._timeout
        deadline = min(limit, start + idle)
        reply = failure = None
        last: list[Event] = []  # Yielded once the connection is free.
        try:
            reply = await self._http.post(content, deadline)
            del content
            read = reply.body.read
            try:
                while not decoder.closed and (chunk := await read(deadline)):
                    events = reader.feed(chunk)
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
            last, end = reader.finish()
            if decoder.closed and chunk:
                await _drain(reply)
            self._label(end, decoder.model or request.model or "", decoder.id, reply.request_id)
            last += steps.conclude(end)
        except _FAILURES as error:
            chunk = b""  # A debugger that prints locals must not find an echoed key here.
            running = f"no event in {idle:g} s (idle_timeout)"
            if deadline >= limit:
                running = f"not finished in {self._timeout:g} s (timeout)"
            failure = explain(error, reply, running)
            if reply:
                failure.partial = unfinished(reader.arrived(), request.model or "", self._endpoint)
            failure = sealed(failure, self._http.endpoint)
        finally:
            if reply:
                await reply.body.aclose()
        for event in last:
            yield event
        if failure:
            raise failure

    def _label(self, end: End, model: str, reply_id: str | None, request_id: str | None) -> None:
        """These go into logs and spans, so they hold no key, whatever the server echoed."""
        labels, keys = (model, reply_id, request_id), self._http.endpoint.secrets.keys
        text = f"{model} {reply_id} {request_id}"
        if not text.isascii() or keys.appear_in(text):
            labels = map_strings(mend(labels), keys.redact)
        end.model, end.id, end.request_id = labels


async def _drain(reply: HttpReply) -> None:
    deadline = monotonic() + _WAIT_FOR_BODY_END
    with suppress(*_FAILURES):
        while await reply.body.read(deadline) and monotonic() < deadline:
            pass
