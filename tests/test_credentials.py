"""Keys from the environment and from code: where they go, and where they never show."""

import gc
import itertools
import json
import logging
import pickle
import ssl
import threading
import time
import traceback
import tracemalloc
from contextvars import ContextVar

import anyio
import httpx
import pytest
import trustme

import turnpipe as tp
from sockets import RawServer, answer, read_request, sized
from support import URL, answering, chunk, failure_of, respond, sse
from turnpipe.testing import Cassette, FakeLLM, RawReply, Reply, ScriptedServer

KEY = "tenant-key-0123456789"
ISSUED = ["sk-proj-abc", "sk-svcacct-abc", "sk-admin-abc", "sk-abcT3BlbkFJabc"]
transports = pytest.mark.parametrize("transport", [None, "httpx"])


async def refusal(base_url, **options):
    """The headers that a server gets, and the error for its 401."""
    seen = []
    transport = httpx.MockTransport(lambda request: seen.append(request) or httpx.Response(401))
    error = await failure_of(tp.LLM(base_url=base_url, transport=transport, **options).invoke("Hi"))
    return seen[0].headers, str(error)


@pytest.mark.parametrize("key", ISSUED)
async def test_a_key_that_openai_issued_goes_elsewhere_only_on_request(monkeypatch, key):
    monkeypatch.setenv("OPENAI_API_KEY", key)
    for url in "https://api.openai.com/v1", "https://eu.api.openai.com/v1", URL:
        assert (await refusal(url))[0]["authorization"] == f"Bearer {key}"
    for host in "other.test", "api.openai.com.other.test", "a.openai.azure.com":
        headers, error = await refusal(f"https://{host}/v1")
        assert key not in str(headers.raw) and "withheld" in error and "api_key_env" in error
    assert (
        key
        in (await refusal("https://other.test/v1", api_key_env="OPENAI_API_KEY"))[0][
            "authorization"
        ]
    )
    monkeypatch.setenv("OPENAI_API_KEY", "sk-for-a-gateway")
    assert (await refusal("https://other.test/v1"))[0]["authorization"] == "Bearer sk-for-a-gateway"


async def test_public_headers_and_the_models_name_are_no_secrets():
    headers = {"Anthropic-Beta": "compact-2026", "x-route": "my-model-1", "x-token": "hidden-token"}
    words = json.dumps({"error": " ".join(headers.values())}).encode()
    request = tp.LLMRequest("Hi", model="my-model-1")
    error = await failure_of(
        answering("messages", words, 400, None).with_options(headers=headers).invoke(request)
    )
    assert str(error).endswith("compact-2026 my-model-1 [redacted]")
    llm = answering("chat_completions", sse(chunk("stop") | {"model": "my-model-1"}))
    assert (await llm.with_options(headers=headers).invoke(request)).model == "my-model-1"


@transports
@pytest.mark.parametrize("kind", ["sync", "async"])
async def test_a_key_function_is_asked_at_each_attempt(monkeypatch, transport, kind):
    monkeypatch.setenv("OPENAI_API_KEY", "from-the-environment")
    keys = (f"key-{n}" for n in itertools.count())

    async def next_key():
        return next(keys)

    with ScriptedServer([RawReply(b"", 503), "Hi"]) as server:
        api_key = next_key if kind == "async" else lambda: next(keys)
        stages = [tp.Retry(initial_wait=0)]
        async with tp.LLM(
            base_url=server.base_url, api_key=api_key, stages=stages, transport=transport
        ) as llm:
            await llm.invoke("Hi")
    assert [r.headers["authorization"] for r in server.requests] == ["Bearer key-0", "Bearer key-1"]


