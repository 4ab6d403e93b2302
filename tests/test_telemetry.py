import anyio
import pytest
from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import turnpipe as tp
from support import PARIS, events_of, respond, run_program
from turnpipe.testing import FakeLLM, Reply


@pytest.fixture
def spans(monkeypatch):
    """OpenTelemetry lets a process set its provider only once, so the getter is replaced."""
    exporter, provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    return exporter.get_finished_spans


async def test_the_span(spans, api, streaming):
    llm = FakeLLM(
        [Reply("ANSWER", usage=tp.Usage(30, 5, 10, 4, 2))],
        api=api,
        base_url="http://localhost:81/v1",
    )
    await respond(llm, tp.LLMRequest("PROMPT", model="asked", reasoning_effort="low"), streaming)
    [span] = spans()
    attributes = dict(span.attributes)
    assert (span.name, span.kind) == ("chat asked", trace.SpanKind.CLIENT)
    assert attributes.pop("gen_ai.response.id")
    assert attributes.pop("gen_ai.request.stream", False) is streaming
    assert (attributes.pop("gen_ai.response.time_to_first_chunk", 0) > 0) is streaming
    vendor = "anthropic" if api == "messages" else "openai"
    assert attributes == {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": vendor,
        "gen_ai.system": vendor,
        "gen_ai.request.model": "asked",
        "gen_ai.request.reasoning.level": "low",
        "gen_ai.response.model": "asked",
        "gen_ai.response.finish_reasons": ("stop",),
        "gen_ai.usage.input_tokens": 30,
        "gen_ai.usage.output_tokens": 5,
        "gen_ai.usage.cache_read.input_tokens": 10,
        "gen_ai.usage.cache_write.input_tokens": 4,
        "gen_ai.usage.reasoning.output_tokens": 2,
        "server.address": "localhost",
        "server.port": 81,
        "tiny_harness.llm.api": api,
        "tiny_harness.llm.reasoning_effort": "low",
    }


async def test_each_attempt_is_a_child_span_without_the_servers_words(spans):
    llm = FakeLLM(
        [Reply("PROMPT x", cut_after=1), "Hi"],
        profile="groq",
        stages=[tp.Retry(initial_wait=0, restart=True)],
    )
    with trace.get_tracer_provider().get_tracer("app").start_as_current_span("task"):
        await events_of(llm, "PROMPT")
    failed, good, task = spans()
    assert failed.parent.span_id == good.parent.span_id == task.context.span_id
    assert (failed.attributes["error.type"], failed.status.is_ok) == ("TruncatedStreamError", False)
    assert "PROMPT" not in failed.to_json() and "reasoning_effort" not in good.to_json()
    assert (good.attributes["gen_ai.system"], good.attributes["gen_ai.provider.name"]) == (
        "openai",
        "groq",
    )


async def test_a_span_ends_on_break_and_on_cancellation(spans, caplog):
    llm = FakeLLM(lambda _: Reply("a b", stall=60, stall_after=1))
    async with llm.stream("Hi"):
        pass
    with anyio.move_on_after(0.05):
        await events_of(llm)
    assert [span.attributes["gen_ai.response.finish_reasons"] for span in spans()] == [
        ("error",)
    ] * 2
    assert caplog.records == []


async def test_metrics(monkeypatch):
    reader = InMemoryMetricReader()
    provider = MeterProvider([reader], shutdown_on_exit=False)
    monkeypatch.setattr(metrics, "get_meter_provider", lambda: provider)
    await events_of(FakeLLM([Reply("a b c", usage=tp.Usage(30, 3))]))
    points = {
        metric.name.removeprefix("gen_ai.client."): metric.data.data_points
        for metric in reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics
    }
    assert {p.attributes["gen_ai.token.type"]: p.sum for p in points.pop("token.usage")} == {
        "input": 30,
        "output": 3,
    }
    assert {name: found[0].count for name, found in points.items()} == {
        "operation.duration": 1,
        "operation.time_to_first_chunk": 1,
        "operation.time_per_output_chunk": 2,
    }


async def test_a_tool_run_is_a_span(spans):
    def get_weather(city: str):
        raise KeyError("SECRET")

    await tp.run_tools(FakeLLM([PARIS, "Sorry."]), "Hi", [get_weather])
    tool = spans()[1]
    assert (tool.name, tool.attributes["gen_ai.tool.call.id"]) == (
        "execute_tool get_weather",
        "call_a",
    )
    assert tool.attributes["error.type"] == "KeyError"
    assert "SECRET" not in tool.to_json() and "Paris" not in tool.to_json()


def test_importing_opentelemetry_is_not_setting_it_up():
    """With no provider set, a call asks OpenTelemetry for no tracer, and so pays for none."""
    program = """
import asyncio
from opentelemetry import trace
from turnpipe.testing import FakeLLM

asked = []
for provider in trace.ProxyTracerProvider, trace.NoOpTracerProvider:
    provider.get_tracer = lambda *args, **kwargs: asked.append(1) or trace.NoOpTracer()
asyncio.run(FakeLLM(["Hi"]).invoke("Hi"))
print(len(asked))
trace.set_tracer_provider(type("Mine", (trace.NoOpTracerProvider,), {"__module__": "app"})())
asyncio.run(FakeLLM(["Hi"]).invoke("Hi"))
print(len(asked))
"""
    assert run_program(program).split() == ["0", "1"]


async def test_the_gaps_of_a_long_stream_are_sampled(monkeypatch):
    reader = InMemoryMetricReader()
    provider = MeterProvider([reader], shutdown_on_exit=False)
    monkeypatch.setattr(metrics, "get_meter_provider", lambda: provider)
    await events_of(FakeLLM([Reply(["a"] * 321)]))
    found = reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics
    [gaps] = [metric for metric in found if metric.name.endswith("time_per_output_chunk")]
    assert gaps.data.data_points[0].count == 32 + 9
