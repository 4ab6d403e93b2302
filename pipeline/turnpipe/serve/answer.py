"""Streams a reply to its client, for as long as the client stays.

The frames of one upstream read go out in one write. There are three tasks:

- The reader turns events into frames, and writes them when it sees the last event of a read.
- A stage may replace or delay that event. Then the writer, which runs as soon as the reader has
  to wait, writes in its place.
- The watcher ends both if the client leaves, and adds the keep-alives.
"""

from typing import Any

import anyio

from turnpipe_wire.serve.renderer import Renderer
from turnpipe_wire.values.events import Done

from ..stream import EventStream, StreamSource
from .client import Client
from .relay import Relay
from .tasks import new_event, while_client_stays

# A stage that never makes the reader wait has its events sent on in this many frames at a time.
_MAX_WAITING_FRAMES = 4096


class StreamedAnswer:
    """Until `has_started`, nothing has been sent, and an error can still have its own status."""

    def __init__(
        self, stream: EventStream, renderer: Renderer, client: Client, keep_alive: float
    ) -> None:
        self.source = StreamSource(stream)
        self.has_started = False
        self._stream = stream
        self._renderer = renderer
        self._client = client
        self._keep_alive = keep_alive
        self._has_frames: Any = None  # The writer waits for this event while it is idle.

    async def run(self) -> None:
        """Relay the reply. Its last frames are left in the renderer, also when this raises."""
        await while_client_stays(self._read(), self._write, self._watch)

    async def _read(self) -> None:
        renderer, source, client = self._renderer, self.source, self._client
        feed, frames = Relay(renderer, source.output, source.request.tools).feed, renderer.frames
        try:
            async with self._stream as events:
                self._start()
                last = source.last_of_read()
                async for event in events:
                    if not frames:
                        last = source.last_of_read()
                    feed(event)
                    if client.is_writing:  # The client is slow, so the upstream has to wait too.
                        await client.wait_until_idle()
                    if frames and (event is last or len(frames) > _MAX_WAITING_FRAMES):
                        await client.send_events(frames)
                    elif self._has_frames and type(event) is not Done:
                        self._wake_writer()
        except Exception:
            await client.wait_until_idle()
            raise
        await client.wait_until_idle()

    async def _write(self) -> None:
        client, frames = self._client, self._renderer.frames
        while True:
            while client.is_writing or not frames:
                self._has_frames = new_event()
                await self._has_frames.wait()
            await client.send_events(frames)

    async def _watch(self) -> None:
        """It looks twice in each interval, so that no silence lasts longer than one."""
        client = self._client
        while True:
            with anyio.move_on_after(self._keep_alive / 2):
                return await client.wait_until_gone()
            is_silent = not (client.has_written or client.is_writing)
            client.has_written = False
            if is_silent and (self.has_started or self.source.has_answered):
                self._start()
                self._renderer.frames.append(self._renderer.keep_alive)
                self._wake_writer()

    def _start(self) -> None:
        if not self.has_started:
            self.has_started = True
            self._renderer.start(self.source.usage)

    def _wake_writer(self) -> None:
        if self._has_frames:
            self._has_frames.set()
            self._has_frames = None
