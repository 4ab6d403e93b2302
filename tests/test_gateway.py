"""`serve.Gateway`: what it refuses, what it tells a client, and how long its streams live."""

import base64
import json
import logging
import socket
import threading
from contextlib import contextmanager

import anyio
import httpx
import msgspec
import pytest
import uvicorn

import turnpipe as tp
from support import APIS, PARIS, WEATHER, answering, chunk, events_of, eventually, respond, sse
from turnpipe import serve
from turnpipe.testing import FakeLLM, RawReply, Reply, ScriptedServer
from turnpipe_wire.servers.target import masked_origin

PATHS = {"responses": "responses", "chat_completions": "chat/completions", "messages": "messages"}
HELLO = [{"role": "user", "content": "Hi"}]
IMAGE = {"type": "image_url", "image_url": {"url": "https://example.com/a.png"}}


def body_for(api, history=HELLO, **fields):
    return {"model": "m", "input" if api == "responses" else "messages": history, **fields}


def http(app, base_url="http://localhost:8000"):
    return httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url=base_url)


async def post(app, api, history=HELLO, headers=None, **fields):
    async with http(app) as client:
        body = body_for(api, history, **fields)
        return await client.post(f"/v1/{PATHS[api]}", json=body, headers=headers)


def through(app, api, model="m", **options):
    """An LLM that is the gateway's client."""
    transport = httpx.ASGITransport(app)
    return tp.LLM(model, api=api, base_url="http://localhost/v1", transport=transport, **options)


def echo(api="chat_completions", **options):
    return FakeLLM(lambda request: "Hello", **{"model": "m", "api": api} | options)


async def call(app, api, receive, send, headers=(), **fields):
    """Drive the app by hand. *receive* is awaited once the body has been read."""
    messages = [{"type": "http.request", "body": json.dumps(body_for(api, **fields)).encode()}]

    async def next_message():
        return messages.pop() if messages else await receive()

    headers = [(b"content-type", b"application/json"), *headers]
    scope = {"type": "http", "method": "POST", "path": f"/v1/{PATHS[api]}", "headers": headers}
    await app(scope, next_message, send)
    return not messages


@contextmanager
def listening(app):
    config = uvicorn.Config(app, log_config=None, ws="none", loop="asyncio")
    server = uvicorn.Server(config)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        port = listener.getsockname()[1]
        thread.start()
        try:
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.should_exit = True
            thread.join()


@pytest.mark.parametrize("upstream_api", APIS)
async def test_a_turn_keeps_its_calls_and_usage(api, upstream_api, streaming):
    usage = tp.Usage(30, 7, 10, 5, 2)
    reply = Reply("One moment.", reasoning="Paris.", calls=[PARIS], usage=usage)
    upstream = FakeLLM([reply], model="m", api=upstream_api)
    request = tp.LLMRequest("Weather?", instructions="Be brief.", tools=[WEATHER])
    response = await respond(through(serve.Gateway(upstream), api), request, streaming)
    assert (response.text, response.reasoning, response.usage) == ("One moment.", "Paris.", usage)
    assert [(c.id, c.arguments) for c in response.tool_calls] == [(PARIS.id, PARIS.arguments)]
    [seen] = upstream.requests
    assert (seen.input, seen.instructions, seen.tools) == (request.input, "Be brief.", (WEATHER,))


async def test_the_model_picks_the_upstream(api):
    app = serve.Gateway([FakeLLM(["A"], models=["a", "b"]), FakeLLM(["C"], model="org/c")])
    assert [(await through(app, api, name).invoke("Hi")).text for name in ("org/c", "b")] == [*"CA"]
    reply = await post(app, api, model="d")
    assert reply.status_code == 404 and "a, b, org/c" in reply.json()["error"]["message"]
    async with http(app) as client:
        listed = (await client.get("/v1/models")).json()["data"]
        assert [model["id"] for model in listed] == ["a", "b", "org/c"]
        assert (await client.get("/v1/models/org/c")).json() == listed[2]
        for path, status in ("/v1/models/d", 404), ("/v1/files", 404), ("/v1/messages", 405):
            assert (await client.get(path)).status_code == status


async def test_a_client_is_refused_before_its_body_is_read(api):
    async def route(headers):
        raise serve.Refused(429, f"Not now, {headers['x-tenant']}.", retry_after=3)

    sent = []

    async def send(message):
        sent.append(message)

    was_read = await call(serve.Gateway(route), api, None, send, [(b"X-Tenant", b"a")])
    assert not was_read and sent[0]["status"] == 429
    assert (b"retry-after", b"3") in sent[0]["headers"]
    assert json.loads(sent[1]["body"])["error"]["message"] == "Not now, a."


