"""A reply as the bytes that a client of some API expects."""

from collections.abc import AsyncGenerator, AsyncIterable, Iterable, Sequence
from contextlib import AsyncExitStack
from os import urandom
from time import time
from typing import Any, overload

from turnpipe_wire.apis.server_roles import role_for
from turnpipe_wire.errors import TruncatedStreamError, TurnpipeError
from turnpipe_wire.jsonio import encode
from turnpipe_wire.serve.renderer import OWN_ID_MARK, Labels, Renderer
from turnpipe_wire.values.events import Done, Event
from turnpipe_wire.values.response import NO_USAGE, LLMResponse

from ..stream import EventStream, StreamSource
from .failures import failure_for
from .relay import Relay


@overload
def render(api: str, reply: LLMResponse, /, *, model: str | None = None) -> bytes: ...
@overload
def render(
    api: str, reply: AsyncIterable[Event] | Iterable[Event], /, *, model: str | None = None
) -> AsyncGenerator[bytes, None]: ...
def render(api: str, reply: Any, /, *, model: str | None = None) -> Any:
    """Return a response as the plain JSON body of *api*, or yield events as its stream's bytes.

    Give it `llm.stream(request)` itself, entered or not, so that reasoning signatures go out in
    place. A failure of the events becomes the API's error event, with nothing in it about the
    server behind. *model* replaces the name that the reply states.
    """
    if isinstance(reply, LLMResponse):
        return plain_body(new_renderer(api, model or reply.model, streaming=False), reply)
    source = StreamSource(reply) if isinstance(reply, EventStream) else None
    if isinstance(reply, Sequence) and reply and type(reply[-1]) is Done:
        response = reply[-1].response
        renderer = new_renderer(api, model or response.model, streaming=True)
        return _stream(renderer, Relay(renderer, lambda: response.output), reply, None)
    renderer = new_renderer(api, model or (source.model if source else ""), streaming=True)
    relay = Relay(renderer, source.output, source.request.tools) if source else Relay(renderer)
    return _stream(renderer, relay, reply, source)


def new_renderer(api: str, model: str, streaming: bool, with_usage: bool = True) -> Renderer:
    labels = Labels(OWN_ID_MARK + urandom(12).hex(), model, int(time()), with_usage)
    return role_for(api).renderer(labels, streaming)


def plain_body(renderer: Renderer, response: LLMResponse) -> bytes:
    return encode(renderer.body(Relay(renderer).complete(response)))


async def _stream(
    renderer: Renderer, relay: Relay, events: Any, source: StreamSource | None
) -> AsyncGenerator[bytes, None]:
    frames, started = renderer.frames, False
    try:
        async with AsyncExitStack() as stack:
            if source and not source.is_entered:
                await stack.enter_async_context(events)
            renderer.start(source.usage if source else NO_USAGE)
            started = True
            async for event in events if isinstance(events, AsyncIterable) else _each(events):
                relay.feed(event)
                if frames:
                    data = b"".join(frames)
                    frames.clear()
                    yield data
                if type(event) is Done:
                    return
        raise TruncatedStreamError("the events ended without Done", code="truncated_stream")
    except TurnpipeError as error:
        if not started:
            renderer.start(NO_USAGE)
        renderer.fail(failure_for(error))
    yield b"".join(frames)


async def _each(events: Iterable[Event]) -> AsyncGenerator[Event, None]:
    for event in events:
        yield event