@transports
async def test_auth_signs_the_very_request_that_goes_out(monkeypatch, transport):
    monkeypatch.setenv("OPENAI_API_KEY", "from-the-environment")
    signed = []

    def sign(request):
        signed.append(request)
        return {**request.headers, "Content-Length": str(len(request.body)), "X-Signature": "sig"}

    with ScriptedServer(["Hi"]) as server:
        async with tp.LLM(base_url=f"{server.base_url}?v=1", auth=sign, transport=transport) as llm:
            await respond(llm)
    [request], [received] = signed, server.requests
    assert (request.method, request.url) == ("POST", f"{server.base_url}/responses?v=1")
    assert request.body == received.raw and "authorization" not in received.headers
    added = {"x-signature": "sig", "content-length": str(len(request.body))}
    assert received.headers == request.headers | added


SUPPLIERS = {
    "str": {"api_key": KEY},
    "function": {"api_key": lambda: KEY},
    "auth": {"auth": lambda _: {"x-signature": f"Bearer {KEY}"}},
    "header": {"headers": {"x-gateway": KEY}},
}


@pytest.mark.parametrize("supplier", SUPPLIERS)
async def test_what_code_supplies_shows_nowhere(supplier, tmp_path, caplog):
    caplog.set_level(logging.DEBUG, "turnpipe")
    echo = sse(chunk(content=f"You sent {KEY}"), {"error": f"{KEY} is wrong"})
    reply = RawReply(
        [echo[: echo.index(b"0123")], echo[echo.index(b"0123") :]], 200, {"x-seen": KEY}
    )
    attempts = []
    with ScriptedServer([reply]) as server:
        transport = Cassette(tmp_path / "tape.json")
        llm = tp.LLM(
            api="chat_completions", base_url=f"{server.base_url}?token={KEY}", transport=transport
        )
        llm = llm.with_options(on_attempt=attempts.append, **SUPPLIERS[supplier])
        error = await failure_of(llm.invoke("Hi"))
    assert KEY in str(server.requests[0].headers)
    preview = llm.preview("Hi")
    logged = [r.getMessage() for r in caplog.records if r.name.startswith("turnpipe")]
    places = [vars(error), traceback.format_exception(error), pickle.dumps(error), attempts, logged]
    places += [llm, vars(llm), preview.url, preview.headers, transport.path.read_text()]
    assert KEY not in repr(places)
    assert any('"content":"Hi"' in line for line in logged) and any(
        "is wrong" in line for line in logged
    )


async def test_preview_is_what_goes_out(api, streaming):
    request = tp.LLMRequest("Hi", tools=[tp.Tool("a.b")])
    with ScriptedServer(["Hi"]) as server:
        async with tp.LLM(
            api=api, base_url=server.base_url, api_key=KEY, max_output_tokens=50
        ) as llm:
            preview = llm.preview(request, stream=streaming)
            assert server.connections == 0
            await respond(llm, request, streaming)
    [received] = server.requests
    assert (preview.method, preview.body) == ("POST", received.raw)
    assert preview.url == llm.info.endpoint + received.path
    del received.headers["content-length"]
    assert preview.headers == {
        n: "[redacted]" if KEY in v else v for n, v in received.headers.items()
    }


async def test_a_backup_never_gets_the_first_llms_credentials():
    with ScriptedServer([RawReply(b"", 503), "Hi"]) as server:
        backup = tp.LLM(base_url=server.base_url)
        llm = tp.LLM(base_url=server.base_url, stages=[tp.Fallback(backup)])
        async with backup, llm:
            await llm.with_options(api_key=KEY, auth=lambda _: {"x-signature": KEY}).invoke("Hi")
    assert [KEY in str(request.headers) for request in server.requests] == [True, False]


async def test_a_slow_function_counts_against_the_timeout_and_blocks_no_loop():
    release, ticks = threading.Event(), []

    async def tick():
        while not release.is_set():
            ticks.append(await anyio.sleep(0.01))

    llm = FakeLLM(["unused"], api_key=lambda: release.wait(30), timeout=0.3)
    async with anyio.create_task_group() as group:
        group.start_soon(tick)
        started = time.monotonic()
        error = await failure_of(llm.invoke("Hi"), tp.RetryableProviderError)
        release.set()
    assert time.monotonic() - started < 5 and len(ticks) > 3
    assert "api_key function" in str(error) and llm.requests == []


