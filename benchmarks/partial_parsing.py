"""CPU milliseconds to have a 200 KB tool argument parsed at every delta, alone and as a stream."""

import asyncio
import json
import time

import jiter

import turnpipe as tp
from clients import bodies
from clients.sdk import sdk_client
from workload import MODELS, PROMPT, deltas

WORDS = {"arguments": 46_000, "records": 27_000}


def turnpipe_parser(fragments):
    parser = tp.PartialJSON()
    for fragment in fragments:
        parser.feed(fragment)
        value = parser.value
    return value


def sdk_parser(fragments):
    """What both SDKs do at each delta."""
    text = b""
    for fragment in fragments:
        text += fragment.encode()
        value = jiter.from_json(text, partial_mode=True)
    return value


async def with_turnpipe(api, url):
    async with tp.LLM(MODELS[api], api=api, base_url=url, stages=[tp.PartialValues()]) as llm:
        start = time.process_time()
        async with llm.stream(PROMPT) as events:
            async for event in events:
                if type(event) is tp.PartialValue:
                    value = event.value
        return value, time.process_time() - start


async def with_sdk(api, url):
    async with sdk_client(api, url, aiohttp=True) as client:
        options = {"model": MODELS[api], **getattr(bodies, api)(False)}
        if api == "messages":
            manager, kind, field = client.messages.stream(**options), "input_json", "snapshot"
        else:
            tool = {"type": "function", "function": {"name": "tool_0", "strict": True}}
            manager = client.chat.completions.stream(**options, tools=[tool])
            kind, field = "tool_calls.function.arguments.delta", "parsed_arguments"
        start = time.process_time()
        async with manager as events:
            async for event in events:
                if event.type == kind:
                    value = getattr(event, field)
        return value, time.process_time() - start


def measure(api, origin, kind):
    """(row, client, milliseconds)"""
    clients = {"turnpipe": (turnpipe_parser, with_turnpipe)}
    if api != "responses":  # There the SDK parses nothing until the end.
        clients["sdk_aiohttp"] = sdk_parser, with_sdk
    fragments = deltas(kind, WORDS[kind])
    expected = json.loads("".join(fragments))
    for name, (parse, stream) in clients.items():
        start = time.process_time()
        parsed = parse(fragments)
        yield f"parser {kind}", name, (time.process_time() - start) * 1e3
        url = f"{origin}/{kind}-{WORDS[kind]}-burst/v1"
        streamed, seconds = asyncio.run(stream(api, url))
        assert parsed == streamed == expected, name
        yield f"stream {kind}", name, seconds * 1e3
