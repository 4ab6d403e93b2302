"""The OpenTelemetry GenAI conventions. They still change, so all their names are in this file."""

from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from functools import lru_cache
from time import perf_counter
from typing import Any

from opentelemetry import metrics, trace

from turnpipe_stages.chain import Send
from turnpipe_stages.resilience.recovery import FINAL
from turnpipe_wire.errors import ProviderError
from turnpipe_wire.values.events import Done, Event
from turnpipe_wire.values.items import Call
from turnpipe_wire.values.request import LLMRequest
from turnpipe_wire.values.response import LLMResponse

_SECONDS = [0.01 * 2**power for power in range(14)]
_TOKENS = [4.0**power for power in range(14)]
# Recording a point costs five times as much as reading a delta. So after this many of a stream's
# gaps between deltas, only one in this many is recorded.
_SAMPLING = 32


class Instruments:
    def __init__(self, tracing: Any, measuring: Any) -> None:
        self.tracer = (tracing or trace.NoOpTracerProvider()).get_tracer("turnpipe")
        self.measuring = measuring is not None
        meter = (measuring or metrics.NoOpMeterProvider()).get_meter("turnpipe")

        def histogram(name: str, unit: str = "s") -> metrics.Histogram:
            buckets = _SECONDS if unit == "s" else _TOKENS
            return meter.create_histogram(name, unit, explicit_bucket_boundaries_advisory=buckets)

        self.duration = histogram("gen_ai.client.operation.duration")
        self.tokens = histogram("gen_ai.client.token.usage", "{token}")
        self.first_chunk = histogram("gen_ai.client.operation.time_to_first_chunk")
        self.per_chunk = histogram("gen_ai.client.operation.time_per_output_chunk")
        self.tool_duration = histogram("gen_ai.execute_tool.duration")


instruments = lru_cache(maxsize=4)(Instruments)


async def observed_chat(request: LLMRequest, send: Send, otel: Instruments) -> AsyncIterator[Event]:
    """The span is never made current, since a context token cannot be held across a yield."""
    client = send.chain.client
    labels: dict[str, Any] = {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": request.model,
        "gen_ai.provider.name": client.target.profile.provider or send.info.provider,
        "server.address": client.http.endpoint.host,
        "server.port": client.http.endpoint.port,
    }
    span = otel.tracer.start_span(
        f"chat {request.model}",
        kind=trace.SpanKind.CLIENT,
        attributes=labels | _request_attributes(request, send),
    )
    start = perf_counter()
    last_chunk, gaps = None, 0
    timing = send.ledger.as_stream
    done = None
    try:
        async for event in send(request):
            if timing and (last_chunk is None or type(event) not in FINAL):
                now = perf_counter()
                if last_chunk is None:
                    span.set_attribute("gen_ai.response.time_to_first_chunk", now - start)
                    otel.first_chunk.record(now - start, labels)
                    timing = otel.measuring
                elif (gaps := gaps + 1) <= _SAMPLING or gaps % _SAMPLING == 0:
                    otel.per_chunk.record(now - last_chunk, labels)
                last_chunk = now
            if type(event) is Done:
                done = event
            else:
                yield event
    except Exception as error:
        # A server's words may quote the prompt, so only the kind of error is recorded.
        labels["error.type"] = type(error).__name__
        span.set_attribute("error.type", labels["error.type"])
        status = f"status {error.status}" if isinstance(error, ProviderError) else None
        span.set_status(trace.StatusCode.ERROR, status)
        raise
    finally:
        span.set_attribute("gen_ai.response.finish_reasons", ["error"])
        if done:
            labels["gen_ai.response.model"] = done.response.model
            _record_response(done.response, span, labels, otel)
        otel.duration.record(perf_counter() - start, labels)
        span.end()
    if done:
        yield done


@contextmanager
def observed_tool(call: Call, otel: Instruments) -> Iterator[None]:
    labels = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": call.name}
    start = perf_counter()
    with otel.tracer.start_as_current_span(
        f"execute_tool {call.name}",
        attributes={**labels, "gen_ai.tool.call.id": call.id, "gen_ai.tool.type": "function"},
        record_exception=False,
        set_status_on_exception=False,
    ) as span:
        try:
            yield
        except Exception as error:
            labels["error.type"] = type(error).__name__
            span.set_attribute("error.type", labels["error.type"])
            span.set_status(trace.StatusCode.ERROR)
            raise
        finally:
            otel.tool_duration.record(perf_counter() - start, labels)


def _request_attributes(request: LLMRequest, send: Send) -> dict[str, Any]:
    attributes = {
        "gen_ai.request.stream": send.ledger.as_stream or None,
        "gen_ai.output.type": None if request.schema is None else "json",
        "gen_ai.request.max_tokens": request.max_output_tokens,
        "gen_ai.request.temperature": request.temperature,
        "gen_ai.request.top_p": request.top_p,
        "gen_ai.request.seed": request.seed,
        "gen_ai.request.stop_sequences": request.stop or None,
        "gen_ai.request.reasoning.level": request.reasoning_effort,
        # Dashboards made for tiny-harness read these three.
        "gen_ai.system": send.info.provider,
        "tiny_harness.llm.api": send.info.api,
        "tiny_harness.llm.reasoning_effort": request.reasoning_effort,
    }
    return {name: value for name, value in attributes.items() if value is not None}


def _record_response(
    response: LLMResponse, span: trace.Span, labels: dict[str, Any], otel: Instruments
) -> None:
    usage = response.usage
    attributes: dict[str, Any] = {
        "gen_ai.response.model": response.model,
        "gen_ai.response.finish_reasons": [response.finish.value],
    }
    if response.id:
        attributes["gen_ai.response.id"] = response.id
    if usage.reported:
        attributes |= {
            "gen_ai.usage.input_tokens": usage.input_tokens,
            "gen_ai.usage.output_tokens": usage.output_tokens,
            "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens,
            "gen_ai.usage.cache_write.input_tokens": usage.cache_write_tokens,
            "gen_ai.usage.reasoning.output_tokens": usage.reasoning_tokens,
        }
        otel.tokens.record(usage.input_tokens, labels | {"gen_ai.token.type": "input"})
        otel.tokens.record(usage.output_tokens, labels | {"gen_ai.token.type": "output"})
    span.set_attributes(attributes)
