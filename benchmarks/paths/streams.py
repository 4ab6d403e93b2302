"""The ways to read a stream."""

import asyncio
import functools
import resource
import subprocess
import sys
from contextlib import AsyncExitStack

import anyio

import jobs
import turnpipe as tp
from processes import running
from workload import PROMPT, deltas

from . import Path, connector, least_ms


def streamed(name, connect, kind="text", backend="asyncio"):
    def least(job, *arguments):
        async def main():
            async with AsyncExitStack() as stack:

                @functools.cache
                def connect_once(scenario):
                    client = connect(scenario)
                    stack.push_async_callback(client.llm.aclose)
                    return client

                return min([await job(connect_once, *arguments) for _ in range(3)])

        return anyio.run(main, backend=backend)

    def burst(count):
        return least(jobs.bursts, kind, count) * len(deltas(kind, count)) / 1e3

    if kind == "text":
        return Path(name, 5000, "deltas", burst, lambda: least(jobs.paced))
    return Path(name, 20_000, "words", burst)


async def pass_on(request, send):
    async for event in send(request):
        yield event


def blocking(origin, count):
    async def read():
        client = connector(origin)(f"text-{count}-burst")
        with tp.BlockingLLM(client.llm) as llm, llm.stream(PROMPT) as events:
            text = "".join([event.text for event in events if type(event) is tp.TextDelta])
        jobs.check(client, text, "text", count)

    return asyncio.run(least_ms(read))


def command_line(origin, count, *flags):
    def run():
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        url = f"{origin}/text-{count}-burst/v1"
        command = [sys.executable, "-m", "turnpipe", "ask", "--base-url", url, *flags, PROMPT]
        with running(*command, stderr=subprocess.DEVNULL) as process:
            assert "".join(deltas("text", count)) in process.communicate("")[0]
        return (sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before) * 1e3

    return min(run() for _ in range(3))


def paths(origin, tls_origin):
    backup = tp.LLM(base_url=f"{origin}/v1", api_key_env="KEY")
    stages = [tp.SplitThinking(), tp.Fallback(backup), tp.Retry(), tp.Hedge(30), tp.Limit(100)]
    yield streamed("Default", connector(origin))
    yield streamed("TLS", connector(tls_origin))
    yield streamed("Trio", connector(origin), backend="trio")
    yield streamed("Trio with TLS", connector(tls_origin), backend="trio")
    yield streamed('`transport="httpx"`', connector(origin, transport="httpx"))
    yield streamed("Five stages", connector(origin, stages=stages))
    yield streamed("A wire stage", connector(origin, wire_stages=[pass_on]))
    yield streamed("A tool argument", connector(origin), "arguments")
    yield streamed("One with a wire stage", connector(origin, wire_stages=[pass_on]), "arguments")
    partial = connector(origin, stages=[tp.PartialValues()])
    yield streamed("One with `PartialValues`", partial, "arguments")
    yield Path("`BlockingLLM`", 5000, "deltas", lambda n: blocking(origin, n))
    yield Path("`turnpipe ask`, with its start", 5000, "deltas", lambda n: command_line(origin, n))
    yield Path("`turnpipe ask --json`", 5000, "deltas", lambda n: command_line(origin, n, "--json"))


def with_telemetry(origin):
    """These rows come last, because OpenTelemetry's providers cannot be unset."""
    from opentelemetry import metrics, trace
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import InMemoryMetricReader
    from opentelemetry.sdk.trace import TracerProvider

    trace.set_tracer_provider(TracerProvider())
    yield streamed("Tracing", connector(origin))
    metrics.set_meter_provider(MeterProvider([reader := InMemoryMetricReader()]))
    path = streamed("Tracing and metrics", connector(origin))

    def recorded(count):
        figure = path.cpu_ms(count)
        assert reader.get_metrics_data().resource_metrics
        return figure

    yield path._replace(cpu_ms=recorded)
