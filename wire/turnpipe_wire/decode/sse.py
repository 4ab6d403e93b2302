"""Server-sent events, split from bytes in linear time and under a size limit."""

from turnpipe_wire.errors.limits import MAX_DOCUMENT, MAX_EVENTS, MAX_LINES, MIB, over_limit

FIELDS = (b"data:", b"event:", b"id:", b"retry:", b"error:", b":")
_LF, _CR = b"\n\r"


class SSESplitter:
    __slots__ = (
        *("_unfinished_line", "_line_is_open", "_after_cr", "_name_line", "_data"),
        *("_size", "_events", "_lines"),
    )

    def __init__(self) -> None:
        self._unfinished_line: list[bytes] = []
        self._line_is_open = self._after_cr = False
        self._name_line = b""
        self._data: list[bytes] = []
        self._size = self._events = self._lines = 0

    def feed(self, chunk: bytes) -> list[tuple[bytes, bytes]]:
        """Return the events that *chunk* completes, each as its `event:` line and its data.

        The line is empty for an event with no name. The space after `data:` stays, since JSON
        ignores it.
        """
        lines = chunk.splitlines()
        if lines and (self._line_is_open or chunk[-1] != _LF):
            self._join_split_lines(lines, chunk)

        events = []
        name_line, data = self._name_line, self._data
        for line in lines:
            if not line:
                if data:
                    events.append((name_line, b"\n".join(data)))
                    data = []
                name_line = b""
            elif (field := line[:5]) == b"data:":
                data.append(line[5:])
            elif field == b"event":
                name_line = line
            elif line.startswith(b"error:"):  # Not SSE, but older llama.cpp builds fail this way.
                events.append((b"event:error", line[6:]))
        self._name_line, self._data = name_line, data

        self._events += len(events)
        if self._events > MAX_EVENTS:
            raise over_limit(f"{MAX_EVENTS:,} events")
        self._lines += len(lines)
        if self._lines > MAX_LINES:
            raise over_limit(f"{MAX_LINES:,} lines")
        if self._size or not events:
            self._count(chunk, events)
        return events

    def flush(self) -> list[tuple[bytes, bytes]]:
        """The last event, if the body ended without closing it."""
        return self.feed(b"\n\n\n")

    def _join_split_lines(self, lines: list[bytes], chunk: bytes) -> None:
        """Leaves only whole lines in *lines*. A CR at a chunk's end may be half of a CRLF."""
        if self._after_cr and chunk[0] == _LF:
            del lines[0]
        self._after_cr = chunk[-1] == _CR
        rest = b"" if chunk[-1] in (_LF, _CR) else lines.pop()
        unfinished = self._unfinished_line
        if unfinished and lines:
            lines[0] = b"".join([*unfinished, lines[0]])
            unfinished.clear()
        if rest:
            unfinished.append(rest)
        self._line_is_open = self._after_cr or bool(unfinished)

    def _count(self, chunk: bytes, events: list[tuple[bytes, bytes]]) -> None:
        """Count the bytes since the last event, so that endless comments are refused too."""
        self._size = 0 if events else self._size + len(chunk)
        if (len(events[0][1]) if events else self._size) > MAX_DOCUMENT:
            raise over_limit(f"{MAX_DOCUMENT // MIB} MiB for one event")