@pytest.mark.parametrize(
    ("options", "kind", "words"),
    [
        (
            {"api_key": lambda: {}["vault"]},
            tp.ProviderError,
            "not sent: the api_key function raised KeyError",
        ),
        (
            {"api_key": KEY, "auth": lambda r: int(r.headers["authorization"])},
            tp.ProviderError,
            "auth function",
        ),
        ({"api_key": lambda: None}, tp.ConfigError, "must be a str"),
        ({"api_key": lambda: ""}, tp.ConfigError, "empty"),
        ({"api_key": lambda: f"{KEY}\r\nx-admin: 1"}, tp.ConfigError, "line break"),
        ({"auth": lambda _: {"x": f"{KEY}\nx: 1"}}, tp.ConfigError, "line break"),
        ({"auth": lambda _: {"content-length": "1"}}, tp.ConfigError, "sets this header"),
        ({"auth": lambda _: KEY}, tp.ConfigError, "mapping"),
    ],
)
async def test_a_function_that_fails_sends_nothing(options, kind, words):
    llm = FakeLLM(["unused"], **options)
    error = await failure_of(llm.invoke("Hi"), kind)
    assert words in str(error) and llm.requests == []
    assert KEY not in "".join(traceback.format_exception(error))


@pytest.mark.parametrize("supplier", ["str", "function", "auth"])
async def test_plain_http_needs_permission(supplier):
    url, options = "http://model.cluster.test/v1", SUPPLIERS[supplier]
    for make in (
        lambda: tp.LLM(base_url=url, **options),
        lambda: tp.LLM(base_url=url).with_options(**options),
        lambda: tp.Jev(base_url=url, **options),
    ):
        with pytest.raises(tp.ConfigError, match="plain http"):
            make()
    assert KEY in str((await refusal(url, insecure_http=True, **options))[0].raw)


async def test_jev_takes_a_key_from_code():
    transport = httpx.MockTransport(
        lambda r: httpx.Response(401, text=r.headers["authorization"] + "?")
    )
    jev = tp.Jev(api_key=lambda: KEY, transport=transport)
    error = await failure_of(jev.decide("x", {"q": tp.NoulQuestion("Is it?")}))
    assert str(error).endswith("Bearer [redacted]?")


async def test_a_view_changes_only_itself_and_shares_the_connections():
    with ScriptedServer(lambda _: "Hi") as server:
        async with tp.LLM(
            "m", base_url=server.base_url, api_key="first", max_output_tokens=50
        ) as llm:
            async with llm.with_options("other", api="messages", api_key="second") as view:
                await view.invoke("Hi")
            await llm.with_options(api_key_env=False).invoke("Hi")
            await llm.invoke("Hi")
    keys = [r.headers.get("authorization") or r.headers.get("x-api-key") for r in server.requests]
    assert keys == ["second", None, "Bearer first"] and server.connections == 1
    assert [r.body["model"] for r in server.requests] == ["other", "m", "m"]
    assert (server.requests[0].body["max_tokens"], view.info.api) == (50, "messages")


@pytest.mark.parametrize(
    "options",
    [
        {"base_url": URL},
        {"transport": "httpx"},
        {"tls": None},
        {"api_key": None},
        {"timeout": 0},
        {"timout": 1},
    ],
)
def test_what_a_view_cannot_take(options):
    with pytest.raises(tp.ConfigError, match=next(iter(options))):
        tp.LLM(api_key=KEY).with_options(**options)


def test_a_blocking_view():
    with ScriptedServer(["Hi"]) as server, tp.BlockingLLM(tp.LLM(base_url=server.base_url)) as llm:
        llm.with_options(api_key=KEY).invoke("Hi")
    assert server.requests[0].headers["authorization"] == f"Bearer {KEY}"


