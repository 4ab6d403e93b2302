"""An `LLM` that answers from a script, in memory."""

from collections.abc import AsyncIterator, Callable, Iterable
from contextvars import ContextVar
from typing import Any

import anyio
import httpx
import msgspec
from msgspec.structs import replace

from turnpipe_stages.chain import Send, Stage
from turnpipe_wire.values.events import Done, Event
from turnpipe_wire.values.items import Call, Message, Reasoning
from turnpipe_wire.values.request import LLMRequest

from ..llm import LLM
from .playback import Entry, RawReply, Script, as_http, chunks_of

_SENDING: ContextVar[tuple[LLMRequest, str] | None] = ContextVar("fake request", default=None)


class _ScriptedError(Exception):
    """Carries a scripted error past the code that would reword it."""


class FakeLLM(LLM):
    """A real `LLM` with a scripted transport, so requests are validated and stages run.

    *script* is a list of texts, calls, `Reply` values and errors, or a function from a request to
    one of those. `requests` holds each request that was sent, as the last of `stages` left it.
    """

    def __init__(
        self,
        script: Entry | Iterable[Entry] | Callable[[LLMRequest], Entry] = (),
        **llm_options: Any,
    ) -> None:
        self.requests: list[LLMRequest] = []
        self._script = Script(script)
        options = {"base_url": "https://fake.invalid/v1", **llm_options, "api_key_env": False}
        super().__init__(**options, transport=httpx.MockTransport(self._answer))

    def _user_stages(self) -> tuple[Stage, ...]:
        return (*super()._user_stages(), _follow)

    async def _answer(self, sent: httpx.Request) -> httpx.Response:
        await anyio.lowlevel.checkpoint()
        if (sending := _SENDING.get()) is None or sent.method != "POST":
            return httpx.Response(404)
        request, api = sending
        self.requests.append(request)
        entry = self._script.next(request)
        if isinstance(entry, Exception):
            raise _ScriptedError(entry)
        reply = as_http(entry, api, msgspec.json.decode(sent.content))
        return httpx.Response(reply.status, headers=dict(reply.headers), stream=_Body(reply))


async def _follow(request: LLMRequest, send: Send) -> AsyncIterator[Event]:
    """Tell the transport which request it is answering, and make the reply equal the script."""
    events = aiter(send(request))
    try:
        while True:
            token = _SENDING.set((request, send.info.api))
            try:
                event = await anext(events, None)
            finally:
                _SENDING.reset(token)
            if event is None:
                return
            if isinstance(event, Done):
                output = [_as_scripted(item) for item in event.response.output]
                event = Done(replace(event.response, output=output))
            yield _as_scripted(event)
    except _ScriptedError as carrier:
        error = carrier.args[0]
    raise error


class _Body(httpx.AsyncByteStream):
    def __init__(self, reply: RawReply) -> None:
        self._reply = reply

    def __aiter__(self) -> AsyncIterator[bytes]:
        return chunks_of(self._reply)


def _as_scripted(value: Any) -> Any:
    """Without the made-up item ids, so that output compares equal to the script."""
    is_scripted = isinstance(value, Message | Reasoning | Call)
    return replace(value, opaque=None) if is_scripted else value
