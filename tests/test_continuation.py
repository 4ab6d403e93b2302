"""Every good reply can be stored, loaded and continued: on its own API, and on the other two."""

import json

import msgspec
import pytest

import turnpipe as tp
from sdk_types import sdk_problem
from support import APIS, load_cases, respond, sent_bytes
from wire_rules import check_rules

CASES = [case for case in load_cases() if "error" not in case.expect]
SECRET_KEYS = ("encrypted_content", "signature", "thought_signature", "encrypted_index", "data")
# What other servers add to Chat Completions, and want back.
EXTENSIONS = ("reasoning", "reasoning_content", "reasoning_details", "extra_content")


@pytest.fixture
def anyio_backend():
    return "asyncio"


def opaque_strings(value):
    if isinstance(value, dict):
        for key, entry in value.items():
            if key in SECRET_KEYS and isinstance(entry, str) and len(entry) > 20:
                yield entry
            if key != "image":
                yield from opaque_strings(entry)
    elif isinstance(value, list | tuple):
        for entry in value:
            yield from opaque_strings(entry)


def without_extensions(value):
    if isinstance(value, list):
        return [without_extensions(v) for v in value if v.get("type") != "thinking"]
    return {
        key: without_extensions(v)
        if key in ("messages", "tool_calls", "content") and type(v) is list
        else v
        for key, v in value.items()
        if key not in EXTENSIONS
    }


def without_echoes(api, body, response):
    """What a server issued goes back as it came, though the SDK's stable types may lack it."""
    unmodelled = (
        item
        for item in response.output
        if isinstance(item, tp.OpaqueItem | tp.HostedToolCall)
        and getattr(item, "name", "") not in ("web_search", "image_generation")
    )
    echoes = [item.opaque.data for item in unmodelled]
    if api == "chat_completions":
        return without_extensions(body)
    if api == "messages":
        turns = [
            m | {"content": [b for b in m["content"] if b not in echoes]} for m in body["messages"]
        ]
        return body | {"messages": turns}
    # The SDK's type for this output lacks the `call_id` that OpenAI's own agents send with it.
    echoes += [item for item in body["input"] if item["type"] == "local_shell_call_output"]
    items = [item for item in body["input"] if item not in echoes]
    for item in items:
        if item["type"] == "web_search_call":  # OpenAI issues kinds of source that its SDK lacks.
            item.get("action", {}).pop("sources", None)
    return body | {"input": items}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
async def test_continuation(case):
    response = await respond(case.llm(), case.request, case.stream)
    results = [tp.ToolResult(call.id, "done") for call in response.tool_calls]
    paused = response.finish == "pause"
    request = case.request.then(response, *(results if results or paused else ["Go on."]))
    loaded = msgspec.json.decode(msgspec.json.encode(request), type=tp.LLMRequest)
    assert loaded == request

    # Reasoning that nothing follows cannot be sent back.
    output = list(response.output)
    while output and isinstance(output[-1], tp.Reasoning):
        output.pop()
    state = set(opaque_strings(msgspec.to_builtins(output))) - {response.reasoning}
    for api in APIS:
        content = await sent_bytes(api, request)
        assert await sent_bytes(api, loaded) == content
        body = json.loads(content)
        check_rules(api, body)
        kept = {text for text in state if json.dumps(text, ensure_ascii=False).encode() in content}
        if api == case.api:
            assert kept == state
            if api == "chat_completions" or case.provider in ("openai", "azure", "anthropic"):
                assert sdk_problem(api, without_echoes(api, body, response)) is None
        else:
            assert not kept
            assert sdk_problem(api, body) is None
            calls = [c for m in body.get("messages", ()) for c in m.get("tool_calls", ())]
            assert all(len(call["id"]) <= 40 for call in calls)