@pytest.mark.parametrize("kind", ["views", "one function"])
async def test_a_429_holds_back_only_the_callers_with_that_key(kind):
    tenant = ContextVar("tenant")
    slow_down = RawReply(b"", 429, {"retry-after": "30"})
    llm = FakeLLM([slow_down, "Hi", "Hi"], stages=[tp.Limit(1)], api_key=tenant.get)

    async def ask(key):
        tenant.set(key)
        return await (llm.with_options(api_key=key) if kind == "views" else llm).invoke("Hi")

    await failure_of(ask("a"))
    with anyio.fail_after(10):
        async with anyio.create_task_group() as group:
            group.start_soon(ask, "a")  # It waits, and must not keep the one slot meanwhile.
            await anyio.sleep(0.1)
            await ask("b")
            assert len(llm.requests) == 2
            group.cancel_scope.cancel()


@transports
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_1000_tenants_share_100_connections(transport, anyio_backend):
    def script(request):
        key, number = request.headers["authorization"], int(request.body["input"][0]["content"])
        assert key == f"Bearer {KEY}-{number:04}"
        return RawReply(key.encode(), 401) if number % 10 == 0 else Reply(str(number), stall=0.002)

    async def work(llm, numbers):
        for number in numbers:
            call = llm.with_options(api_key=f"{KEY}-{number:04}").invoke(str(number))
            if number % 10:
                assert (await call).text == str(number)
            else:
                assert str(await failure_of(call)).endswith(": Bearer [redacted]")

    with ScriptedServer(script) as server:
        async with (
            tp.LLM(base_url=server.base_url, transport=transport) as llm,
            anyio.create_task_group() as group,
        ):
            for first in range(100):
                group.start_soon(work, llm, range(first * 10, first * 10 + 10))
    # A connection is dropped if the end of its reply is late, as it can be on a busy machine.
    assert len(server.requests) == 1000 and server.connections < 300


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_memory_stays_flat_when_keys_never_repeat(anyio_backend):
    def handle(sock):
        for number in itertools.count():
            read_request(sock)
            refusal = sized(b"no", b"HTTP/1.1 429 No\r\nretry-after: 0.001\r\n")
            sock.sendall(sized(answer(streaming=False)) if number % 2 else refusal)

    async def memory_after(llm, count):
        for _ in range(count):
            await llm.with_options(api_key=next(keys)).invoke("Hi")
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    keys = (f"{KEY}-{number}" for number in itertools.count())
    with RawServer(handle) as server:
        async with tp.LLM(base_url=server.base_url, stages=[tp.Retry(), tp.Limit()]) as llm:
            tracemalloc.start()
            try:
                before, after = await memory_after(llm, 100), await memory_after(llm, 400)
            finally:
                tracemalloc.stop()
    assert after - before < 400 * 100


@transports
@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
async def test_mutual_tls(transport, version):
    def handle(sock):
        session = server_tls.wrap_socket(
            sock.dup(), server_side=True, do_handshake_on_connect=False
        )
        with session:
            try:
                session.do_handshake()
            except ssl.SSLError:
                while sock.recv(9999):  # Closing with the request unread would wipe out the alert.
                    pass
                return
            read_request(session)
            session.sendall(sized(answer()))

    authority = trustme.CA()
    server_tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(server_tls)
    authority.configure_trust(server_tls)
    server_tls.verify_mode, server_tls.maximum_version = ssl.CERT_REQUIRED, version
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authority.configure_trust(tls)
    with RawServer(handle) as server:
        async with tp.LLM(
            base_url=f"https://{server.address}/v1", tls=tls, transport=transport
        ) as llm:
            error = await failure_of(llm.invoke("Hi"))
            assert "client certificate" in str(error) and not tp.is_transient(error)
            authority.issue_cert("client.test").configure_cert(tls)
            assert (await llm.invoke("Hi")).text == "Hello there"


def test_a_tenant_with_no_key_does_not_get_the_operators(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "the-operators-key")
    with pytest.raises(tp.ConfigError, match="api_key is None"):
        tp.LLM().with_options(api_key=None)


def signing(value):
    return lambda request: {"authorization": value}


