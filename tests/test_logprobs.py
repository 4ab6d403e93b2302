import json

import pytest

import turnpipe as tp
from previews import CHAT, body_of
from sdk_types import sdk_problem
from support import answering, chunk, respond, sse

ASK = tp.LLMRequest("Hi", logprobs=1)
TOKEN = {"token": "a", "logprob": -0.5, "bytes": [97]}


@pytest.fixture
def anyio_backend():
    return "asyncio"


def reply(api, streaming, entries):
    if api == CHAT:
        groups = [[entry] for entry in entries] if streaming else [entries]
        chunks = [chunk("stop", content="a" * len(group)) for group in groups]
        for piece, group in zip(chunks, groups, strict=True):
            piece["choices"][0]["logprobs"] = {"content": group}
        return sse(*chunks) if streaming else json.dumps(chunks[0]).encode()
    part = {"type": "output_text", "text": "a" * len(entries), "logprobs": entries}
    body = {"output": [{"type": "message", "content": [part]}]}
    deltas = [
        {"type": "response.output_text.delta", "delta": "a", "logprobs": [e]} for e in entries
    ]
    end = {"type": "response.completed", "response": body}
    return sse(*deltas, end) if streaming else json.dumps(body).encode()


@pytest.mark.parametrize("api", ["responses", CHAT])
async def test_each_token_comes_once_with_its_alternatives(api, streaming):
    body = body_of(ASK, api)
    assert body["top_logprobs"] == 1 and sdk_problem(api, body) is None
    entries = [TOKEN | {"top_logprobs": [TOKEN | {"logprob": None}]}, TOKEN]
    response = await respond(answering(api, reply(api, streaming, entries)), ASK, streaming)
    unlikely = tp.TokenLogprob("a", -9999.0)
    assert response.logprobs == (
        tp.TokenLogprob("a", -0.5, (unlikely,)),
        tp.TokenLogprob("a", -0.5),
    )


@pytest.mark.parametrize("api", ["responses", CHAT])
async def test_a_long_reply_with_many_alternatives(api, streaming):
    token = TOKEN | {"bytes": [32, 119, 111, 114, 100]}
    entries = [token | {"top_logprobs": [token] * 20}] * 4096
    response = await respond(answering(api, reply(api, streaming, entries)), ASK, streaming)
    assert len(response.logprobs) == 4096


@pytest.mark.parametrize(("api", "preset"), [("messages", None), ("responses", "ollama")])
def test_a_server_that_has_none_is_not_asked(api, preset):
    with pytest.raises(tp.RequestError, match="`logprobs`"):
        body_of(ASK, api, profile=preset)
