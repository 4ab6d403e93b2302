"""Asks again when typed output does not parse."""

from collections.abc import AsyncIterator

from turnpipe_stages.chain import Send
from turnpipe_wire.errors import ConfigError, InvalidOutputError
from turnpipe_wire.http.errors import redact_output
from turnpipe_wire.values.events import Done, Event, Restart
from turnpipe_wire.values.request import LLMRequest
from turnpipe_wire.values.response import Finish


class Validate:
    """Makes sure that `response.parse(kind)` will succeed, or raises `InvalidOutputError`.

    A request with no schema gets that of *kind*. A turn that calls tools is not an answer, and
    passes. Events are held until the answer is known to be valid; with `restart` they flow at
    once, and `Restart` precedes a new attempt. The rejected attempts are in `response.discarded`.
    """

    def __init__(self, kind: type, attempts: int = 2, *, restart: bool = False) -> None:
        if type(attempts) is not int or attempts < 1:
            raise ConfigError("Validate: attempts must be a positive integer")
        self._kind = kind
        self._attempts = attempts
        self._restart = restart

    async def __call__(self, request: LLMRequest, send: Send) -> AsyncIterator[Event]:
        if request.schema is None:
            request = request.replace(schema=self._kind)
        live = self._restart and send.streaming
        for attempt in range(1, self._attempts + 1):
            held: list[Event] = []
            async for event in send(request):
                if isinstance(event, Done):
                    response = event.response
                elif live:
                    yield event
                else:
                    held.append(event)
            try:
                if response.finish not in (Finish.TOOL_CALLS, Finish.PAUSE):
                    response.parse(self._kind)
                break
            except InvalidOutputError as error:
                # Asking again mends neither a refusal nor a token limit.
                if error.code != "mismatch" or attempt == self._attempts:
                    error.partial = response
                    for exchange in send.ledger.exchanges:
                        redact_output(error, exchange.secrets)
                    raise
                problem = str(error)
            request = request.then(response, f"That is not valid: {problem}. Send corrected JSON.")
            if live:
                yield Restart(problem)
        for event in held:
            yield event
        yield Done(response)
