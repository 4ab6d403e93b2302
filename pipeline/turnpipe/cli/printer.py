"""A stream on the command line: the answer goes to stdout, and reasoning to stderr."""

import asyncio
import sys

import msgspec

from turnpipe_wire.values.events import Event, ReasoningDelta, TextDelta

from .terminal import json_line, note, visible


class Printer:
    """Writes what has come whenever the stream next waits, so a burst is one write."""

    def __init__(self, as_json: bool) -> None:
        self._as_json = as_json
        self._to_terminal = sys.stdout.isatty()
        self._pending: list[str] = []
        self._error: OSError | None = None
        self._reasoning = self._in_line = False

    def show(self, event: Event) -> None:
        if self._as_json:
            self._write(json_line(msgspec.json.encode(event)) + "\n")
        elif type(event) is TextDelta:
            self._end_reasoning()
            self._write(visible(event.text) if self._to_terminal else event.text)
        elif type(event) is ReasoningDelta:
            self._reasoning = True
            note(event.text, end="")

    def end_line(self) -> None:
        self._end_reasoning()
        if self._in_line:
            self._pending.append("\n")
        self._flush()
        if self._error:
            raise self._error

    def _end_reasoning(self) -> None:
        if self._reasoning:
            self._reasoning = False
            note("")

    def _write(self, text: str) -> None:
        if self._error:
            raise self._error
        if not self._pending:
            asyncio.get_running_loop().call_soon(self._flush)
        self._pending.append(text)
        self._in_line = not text.endswith("\n")

    def _flush(self) -> None:
        text, self._pending = "".join(self._pending), []
        try:
            print(text, end="", flush=True)
        except OSError as error:  # Raised in the task, where it can end the stream.
            self._error = error