@pytest.mark.parametrize(
    ("own", "tenants", "sent"),
    [
        ({"auth": signing("operator")}, {"api_key": "tenant"}, {"x-api-key": "tenant"}),
        ({"api_key": "operator"}, {"auth": signing("tenant")}, {"authorization": "tenant"}),
        ({"headers": {"Api-Key": "operator"}}, {"api_key": "tenant"}, {"x-api-key": "tenant"}),
        ({"api_key": "operator"}, {"headers": {"Authorization": "t"}}, {"authorization": "t"}),
        ({"auth": signing("operator")}, {"api_key_env": False}, {}),
        (
            {"api_key": "operator", "auth": signing("for a gateway")},
            {"api_key": "tenant"},
            {"x-api-key": "tenant", "authorization": "for a gateway"},
        ),
    ],
)
async def test_a_views_credentials_replace_its_parents(own, tenants, sent):
    with ScriptedServer(["Hi"]) as server:
        async with tp.LLM(api="messages", base_url=server.base_url, **own) as llm:
            await llm.with_options(**tenants).invoke("Hi")
    headers = server.requests[0].headers
    assert {n: v for n, v in headers.items() if "key" in n or "auth" in n} == sent


@pytest.mark.parametrize(
    "options",
    [
        {"auth": signing(f"DPoP {KEY}")},
        {"auth": lambda request: {"cookie": f"theme=dark; session={KEY}"}},
        {"base_url": f"https://llm.test/v1?key={KEY}"},
    ],
)
async def test_a_token_inside_a_header_or_the_query_is_a_secret(options):
    transport = httpx.MockTransport(lambda _: httpx.Response(400, text=f"bad {KEY}"))
    llm = tp.LLM(**{"base_url": "https://llm.test/v1", "transport": transport} | options)
    assert str(await failure_of(llm.invoke("Hi"))).endswith("bad [redacted]")


async def test_a_failed_refresh_does_not_show_the_old_token():
    tokens = iter([KEY])

    async def refresh():
        if token := next(tokens, None):
            return token
        raise RuntimeError(f"{KEY} has expired")

    with ScriptedServer(["Hi"]) as server:
        async with tp.LLM(base_url=server.base_url, api_key=refresh) as llm:
            await llm.invoke("Hi")
            assert str(await failure_of(llm.invoke("Hi"))).endswith("[redacted] has expired")


async def test_validate_does_not_pass_on_an_echoed_key():
    with ScriptedServer([f"It is {KEY}"]) as server:
        async with tp.LLM(
            base_url=server.base_url, api_key=KEY, stages=[tp.Validate(tp.Usage, 1)]
        ) as llm:
            error = await failure_of(llm.invoke("Hi"))
    assert error.raw == error.partial.text == "It is [redacted]"


@pytest.mark.parametrize(
    ("value", "served"),
    [("anthropic", "anthropic/claude"), ("claude-2026-09-29", "claude-2026-09-29")],
)
async def test_a_routing_header_does_not_hide_the_models_name(value, served):
    body = {"model": served, "output": []}
    transport = httpx.MockTransport(lambda _: httpx.Response(200, json=body))
    options = {"base_url": "https://llm.test/v1", "transport": transport}
    llm = tp.LLM("anthropic/claude", headers={"x-route": value}, **options)
    assert (await llm.invoke("Hi")).model == served


async def test_a_hold_does_not_pass_to_a_new_tenants_signer():
    def answer(request):
        if request.headers["authorization"] == "0":
            return httpx.Response(429, headers={"retry-after": "600"})
        return httpx.Response(200, json={"output": []})

    options = {"base_url": "https://llm.test/v1", "transport": httpx.MockTransport(answer)}
    llm = tp.LLM(stages=[tp.Limit(10)], **options)
    assert (await failure_of(llm.with_options(auth=signing("0")).invoke("Hi"))).status == 429
    gc.collect()  # Python may now give the first signer's id to another.
    views = [llm.with_options(auth=signing(str(n))) for n in range(1, 200)]
    assert [(await view.invoke("Hi")).finish for view in views] == ["stop"] * 199
