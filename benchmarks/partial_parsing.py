"""CPU milliseconds to stream a 200 KB tool argument and have it parsed at every delta."""

import asyncio
import json
import time

import turnpipe as tp
from clients import bodies
from clients.sdk import sdk_client
from workload import MODELS, PROMPT, deltas

WORDS = 44_000
EXPECTED = json.loads("".join(deltas("arguments", WORDS)))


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


def measure(api, port):
    clients = {"turnpipe": with_turnpipe}
    if api != "responses":  # There the SDK parses nothing until the end.
        clients["sdk_aiohttp"] = with_sdk
    results = {}
    for name, client in clients.items():
        value, seconds = asyncio.run(
            client(api, f"http://127.0.0.1:{port}/arguments-{WORDS}-burst/v1")
        )
        assert value == EXPECTED, name
        results[name] = seconds * 1e3
    return results
