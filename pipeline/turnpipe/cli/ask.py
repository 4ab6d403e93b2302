"""`turnpipe ask`: the answer goes to stdout, and all else to stderr."""

import asyncio
import sys
from argparse import Namespace
from time import perf_counter
from typing import Any

from turnpipe_wire.errors import ConfigError, InvalidOutputError, ProviderError
from turnpipe_wire.values.request import LLMRequest
from turnpipe_wire.values.response import Finish, LLMResponse

from ..llm import LLM
from .model_hint import with_model_hint
from .options import llm_options
from .printer import Printer
from .prompt import request_from
from .terminal import note

_QUIET_WAIT = 2.0  # A log needs no word of a shorter wait.


def main(arguments: Namespace) -> int:
    options = llm_options(arguments)
    llm = LLM(**options)
    if arguments.trace:
        _print_spans()
    request = request_from(arguments)
    try:
        response = asyncio.run(_ask(llm, request, Printer(arguments.json)))
    except ProviderError as error:
        raise with_model_hint(error, llm, options) from None
    if response.finish == Finish.REFUSAL:
        raise InvalidOutputError(f"the model refused: {response.refusal or 'no reason given'}")
    if request.schema is not None:
        kind: Any = dict if request.schema.get("type") == "object" else Any
        answer = response.parse(kind)  # Some servers ignore a schema, which this mostly shows.
        if kind is dict and (missing := set(request.schema.get("required", ())) - answer.keys()):
            raise InvalidOutputError(f"the answer lacks the required {', '.join(sorted(missing))}")
    return 0


async def _ask(llm: LLM, request: LLMRequest, printer: Printer) -> LLMResponse:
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
