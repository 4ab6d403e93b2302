"""Helpers that many tests share."""

import json
import os
import random
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import anyio
import httpx
import pytest

import turnpipe as tp

APIS = ("responses", "chat_completions", "messages")
URL = "http://127.0.0.1:9/v1"
ROOT = Path(__file__).parent.parent
PNG = b"\x89PNG\r\n\x1a\n" + b"\0" * 8
PDF = b"%PDF-1.4 a document"

WEATHER = tp.Tool(
    "get_weather",
    "The weather in a city.",
    {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
)
PARIS = tp.ToolCall("call_a", "get_weather", {"city": "Paris"})
ROME = tp.ToolCall("call_b", "get_weather", {"city": "Rome"})


class Chunks(httpx.AsyncByteStream):
    def __init__(self, chunks):
        self.chunks = chunks

    async def __aiter__(self):
        for chunk in self.chunks:
            yield chunk


def answering(api, chunks, status=200, headers=None, **options):
    """An LLM whose every request gets these bytes."""
    chunks = [chunks] if isinstance(chunks, bytes) else chunks
    transport = httpx.MockTransport(
        lambda _: httpx.Response(status, headers=headers, stream=Chunks(chunks))
    )
    return tp.LLM("m", api=api, transport=transport, **{"base_url": URL} | options)


async def sent_bytes(api, request, model="m", **options):
    """The body that an LLM posts for a request."""
    bodies = []

    def refuse(sent):
        bodies.append(sent.content)
        return httpx.Response(418)

    options.setdefault("base_url", URL)
    llm = tp.LLM(model, api=api, transport=httpx.MockTransport(refuse), **options)
    with pytest.raises(tp.ProviderError, match="418"):
        await llm.invoke(request)
    return bodies[0]


async def sent(api, request, model="m", **options):
    return json.loads(await sent_bytes(api, request, model, **options))


async def events_of(llm, request="Hi", into=None):
    into = [] if into is None else into
    async with llm.stream(request) as events:
        async for event in events:
            into.append(event)
    return into


async def respond(llm, request="Hi", streaming=True):
    return (await events_of(llm, request))[-1].response if streaming else await llm.invoke(request)


def text_of(events, kind=tp.TextDelta):
    return "".join(event.text for event in events if isinstance(event, kind))


def plain(calls):
    return [tp.ToolCall(call.id, call.name, call.arguments) for call in calls]


def sse(*payloads):
    lines = (p if isinstance(p, str) else json.dumps(p) for p in payloads)
    return "".join(f"data: {line}\n\n" for line in lines).encode()


def chunk(finish=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def split(data, seed):
    rng = random.Random(seed)
    most = rng.choice([3, 40, 1000]) if len(data) < 20_000 else 1000
    chunks, start = [], 0
    while start < len(data):
        chunks.append(data[start : (start := start + rng.randint(1, most))])
    return chunks


async def eventually(condition, seconds=10):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        await anyio.sleep(0.005)


def cli(*arguments, stdin=""):
    command = [sys.executable, "-X", "utf8", "-m", "turnpipe", *map(str, arguments)]
    return subprocess.run(command, input=stdin, capture_output=True, encoding="utf-8", timeout=600)


def from_environment(name, what):
    return os.environ.get(name) or pytest.skip(f"{what}: {name} is not set")


@dataclass
class Case:
    folder: Path

    def __post_init__(self):
        self.__dict__.update(json.loads((self.folder / "case.json").read_text("utf-8")))
        self.name = "/".join(self.folder.parts[-3:])

    @property
    def body(self):
        return (self.folder / "body").read_bytes()

    def llm(self, chunks=None, **options):
        return answering(self.api, chunks or self.body, self.status, self.headers, **options)

    @property
    def request(self):
        return tp.LLMRequest("Hi", tools=[tp.Tool(name) for name in getattr(self, "tools", ())])


def load_cases():
    """The project's own, and those under TURNPIPE_CASES, which may not be redistributed."""
    roots = [ROOT / "tests/cases", *map(Path, filter(None, [os.environ.get("TURNPIPE_CASES")]))]
    cases = (Case(path.parent) for root in roots for path in sorted(root.glob("*/*/*/case.json")))
    return list({case.name: case for case in cases}.values())


def prose(words):
    """Ordinary text, in which each word is one token."""
    sentence = "a ferry left the harbour at dawn while gulls wheeled over its long white wake"
    stock = sentence.split()
    return " ".join(stock[(n * 7 + n // 11) % len(stock)] for n in range(words))


async def failure_of(awaitable, kind=tp.ProviderError):
    with pytest.raises(kind) as caught:
        await awaitable
    return caught.value


def run_program(program, *arguments, seconds=60, errors=None):
    """What a new interpreter prints, for a test that changes its whole process."""
    command = [sys.executable, "-W", "ignore", "-c", program, *map(str, arguments)]
    return subprocess.check_output(command, stderr=errors, text=True, timeout=seconds).strip()
