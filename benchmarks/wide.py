"""turnpipe alone, on its other paths, each at one size and at ten times that size.

uv run python benchmarks/wide.py
"""

import asyncio
import base64
import json
import os
import resource
import subprocess
import sys
import time
from pathlib import Path

import anyio
import httpx

import turnpipe as tp
from clients.turnpipe import Client, large_request
from jobs import check, streams
from processes import HERE, serving, serving_tls
from workload import APIS, PROMPT, deltas, tools

PNG = b"\x89PNG\r\n\x1a\n"


def cpu_ms(function, *arguments):
    """The least of three runs, after a warm-up."""
    times = []
    for _ in range(4):
        start = time.process_time()
        function(*arguments)
        times.append(time.process_time() - start)
    return min(times[1:]) * 1e3


def connector(origin, api="responses", **options):
    return lambda scenario: Client(api, f"{origin}/{scenario}/v1", **options)


def over_httpx(origin):
    return lambda scenario: connector(origin, transport=httpx.AsyncHTTPTransport())(scenario)


def streamed(connect, kind="text", backend="asyncio"):
    """(CPU ms for a burst of that many deltas, CPU µs for each event of 50 paced streams)"""

    def measure(count, mode="burst", concurrent=1):
        return anyio.run(streams, connect, kind, count, mode, concurrent, backend=backend)

    def burst(count):
        return min(measure(count) for _ in range(3)) * len(deltas(kind, count)) / 1e3

    return burst, lambda: min(measure(100, "paced", 50) for _ in range(5))


def blocking(origin):
    def run(count):
        client = connector(origin)(f"text-{count}-burst")
        with tp.BlockingLLM(client.llm) as llm, llm.stream(PROMPT) as events:
            text = "".join([event.text for event in events if type(event) is tp.TextDelta])
        check(client, text, "text", count)

    return lambda count: cpu_ms(run, count)


def command_line(origin, *flags):
    def run(count):
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        url = f"{origin}/text-{count}-burst/v1"
        command = [sys.executable, "-m", "turnpipe", "ask", "--base-url", url, *flags, PROMPT]
        output = subprocess.run(command, input=b"", capture_output=True, check=True).stdout
        assert "".join(deltas("text", count)) in output.decode()
        return (sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before) * 1e3

    return lambda count: min(run(count) for _ in range(3))


async def best_call_ms(origin, api, call):
    async with tp.LLM(api=api, base_url=f"{origin}/text-20-burst/v1") as llm:
        times = []
        for _ in range(5):
            start = time.process_time()
            assert (await call(llm)).text
            times.append(time.process_time() - start)
    return min(times) * 1e3


def sending(origin, api, make_request):
    def measure(size):
        request = make_request(size)
        return asyncio.run(best_call_ms(origin, api, lambda llm: llm.invoke(request)))

    return measure