async def test_a_tenant_gets_its_own_key_and_bill(api, streaming):
    bills = []
    with ScriptedServer([Reply("Hello", usage=tp.Usage(3, 1))]) as server:
        async with tp.LLM("m", api=api, base_url=server.base_url) as llm:
            app = serve.Gateway(lambda _: llm.with_options(api_key="up", on_attempt=bills.append))
            headers = {"anthropic-beta": "client-beta", "cookie": "client-cookie"}
            await respond(through(app, api, api_key="client-key", headers=headers), "Hi", streaming)
    [seen] = server.requests
    assert "client" not in str(seen.headers) and b"client" not in seen.raw
    assert {"up", "Bearer up"} & set(seen.headers.values())
    assert [attempt.usage for attempt in bills] == [tp.Usage(3, 1)]


async def test_a_fault_of_the_operators_code_is_logged_and_not_shown(api, streaming, caplog):
    def broken(*arguments):
        raise KeyError("postgres://secret")

    for app in serve.Gateway(broken), serve.Gateway(echo(stages=[broken])):
        caplog.clear()
        reply = await post(app, api, stream=streaming)
        assert reply.status_code == 500 and "secret" not in reply.text
        assert "postgres://secret" in caplog.text


LEAKY = "see http://llm.corp.example:8443/t0ken/v1, llm.corp.example, 10.1.2.3:99, the-upstream-key"


@pytest.mark.parametrize(
    ("status", "error", "expected", "kind"),
    [
        (400, {"message": "top_p is too high"}, 400, tp.ProviderError),
        (400, {"message": "maximum context length is 8"}, 400, tp.ContextOverflowError),
        (200, {"code": "context_length_exceeded"}, 400, tp.ContextOverflowError),
        (401, {}, 502, tp.RetryableProviderError),
        (403, {}, 403, tp.ProviderError),
        (404, {}, 404, tp.ProviderError),
        (307, {}, 502, tp.RetryableProviderError),
        (429, {}, 429, tp.RetryableProviderError),
        (429, {"code": "insufficient_quota"}, 429, tp.RetryableProviderError),
        (400, {"message": "credit balance is too low"}, 400, tp.ProviderError),
        (200, {"type": "overloaded_error"}, 503, tp.RetryableProviderError),
        (529, {}, 529, tp.RetryableProviderError),
    ],
)
async def test_an_error_keeps_its_meaning_and_names_no_upstream(
    api, streaming, status, error, expected, kind
):
    body = json.dumps({"error": error | {"message": f"{error.get('message')} {LEAKY}"}}).encode()
    options = {"base_url": "https://llm.corp.example:8443/t0ken/v1", "api_key": "the-upstream-key"}
    upstream = answering("chat_completions", body, status, {"retry-after": "7"}, **options)
    with pytest.raises(tp.ProviderError) as direct:
        await upstream.invoke("Hi")
    app = serve.Gateway(upstream)
    with pytest.raises(kind) as caught:
        await respond(through(app, api), "Hi", streaming)
    seen, original = caught.value, direct.value
    assert (seen.status, seen.retry_after) == (expected, original.retry_after)
    assert seen.quota_exhausted == original.quota_exhausted
    assert tp.is_transient(seen) == tp.is_transient(original)
    assert ("top_p" in str(seen)) == ("top_p" in str(original))

    reply = await post(app, api, stream=streaming)
    assert (reply.json().get("type") == "error") == (api == "messages")
    for private in "corp", "8443", "t0ken", "10.1.2.3", "upstream-key", "base_url", "api_key":
        assert private not in f"{reply.text} {reply.headers}"


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"tool_choice": "required"}, "tool_choice 'required'"),
        ({"response_format": {"json_schema": {"schema": {"type": "object"}}}}, "a schema stops"),
        ({"history": [{"role": "user", "content": [IMAGE]}]}, "image"),
    ],
)
async def test_a_request_outside_the_profile_does_not_name_it(fields, words):
    profile = {"preset": "ollama", "input_modalities": ["text"]}
    tools = [{"type": "function", "function": {"name": "f"}}]
    app = serve.Gateway(echo(profile=profile))
    reply = await post(app, "chat_completions", tools=tools, **fields)
    assert reply.status_code == 400 and words in reply.text
    assert "ollama" not in reply.text and "profile" not in reply.text


