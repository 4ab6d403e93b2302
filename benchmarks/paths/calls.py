"""Many small calls with each option, and single calls with large requests or replies."""

import asyncio
import base64
import itertools
import json
import os
from functools import partial

import httpx

import turnpipe as tp
from clients.turnpipe import image, long_request
from processes import HERE
from workload import APIS, PROMPT, tools

from . import Path, least_ms, with_llm

_serial = itertools.count()


def new_key():
    return f"tenant-key-{next(_serial):032}"


async def new_key_async():
    return new_key()


def small_calls(origin, count, view=lambda llm: llm, **options):
    async def work(llm):
        for _ in range(count):
            response = await view(llm).invoke(PROMPT)
        return response

    return with_llm(origin, work, **options)


def with_attempts(origin, count):
    attempts = []
    figure = small_calls(origin, count, on_attempt=attempts.append)
    assert len(attempts) in (2 * count, 3 * count)
    return figure


def sending(origin, make_request, size, api="responses", **options):
    request = make_request(size)
    return with_llm(origin, lambda llm: llm.invoke(request), api, **options)


def sending_new(origin, make_request, size, api="responses", **options):
    """Each call has a request of its own, so that nothing kept from an earlier one helps it."""
    requests = [make_request(size) for _ in range(3)]
    return with_llm(origin, lambda llm: llm.invoke(requests.pop()), api, **options)


def image_request(megabytes):
    return tp.LLMRequest(tp.Message("user", image(megabytes * 10**6)))


def history(turns):
    return long_request(turns // 4)


def history_with_thinking(origin, turns):
    """Each thinking block is bound to its prefix, so the history has to be grown for real."""
    thought = {"type": "thinking", "thinking": PROMPT * 5, "signature": "s" * 400}
    reply = {"content": [thought, {"type": "text", "text": PROMPT * 5}], "stop_reason": "end_turn"}
    fake = httpx.MockTransport(lambda _: httpx.Response(200, json=reply))

    async def grow():
        request, url = tp.LLMRequest(PROMPT), f"{origin}/text-20-burst/v1"
        async with tp.LLM(api="messages", base_url=url, api_key_env="KEY", transport=fake) as llm:
            for _ in range(turns // 2):
                request = request.then(await llm.invoke(request), PROMPT)
        return request

    return asyncio.run(grow())


def tools_request(count, strict=False):
    """Each schema is new, and has a reference, a union and constraints that may need adapting."""
    offered = []
    for name, description, schema in tools(count):
        line = {"type": "integer", "minimum": 1, "description": f"Line {next(_serial)}."}
        span = {"type": "object", "properties": {"start": line, "end": line}, "required": ["start"]}
        schema["properties"] |= {
            "spans": {"type": "array", "items": {"$ref": "#/$defs/Span"}, "maxItems": 9},
            "tag": {"anyOf": [{"type": "string", "pattern": r"^\w+$"}, {"type": "null"}]},
        }
        offered.append(
            tp.Tool(name, description, schema | {"$defs": {"Span": span}}, strict=strict)
        )
    return tp.LLMRequest(PROMPT, tools=offered)


async def replay(replies):
    """The number of replies that were good."""
    good = 0
    for api, status, body in replies:
        transport = httpx.MockTransport(lambda _, s=status, b=body: httpx.Response(s, content=b))
        llm = tp.LLM(
            api=api, base_url="http://127.0.0.1/v1", api_key_env="KEY", transport=transport
        )
        try:
            await llm.invoke(PROMPT)
        except tp.ProviderError:
            continue
        good += 1
    return good


def receiving(replies):
    async def work():
        assert await replay(replies)

    return asyncio.run(least_ms(work))


def image_reply(megabytes):
    result = base64.b64encode(b"\x89PNG\r\n\x1a\n" + os.urandom(megabytes * 750_000)).decode()
    item = {"type": "image_generation_call", "id": "ig", "result": result}
    event = {"type": "response.completed", "response": {"output": [item]}}
    return "responses", 200, f"data: {json.dumps(event)}\n\n".encode()


def cases():
    for path in sorted(HERE.parent.glob("tests/cases/*/*/*/case.json")):
        case = json.loads(path.read_bytes())
        yield case["api"], case["status"], path.with_name("body").read_bytes()


def paths(origin):
    small = partial(small_calls, origin)
    for name, measure in {
        "Small calls": small,
        "With `on_attempt`": partial(with_attempts, origin),
        "With an async `api_key` function": partial(small, api_key=new_key_async),
        "With a sync `api_key` function": partial(small, api_key=new_key),
        "With `with_options` and a new key for each": partial(
            small, view=lambda llm: llm.with_options(api_key=new_key())
        ),
        'With `transport="httpx"`': partial(small, transport="httpx"),
    }.items():
        yield Path(name, 100, "calls", measure)
    old, new = partial(sending, origin), partial(sending_new, origin)
    for api in APIS:
        yield Path(f"An image going out, `{api}`", 2, "MB", partial(new, image_request, api=api))
    for api in APIS:
        yield Path(f"A long history, `{api}`", 2000, "turns", partial(old, history, api=api))
    thinking = partial(old, partial(history_with_thinking, origin), api="messages", model=None)
    yield Path("A history with thinking in each turn", 200, "turns", thinking)
    for name, make_request, options in [
        ("Schemas", tools_request, {}),
        ("Strict schemas", partial(tools_request, strict=True), {}),
        ("Schemas for llama.cpp", tools_request, {"profile": "llamacpp"}),
        ("Schemas for Gemini", tools_request, {"profile": "gemini", "api": "chat_completions"}),
    ]:
        yield Path(f"{name}, at first", 50, "tools", partial(new, make_request, **options))
        yield Path(f"{name}, again", 50, "tools", partial(old, make_request, **options))
    yield Path("An image coming in", 2, "MB", lambda size: receiving([image_reply(size)]))
    replies = list(cases())
    yield Path(f"Replaying {len(replies)} test cases", 1, "pass", lambda n: receiving(replies * n))
