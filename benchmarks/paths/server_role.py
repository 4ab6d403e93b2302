"""The server's role: reading a request of each API, and writing a reply's events in each."""

import asyncio
import json
from functools import partial

import turnpipe as tp
from clients.turnpipe import image, long_request
from turnpipe import serve
from workload import APIS, MODELS, PROMPT, deltas

from . import Path, connector, least_ms


def importing(api, request):
    llm = tp.LLM(MODELS[api], api=api, base_url="http://127.0.0.1/v1", api_key_env="KEY")
    body = json.loads(llm.preview(request).body)

    async def work():
        assert len(tp.LLMRequest.from_wire(body, api=api).input) == len(request.input)

    return asyncio.run(least_ms(work))


def importing_history(api, turns):
    return importing(api, long_request(turns // 4))


def importing_image(megabytes):
    return importing(
        "chat_completions", tp.LLMRequest(tp.Message("user", image(megabytes * 10**6)))
    )


def rendering(origin, api, count):
    """The CPU includes that of reading the stream, which is the first row's."""
    llm = connector(origin)(f"text-{count}-burst").llm

    async def work():
        async with llm, llm.stream(PROMPT) as events:
            data = b"".join([piece async for piece in serve.render(api, events)])
        assert data.count(b'" weather"') == deltas("text", count).count(" weather")

    return asyncio.run(least_ms(work))


def paths(origin):
    for api in APIS:
        yield Path(f"`from_wire`, `{api}`", 2000, "turns", partial(importing_history, api))
    yield Path("`from_wire` with an image", 2, "MB", importing_image)
    for api in APIS:
        yield Path(f"`serve.render`, `{api}`", 5000, "deltas", partial(rendering, origin, api))
