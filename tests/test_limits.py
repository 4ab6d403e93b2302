"""The client runs in a process of its own, under a 2 GiB memory cap."""

import base64
import itertools
import json
import re
import subprocess
import sys
import zlib

import pytest

import turnpipe as tp
from support import PNG, answering, chunk, respond, sse
from turnpipe.testing import FakeLLM, RawReply, Reply, ScriptedServer

MEGABYTE = 1 << 20
CLIENT = """
import asyncio, resource, sys, turnpipe as tp
if sys.platform == "linux":
    resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))

async def main():
    try:
        async with tp.LLM(api="chat_completions", base_url=sys.argv[1]).stream("Hi") as events:
            async for _ in events:
                pass
    except tp.ProviderError as error:
        print(error.status, type(error).__name__, error)

asyncio.run(main())
"""


def endless(first, piece):
    return itertools.chain([first], itertools.repeat(piece * (MEGABYTE // len(piece))))


def compressed(pieces):
    compressor = zlib.compressobj(1, wbits=31)
    return (compressor.compress(piece) for piece in pieces)


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (RawReply(endless(b"data: ", b"x")), "200 ProviderError.*64 MiB for one event"),
        (RawReply(endless(b"", b"data: xx\n")), "64 MiB for one event"),
        (RawReply(endless(b"", b": ping\n\n")), "64 MiB for one event"),
        (RawReply(endless(b"", sse(chunk(content="x" * 999)))), "100 MiB of text"),
        (RawReply(endless(b"", b"data:{}\n\n")), "1,000,000 events"),
        (RawReply(endless(b"", b"data:{}" + b"\n" * 9999)), "20,000,000 lines"),
        (RawReply([b'{"choices":[', b"{}," * 20_000_000, b"{}]}"]), "1,000,000 JSON values in one"),
        (RawReply(endless(b"", sse({"x": [0] * 9999}))), "16,000,000 JSON values"),
        (RawReply(endless(b"", sse(chunk(reasoning_details=[{}] * 999)))), "values in its output"),
        (RawReply(endless(b"", sse(chunk(refusal="x" * 9999)))), "values in its output"),
        (RawReply(endless(b"{", b" ")), "64 MiB for a plain reply"),
        (RawReply(endless(b"", b" ")), "256 MiB for one reply"),
        (RawReply(endless(b"busy ", b"x"), 503), "503 RetryableProviderError.*busy"),
        (
            RawReply(compressed(endless(b"data: ", b"x")), 200, {"content-encoding": "gzip"}),
            "64 MiB",
        ),
        (
            RawReply(compressed(endless(b"", b"x")), 400, {"content-encoding": "gzip"}),
            "400 Provider",
        ),
    ],
    ids=[
        "line",
        "event",
        "comments",
        "stream",
        "flood",
        "lines",
        "values",
        "values in all",
        "kept values",
        "refusal",
        "json",
        "blank",
        "error",
        "bomb",
        "error bomb",
    ],
)
def test_an_endless_reply_is_refused(reply, words):
    with ScriptedServer([reply]) as server:
        output = subprocess.check_output(
            [sys.executable, "-c", CLIENT, server.base_url], text=True, timeout=120
        )
    assert re.search(words, output) and len(output) < 1000


async def test_the_limit_on_calls(api, streaming):
    calls = [tp.ToolCall(f"c{n}", "f", {}) for n in range(1025)]
    llm = FakeLLM([Reply(calls=calls[:1024]), Reply("Hi", calls=calls)], api=api)
    assert len((await respond(llm, streaming=streaming)).tool_calls) == 1024
    with pytest.raises(tp.ProviderError, match="1,024 tool calls") as caught:
        await respond(llm, streaming=streaming)
    assert (caught.value.status, caught.value.partial.text) == (200, "Hi")


async def test_a_20_mb_image_event():
    image = PNG + bytes(15 * MEGABYTE)
    item = {"type": "image_generation_call", "id": "ig", "result": base64.b64encode(image).decode()}
    done = {"type": "response.output_item.done", "item": item}
    body = sse(done, {"type": "response.completed", "response": {"output": [item]}})
    [work] = (await respond(answering("responses", body))).output
    assert work.image.data == image


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_5_mb_argument_in_10_byte_fragments(anyio_backend):
    def fragment(text):
        return sse(chunk(tool_calls=[{"index": 0, "function": {"name": "f", "arguments": text}}]))

    pieces = [
        fragment('{"a":"'),
        *[fragment("{23456789}") * 1000] * 500,
        fragment('"}'),
        sse(chunk("stop")),
    ]
    [call] = (await answering("chat_completions", pieces).invoke("Hi")).tool_calls
    assert len(json.dumps(call.arguments)) == 5_000_009


@pytest.mark.parametrize(("api", "field"), [("responses", "output"), ("messages", "content")])
async def test_the_limit_on_items(api, field):
    body = json.dumps({field: [{"type": "new"}] * 16_385}).encode()
    with pytest.raises(tp.ProviderError, match="16,384 output items"):
        await answering(api, body).invoke("Hi")


async def test_punctuation_inside_a_string_is_not_counted_as_values():
    text = '{"a": [1, "\\""]}, ' * 400_000
    assert (await FakeLLM([Reply([text])]).invoke("Hi")).text == text