async def test_an_upstream_that_is_down_is_a_502(api, streaming):
    with socket.socket() as unopened:
        unopened.bind(("127.0.0.1", 0))
        async with tp.LLM("m", base_url=f"http://127.0.0.1:{unopened.getsockname()[1]}/v1") as llm:
            reply = await post(serve.Gateway(llm), api, stream=streaming)
    assert reply.status_code == 502 and "127.0.0.1" not in reply.text


@pytest.mark.parametrize("reset", [False, True])
async def test_a_cut_stream_is_an_error_event(api, reset):
    upstream = FakeLLM([Reply("One two three", cut_after=2, reset=reset)], model="m")
    events = []
    with pytest.raises(tp.RetryableProviderError, match="upstream") as caught:
        await events_of(through(serve.Gateway(upstream), api), into=events)
    assert caught.value.status == 200
    assert events == [tp.TextDelta("One"), tp.TextDelta(" two")]


def with_part(part):
    return {"history": [{"role": "user", "content": [part]}]}


STORED_REASONING = {"type": "reasoning", "id": "rs_1", "content": [{"text": ""}]}
CITING_A_FILE = {
    "role": "assistant",
    "content": [{"type": "output_text", "text": "a", "annotations": [{"file_id": "f"}]}],
}
GUARDED = [
    ("responses", "previous_response_id", {"previous_response_id": "resp_1"}),
    ("responses", "conversation", {"conversation": "conv_1"}),
    ("responses", "prompt", {"prompt": {"id": "pmpt_1"}}),
    ("responses", "store", {"store": True}),
    ("responses", "background", {"background": True}),
    ("responses", "service_tier", {"service_tier": "priority"}),
    ("responses", "web_search", {"tools": [{"type": "web_search"}]}),
    ("responses", "reasoning.mode", {"reasoning": {"mode": "pro"}}),
    ("responses", "item_reference", {"history": [*HELLO, {"type": "item_reference", "id": "x"}]}),
    ("responses", "item_reference", {"history": [*HELLO, {"id": "msg_1"}]}),
    ("responses", "item_reference", {"history": [{"type": "reasoning", "id": "rs_1"}, *HELLO]}),
    ("responses", "item_reference", {"history": [STORED_REASONING, *HELLO]}),
    ("responses", "file_id", {"history": [*HELLO, CITING_A_FILE, *HELLO]}),
    ("responses", "file_id", with_part({"type": "input_file", "file_id": "f"})),
    ("chat_completions", "file_id", with_part({"type": "file", "file": {"file_id": "f"}})),
    ("chat_completions", "web_search_options", {"web_search_options": {}}),
    ("chat_completions", "n", {"n": 8}),
    ("chat_completions", "provider", {"provider": {"order": ["dear"]}}),
    ("chat_completions", "audio", {"history": [{"role": "assistant", "audio": {"id": "a"}}]}),
    ("messages", "container", {"container": "container_1"}),
    ("messages", "speed", {"speed": "fast"}),
    ("messages", "mcp_servers", {"mcp_servers": [{"url": "https://mcp.example"}]}),
    ("messages", "web_fetch", {"tools": [{"type": "web_fetch_20250910", "name": "web_fetch"}]}),
    (
        "messages",
        "file_id",
        with_part({"type": "image", "source": {"type": "file", "file_id": "f"}}),
    ),
]


@pytest.mark.parametrize(("api", "name", "fields"), GUARDED, ids=[row[1] for row in GUARDED])
async def test_what_acts_on_the_account_needs_allow(api, name, fields):
    upstream = echo(api)
    reply = await post(serve.Gateway(upstream), api, **fields)
    assert reply.status_code == 400 and name in reply.json()["error"]["message"]
    assert not upstream.requests
    assert (await post(serve.Gateway(upstream, allow=[name]), api, **fields)).status_code == 200


async def test_an_allowed_tool_does_not_allow_the_accounts_files():
    tool = {"type": "code_interpreter", "container": {"type": "auto"}}
    app = serve.Gateway(echo("responses"), allow=["code_interpreter"])
    assert (await post(app, "responses", tools=[tool])).status_code == 200
    for name, container in ("container", "cntr_1"), ("file_id", {"file_ids": ["f"]}):
        reply = await post(app, "responses", tools=[tool | {"container": container}])
        assert reply.status_code == 400 and f"`{name}`" in reply.text