def with_thinking(origin, turns):
    """Each thinking block is bound to its prefix, so the history has to be grown for real."""

    async def grow():
        request = tp.LLMRequest(PROMPT)
        async with tp.LLM(
            api="messages", base_url=f"{origin}/text-20-burst/v1", transport=fake
        ) as llm:
            for _ in range(turns // 2):
                request = request.then(await llm.invoke(request), PROMPT)
        return request

    thought = {"type": "thinking", "thinking": PROMPT * 5, "signature": "s" * 400}
    reply = {"content": [thought, {"type": "text", "text": PROMPT * 5}]}
    fake = httpx.MockTransport(lambda _: httpx.Response(200, json=reply))
    return asyncio.run(grow())


def running_tools(origin):
    def make(number):
        def read(path: str, limit: int = 80) -> str:
            """Reads part of the project."""

        read.__name__ = f"read_{number}"
        return read

    def measure(count):
        functions = [make(number) for number in range(count)]

        async def run(llm):
            return (await tp.run_tools(llm, PROMPT, functions)).response

        return asyncio.run(best_call_ms(origin, "responses", run))

    return measure


def strict_request(count):
    return tp.LLMRequest(PROMPT, tools=[tp.Tool(*tool, strict=True) for tool in tools(count)])


def image_request(megabytes):
    return tp.LLMRequest(tp.Message("user", tp.Image(PNG + os.urandom(megabytes * 10**6))))


async def replay(replies):
    for api, status, body in replies:
        transport = httpx.MockTransport(lambda _, s=status, b=body: httpx.Response(s, content=b))
        llm = tp.LLM(api=api, base_url="http://127.0.0.1/v1", transport=transport)
        try:
            await llm.invoke(PROMPT)
        except tp.ProviderError:
            continue


def receiving_image(megabytes):
    result = base64.b64encode(PNG + os.urandom(megabytes * 750_000)).decode()
    item = {"type": "image_generation_call", "id": "ig", "result": result}
    event = {"type": "response.completed", "response": {"output": [item]}}
    replies = [("responses", 200, f"data: {json.dumps(event)}\n\n".encode())]
    return cpu_ms(lambda: asyncio.run(replay(replies)))


def cases():
    root = Path(os.environ.get("TURNPIPE_CASES", HERE.parent / "tests/cases"))
    found = [
        (json.loads(p.read_bytes()), p.with_name("body")) for p in root.glob("*/*/*/case.json")
    ]
    return [(case["api"], case["status"], body.read_bytes()) for case, body in found]


def turn_on_telemetry():
    from opentelemetry import metrics, trace
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import InMemoryMetricReader
    from opentelemetry.sdk.trace import TracerProvider

    trace.set_tracer_provider(TracerProvider())
    yield "Tracing on"
    metrics.set_meter_provider(MeterProvider([InMemoryMetricReader()]))
    yield "Tracing and metrics on"


def row(name, size, unit, measure, paced=None):
    small, large = measure(size), measure(size * 10)
    per_event = f"{paced():.0f}" if paced else ""
    figures = f"{small:,.1f} | {large:,.1f} | {large / small:.1f} | {per_event}"
    print(f"| {name} | {size:,} {unit} | {figures} |", flush=True)


def main(origin, tls_origin):
    print("| Path | Size | CPU, ms | At ten times the size | Factor | Paced, µs/event |")
    print("|---|---|--:|--:|--:|--:|")
    backup = tp.LLM(base_url=f"{origin}/v1")
    stages = [tp.SplitThinking(), tp.Fallback(backup), tp.Retry(), tp.Hedge(30), tp.Limit(100)]
    row("Default", 10_000, "deltas", *streamed(connector(origin)))
    row("TLS", 10_000, "deltas", *streamed(connector(tls_origin)))
    row("Trio", 10_000, "deltas", *streamed(connector(origin), backend="trio"))
    row("Trio with TLS", 10_000, "deltas", *streamed(connector(tls_origin), backend="trio"))
    row("An httpx `transport=`", 10_000, "deltas", *streamed(over_httpx(origin)))
    row("Five stages", 10_000, "deltas", *streamed(connector(origin, stages=stages)))
    row("`BlockingLLM`", 10_000, "deltas", blocking(origin))
    row("`turnpipe ask`, with its start", 10_000, "deltas", command_line(origin))
    row("`turnpipe ask --json`", 10_000, "deltas", command_line(origin, "--json"))
    row("A tool argument", 50_000, "words", streamed(connector(origin), "arguments")[0])
    partial = connector(origin, stages=[tp.PartialValues()])
    row("The same with `PartialValues`", 50_000, "words", streamed(partial, "arguments")[0])
    for api in APIS:
        row(f"An image going out, `{api}`", 1, "MB", sending(origin, api, image_request))
    row("A larger one, `responses`", 10, "MB", sending(origin, "responses", image_request))
    for api in APIS:
        history = sending(origin, api, lambda turns: large_request(turns // 4))
        row(f"A long history, `{api}`", 2000, "turns", history)
    thinking = sending(origin, "messages", lambda turns: with_thinking(origin, turns))
    row("A history with thinking in each turn, `messages`", 200, "turns", thinking)
    row("Strict tools", 40, "tools", sending(origin, "responses", strict_request))
    row("`run_tools`, after its first run", 40, "functions", running_tools(origin))
    row("An image coming in", 2, "MB", receiving_image)
    replies = cases()
    row(
        "Replaying the cases",
        len(replies),
        "replies",
        lambda n: cpu_ms(lambda: asyncio.run(replay(replies * (n // len(replies))))),
    )
    for name in turn_on_telemetry():
        row(name, 10_000, "deltas", *streamed(connector(origin)))


with serving() as port, serving_tls() as tls_port:
    main(f"http://127.0.0.1:{port}", f"https://127.0.0.1:{tls_port}")
