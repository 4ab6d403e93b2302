"""`turnpipe ask`: the answer goes to stdout, and all else to stderr."""

import asyncio
import json
import os
import select
import sys
from argparse import Namespace
from pathlib import Path
from time import perf_counter
from typing import Any

import msgspec

from turnpipe_wire.errors import ConfigError, InvalidOutputError, ProviderError, RequestError
from turnpipe_wire.events import Event, ReasoningDelta, TextDelta
from turnpipe_wire.items import Message, Part
from turnpipe_wire.media import File, Image
from turnpipe_wire.request import LLMRequest
from turnpipe_wire.response import Finish, LLMResponse

from ..llm import LLM
from .options import llm_options
from .terminal import json_line, note, visible

_STDIN_WAIT = 1.0
_QUIET_WAIT = 2.0  # A log needs no word of a shorter wait.


def main(arguments: Namespace) -> int:
    options = llm_options(arguments)
    llm = LLM(**options)
    if arguments.trace:
        _print_spans()
    request = LLMRequest(
        Message("user", _content(arguments)),
        instructions=arguments.instructions,
        reasoning_effort=arguments.effort,
        schema=_schema(arguments.schema) if arguments.schema else None,
    )
    try:
        response = asyncio.run(_ask(llm, request, _Printer(arguments.json)))
    except ProviderError as error:
        if "model" not in options and llm.info.model in str(error):
            error.args = (f"{error} (Name a model with --model.)",)
        raise
    if response.finish == Finish.REFUSAL:
        raise InvalidOutputError(f"the model refused: {response.refusal or 'no reason given'}")
    if request.schema is not None:
        kind: Any = dict if request.schema.get("type") == "object" else Any
        answer = response.parse(kind)  # Some servers ignore a schema, which this mostly shows.
        if kind is dict and (missing := set(request.schema.get("required", ())) - answer.keys()):
            raise InvalidOutputError(f"the answer lacks the required {', '.join(sorted(missing))}")
    return 0


async def _ask(llm: LLM, request: LLMRequest, printer: "_Printer") -> LLMResponse:
    start = perf_counter()
    waiting = asyncio.get_running_loop().call_later(
        0 if sys.stderr.isatty() else _QUIET_WAIT,
        note,
        f"waiting for {llm.info.model} at {llm.info.endpoint}",
    )
    try:
        async with llm, llm.stream(request) as events:
            waiting.cancel()
            first_token = perf_counter() - start
            async for event in events:
                printer.show(event)
    finally:
        printer.end_line()
    response = events.partial
    usage = response.usage
    tokens = (
        f"{usage.input_tokens} tokens in ({usage.cached_tokens} cached), {usage.output_tokens} out"
    )
    note(
        f"[{response.model}: {tokens if usage.reported else 'no usage reported'}; first token "
        f"{first_token:.2f} s, all {perf_counter() - start:.2f} s; "
        f"{'cut by the token limit' if response.truncated else response.finish}]"
    )
    return response


class _Printer:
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


def _content(arguments: Namespace) -> str | list[Part]:
    prompt = "" if arguments.prompt in (None, "-") else arguments.prompt
    text = "\n\n".join(filter(None, [prompt, _standard_input(needed=not prompt)]))
    if not text.strip():
        raise RequestError("give a prompt, as an argument or on standard input")
    media = [_media(Image, name) for name in arguments.image]
    media += [_media(File, name) for name in arguments.file]
    return [text, *media] if media else text


def _standard_input(needed: bool) -> str:
    if sys.stdin is None or (sys.stdin.isatty() and not needed):
        return ""
    if sys.stdin.isatty():
        note("Type the prompt, then Ctrl-D.")
    elif (
        not needed and os.name == "posix" and not select.select([sys.stdin], [], [], _STDIN_WAIT)[0]
    ):
        note("waiting for standard input to end (to send none, add </dev/null)")
    try:
        return sys.stdin.buffer.read().decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError:
        raise RequestError("standard input is not UTF-8 text: use --file or --image") from None


def _media(kind: type[Image | File], name: str) -> Image | File:
    is_url = name.lower().startswith(("http://", "https://"))
    return kind.from_url(name) if is_url else kind.from_path(name)


def _schema(source: str) -> dict[str, Any]:
    try:
        schema = json.loads(source if source.lstrip()[:1] == "{" else Path(source).read_bytes())
    except OSError as error:
        raise ConfigError(f"--schema: cannot read {source}: {error.strerror}") from None
    except ValueError as error:
        raise ConfigError(f"--schema is not JSON: {error}") from None
    if not isinstance(schema, dict):
        raise ConfigError("--schema must be a JSON object")
    return schema


def _print_spans() -> None:
    try:
        from opentelemetry import trace
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor
    except ImportError:
        raise ConfigError("--trace needs an extra: install turnpipe with [otel]") from None
    provider = TracerProvider()
    exporter = ConsoleSpanExporter(out=sys.stderr, formatter=lambda span: f"\n{span.to_json()}\n")
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    trace.set_tracer_provider(provider)