@pytest.mark.parametrize(
    ("api", "state"),
    [
        ("responses", {"type": "item_reference", "id": "theirs", "encrypted_content": "x"}),
        ("responses", {"type": "reasoning", "encrypted_content": "x", "file_id": "theirs"}),
        ("chat_completions", {"field": "reasoning", "audio": {"id": "theirs"}}),
        ("responses", {"type": "reasoning", "id": "theirs"}),
        ("chat_completions", {"field": "theirs"}),
        ("messages", {"type": "container_upload", "file_id": "theirs"}),
    ],
)
@pytest.mark.parametrize("knows_the_digest", [False, True])
async def test_a_signature_can_carry_only_reasoning(api, state, knows_the_digest):
    upstream = echo(api)
    origin = masked_origin(upstream.chain.client.target.issuer) if knows_the_digest else api
    opaque = {"origin": origin, "data": state}
    layout = ["r", 0, [["reasoning", opaque, 0, "Hm."], ["call", opaque]]]
    seal = "turnpipe1." + base64.urlsafe_b64encode(json.dumps(layout).encode()).decode()
    turn = [
        {"type": "redacted_thinking", "data": seal},
        {"type": "tool_use", "id": "a", "name": "f", "input": {}},
    ]
    result = [{"type": "tool_result", "tool_use_id": "a", "content": "ok"}]
    history = [*HELLO, {"role": "assistant", "content": turn}, {"role": "user", "content": result}]
    assert (await post(serve.Gateway(upstream), "messages", history)).status_code == 200
    sent = upstream.preview(upstream.requests[0]).body
    assert b"item_reference" not in sent and b"file_id" not in sent and b"audio" not in sent
    assert b'"theirs":' not in sent
    reasoning = [item for item in json.loads(sent).get("input", ()) if item["type"] == "reasoning"]
    assert all("encrypted_content" in item for item in reasoning)  # An id alone is looked up.


@pytest.mark.parametrize("upstream_api", APIS)
async def test_what_common_clients_send_is_accepted(api, upstream_api):
    common = {"user": "u", "store": False, "metadata": {"a": "b"}, "prompt_cache_key": "k"}
    fields = {
        "responses": common
        | {"include": ["reasoning.encrypted_content"], "truncation": "disabled"},
        "chat_completions": common | {"n": 1, "frequency_penalty": 0.0, "logprobs": False},
        "messages": {
            "metadata": {"user_id": "u"},
            "thinking": {"type": "adaptive"},
            "system": [{"type": "text", "text": "Hi", "cache_control": {"type": "ephemeral"}}],
            "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
        },
    }[api]
    reply = await post(serve.Gateway(echo(upstream_api)), api, unset=None, **fields)
    assert reply.status_code == 200, reply.text


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "not valid JSON"),
        (b'{"model": "m", "temperature": NaN}', "not valid JSON"),
        (b"7", "JSON object"),
        (b'{"model": "m", "messages": 3, "input": 3}', "must be"),
        (b'{"model": "m", "messages": [[]], "input": [[]]}', "[0]"),
        (b'{"messages": [], "input": []}', "`model`"),
        (b'{"x":' + b"[" * 200 + b"]" * 200 + b"}", "128 levels"),
    ],
)
async def test_a_malformed_body_is_a_400(api, content, words):
    async with http(serve.Gateway(echo())) as client:
        headers = {"content-type": "application/json; charset=utf-8"}
        reply = await client.post(f"/v1/{PATHS[api]}", content=content, headers=headers)
    assert reply.status_code == 400 and words in reply.text


@pytest.mark.parametrize("declared", [True, False])
async def test_a_body_over_the_limit_is_not_read_on(declared):
    read, sent = [], []

    async def receive():
        read.append(1)
        return {"type": "http.request", "body": bytes(1 << 20), "more_body": True}

    async def send(message):
        sent.append(message)

    headers = [(b"content-type", b"application/json")]
    headers += [(b"content-length", b"%d" % (65 << 20))] if declared else []
    scope = {"type": "http", "method": "POST", "path": "/v1/messages", "headers": headers}
    await serve.Gateway(echo())(scope, receive, send)
    assert (sent[0]["status"], len(read)) == (413, 0 if declared else 65)


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"content-type": "text/plain"}, 415),
        ({"content-encoding": "gzip"}, 415),
        ({"origin": "https://page.example"}, 403),
        ({"origin": "http://localhost:3000"}, 403),
        ({"origin": "null"}, 403),
        ({"host": "page.example:8000", "origin": "http://page.example:8000"}, 403),
        ({"host": "127.0.0.1.page.example"}, 403),
        ({"origin": "http://localhost:8000"}, 200),
        ({"host": "[::1]:8000"}, 200),
        ({"host": "LLM.example"}, 200),
    ],
)
async def test_a_web_page_cannot_use_it(headers, status):
    app = serve.Gateway(echo(), hosts=["llm.example"])
    assert (await post(app, "messages", headers=headers)).status_code == status


