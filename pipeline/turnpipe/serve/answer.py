"""Streams a reply to its client, for as long as the client stays.

There are three tasks. The reader turns events into frames, and does not pause while the upstream's
last read still has events. The writer therefore runs once for each read, and sends its frames
together. The watcher ends both if the client leaves, and adds the keep-alives.
"""

from time import monotonic
from typing import Any

import anyio

from turnpipe_wire.serve.renderer import Renderer
from turnpipe_wire.values.events import Done

from ..stream import EventStream, StreamSource
from .client import Client
from .relay import Relay
from .tasks import new_event, while_client_stays

# An upstream that never makes the reader wait, such as a mock, is sent on in this many frames.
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
        self._has_written: Any = None  # The reader waits for this one while it is not.
        self._is_writing = False

    async def run(self) -> None:
        """Relay the reply. Its last frames are left in the renderer, also when this raises."""
        await while_client_stays(self._read(), self._write, self._watch)

    async def _read(self) -> None:
        renderer, source = self._renderer, self.source
        feed, frames = Relay(renderer, source.output, source.request.tools).feed, renderer.frames
        try:
            async with self._stream as events:
                self._start()
                async for event in events:
                    feed(event)
                    if self._has_frames and type(event) is not Done:
                        self._wake_writer()
                    elif self._is_writing:  # The client is slow, so the upstream has to wait too.
                        await self._wait_for_writer()
                    elif len(frames) > _MAX_WAITING_FRAMES:
                        await anyio.lowlevel.checkpoint()
        except Exception:
            await self._wait_for_writer()
            raise
        await self._wait_for_writer()

    async def _write(self) -> None:
        frames = self._renderer.frames
        while True:
            while not frames:
                self._has_frames = new_event()
                await self._has_frames.wait()
            self._is_writing = True
            await self._client.send_events(frames, more=True)
            self._is_writing = False
            if self._has_written:
                self._has_written.set()

    async def _watch(self) -> None:
        client, wait = self._client, self._keep_alive
        while True:
            with anyio.move_on_after(wait):
                return await client.wait_until_gone()
            wait = client.last_write + self._keep_alive - monotonic()
            if wait <= 0:
                wait = self._keep_alive
                if not self._is_writing and (self.has_started or self.source.has_answered):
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

    async def _wait_for_writer(self) -> None:
        while self._is_writing:
            self._has_written = new_event()
            await self._has_written.wait()
        self._has_written = None