async def copying(request, send):
    async for event in send(request):
        yield msgspec.structs.replace(event)


@pytest.mark.parametrize("stages", [[], [copying]])
async def test_one_write_for_each_upstream_read(api, stages):
    async def reads():
        for _ in range(3):
            yield sse(*[chunk(content="word ")] * 50)
            await anyio.sleep(0.01)
        yield sse(chunk("stop"), "[DONE]")

    writes = []

    async def send(message):
        writes.append(message.get("body", b"").count(b'"word "'))

    upstream = FakeLLM([RawReply(reads())], model="m", api="chat_completions", stages=stages)
    await call(serve.Gateway(upstream), api, anyio.sleep_forever, send, stream=True)
    assert writes == [0, 50, 50, 50, 0]


@pytest.mark.parametrize("stages", [[], [copying]])
async def test_a_slow_client_slows_the_upstream(stages):
    reads, sent = [], anyio.Event()

    async def endless():
        while True:
            reads.append(1)
            yield sse(chunk(content="word "))
            await anyio.lowlevel.checkpoint()

    async def send(message):
        if message.get("body"):
            sent.set()
            await anyio.sleep_forever()

    async def leave():
        await sent.wait()
        await anyio.sleep(0.1)
        return {"type": "http.disconnect"}

    upstream = FakeLLM([RawReply(endless())], model="m", api="chat_completions", stages=stages)
    await call(serve.Gateway(upstream), "messages", leave, send, stream=True)
    assert 0 < len(reads) < 6


@pytest.mark.parametrize("stall_after", [0, 1])
async def test_a_silent_stream_gets_keep_alives(api, stall_after):
    reply = Reply("Hello there", stall=0.3, stall_after=stall_after)
    app = serve.Gateway(FakeLLM(lambda _: reply, model="m"), keep_alive=0.03)
    raw = await post(app, api, stream=True)
    assert raw.text.count("event: ping" if api == "messages" else ": keep-alive") >= 2
    assert (await answering(api, raw.content).invoke("Hi")).text == "Hello there"


async def test_no_keep_alive_hides_a_slow_error():
    async def slow(request, send):
        await anyio.sleep(0.1)
        async for event in send(request):
            yield event

    upstream = answering("messages", b"{}", 429, stages=[slow])
    reply = await post(serve.Gateway(upstream, keep_alive=0.01), "messages", stream=True)
    assert reply.status_code == 429


@pytest.mark.parametrize("stall_after", [0, 1])
async def test_a_client_that_leaves_closes_the_upstream(streaming, stall_after, caplog):
    caplog.set_level(logging.INFO, "turnpipe.serve")
    attempts = []
    reply = Reply("Hello there", stall=60, stall_after=stall_after)
    with ScriptedServer([reply]) as server:
        llm = tp.LLM("m", base_url=server.base_url, on_attempt=attempts.append)
        with listening(serve.Gateway(llm)) as url:
            async with tp.LLM("m", base_url=url) as client, anyio.create_task_group() as group:
                group.start_soon(respond, client, "Hi", streaming)
                await eventually(lambda: server.requests)
                await anyio.sleep(0.05)
                group.cancel_scope.cancel()
            await eventually(lambda: attempts and not server.open_connections)
    assert attempts[0].outcome == "cancelled" and " left model=m" in caplog.text


async def test_chat_usage_is_streamed_only_when_asked_for():
    app = serve.Gateway(echo())
    assert "usage" not in (await post(app, "chat_completions", stream=True)).text
    asked = await post(app, "chat_completions", stream=True, stream_options={"include_usage": True})
    assert '"choices":[],"usage"' in asked.text


@pytest.mark.parametrize(
    "options", [{"upstreams": "m"}, {"allow": "store"}, {"hosts": [1]}, {"keep_alive": 0}]
)
def test_a_wrong_option_is_a_config_error(options):
    with pytest.raises(tp.ConfigError, match="Gateway"):
        serve.Gateway(**{"upstreams": echo()} | options)


async def test_a_private_networks_names_are_hidden():
    error = RawReply(b'{"error": {"message": "gpu.corp.internal at fd00::12 is down"}}', 500)
    reply = await post(serve.Gateway(FakeLLM([error], model="m")), "responses")
    assert reply.json()["error"]["message"] == "[hidden] at [hidden] is down"
