"""One contract for the direct transport and for httpx's, each on asyncio and on trio."""

import functools
import gzip
import shutil
import socket
import subprocess
import threading
import time

import anyio
import httpx
import httpx2
import pytest
import trustme

import turnpipe as tp
from sockets import (
    CHUNKED,
    HEAD,
    ManualTls,
    RawServer,
    answer,
    chunked,
    read_head,
    read_request,
    replying,
    reset,
    sized,
)
from support import PARIS, events_of, eventually, plain, respond, text_of
from turnpipe.testing import RawReply, Reply, ScriptedServer
from turnpipe_wire.http.direct import connection

BODY = answer()
GZIP = HEAD + b"Content-Encoding: gzip\r\n"


@pytest.fixture(autouse=True, params=["direct", "httpx"])
def route(request, monkeypatch):
    """Every LLM that a test of this file makes has this transport."""
    if request.param == "httpx":
        monkeypatch.setattr(tp, "LLM", functools.partial(tp.LLM, transport="httpx"))
    return request.param


direct_only = pytest.mark.parametrize("route", ["direct"], indirect=True)


async def ask(base_url, request="Hi", streaming=True, **options):
    async with tp.LLM(base_url=base_url, **options) as llm:
        return await respond(llm, request, streaming)


async def failure(base_url, request="Hi", **options):
    with pytest.raises(tp.ProviderError) as caught:
        await ask(base_url, request, **options)
    return caught.value


@pytest.mark.parametrize(
    "pieces",
    [
        [CHUNKED, chunked(BODY[:99]), chunked(BODY[99:]), b"0\r\nx-trailer: 1\r\n\r\n"],
        [sized(BODY)],
        [HEAD, b"\r\n", BODY],
        [b"HTTP/1.0 200 OK\r\n\r\n", answer(streaming=False)],
        [
            b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Hints\r\ncontent-encoding: br\r\n\r\n",
            sized(BODY),
        ],
        [sized(gzip.compress(BODY), GZIP)],
        [sized(gzip.compress(BODY[:99]) + gzip.compress(BODY[99:]), GZIP)],
        [bytes([byte]) for byte in sized(BODY)],
    ],
    ids=["chunked", "sized", "until close", "1.0", "1xx", "gzip", "gzip members", "bytewise"],
)
async def test_framings(pieces):
    with replying(*pieces) as server:
        assert (await ask(server.base_url)).text == "Hello there"


@pytest.mark.parametrize(
    ("reply", "status", "kind"),
    [
        (b"", 0, tp.RetryableProviderError),
        (b"SSH-2.0-server\r\n\r\n", 0, tp.RetryableProviderError),
        (HEAD + b"x: " + b"y" * 2_000_000, 0, tp.RetryableProviderError),
        (sized(BODY)[:-900], 200, tp.RetryableProviderError),
        (CHUNKED + chunked(BODY[:900]), 200, tp.RetryableProviderError),
        (CHUNKED + chunked(BODY[:900]) + b"zz\r\n", 200, tp.RetryableProviderError),
        (HEAD + b"\r\n" + BODY[:900], 200, tp.TruncatedStreamError),
        (sized(gzip.compress(BODY)[:200], GZIP), 200, tp.TruncatedStreamError),
        (sized(BODY, GZIP), 200, tp.ProviderError),
        (
            sized(gzip.compress(gzip.compress(BODY)), HEAD + b"content-encoding: gzip, gzip\r\n"),
            200,
            tp.ProviderError,
        ),
    ],
    ids=range(10),
)
async def test_broken_framings(reply, status, kind):
    with replying(reply) as server:
        error = await failure(server.base_url)
    assert (type(error), error.status) == (kind, status)


@pytest.mark.parametrize("phase", ["accept", "request", "head", "body"])
async def test_a_reset_is_retryable_and_the_request_is_not_sent_again(phase):
    def handle(sock):
        if phase != "accept":
            read_request(sock)
            sock.sendall(
                {"request": b"", "head": HEAD, "body": CHUNKED + chunked(BODY[:900])}[phase]
            )
            time.sleep(0.2)
        reset(sock)

    with RawServer(handle) as server:
        error = await failure(server.base_url)
    assert type(error) is tp.RetryableProviderError
    assert (error.status, server.connections) == (200 if phase == "body" else 0, 1)


async def test_a_reset_after_the_terminal_signal_is_no_failure():
    def handle(sock):
        read_request(sock)
        sock.sendall(CHUNKED + chunked(BODY))
        time.sleep(0.05)
        reset(sock)

    with RawServer(handle) as server:
        assert (await ask(server.base_url)).text == "Hello there"


@pytest.mark.parametrize("secure", [False, True])
async def test_an_early_413_during_a_large_upload(route, anyio_backend, authority, secure):
    if route == "httpx" and (secure or anyio_backend == "asyncio"):
        pytest.skip("httpx reports a failed connection: it cannot read after a failed write")

    def handle(sock):
        read_head(sock)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        sock.sendall(sized(b"too big", b"HTTP/1.1 413 Too Large\r\n"))

    with RawServer(handle, authority("127.0.0.1") if secure else None) as server:
        for _ in range(5):
            error = await failure(server.base_url, "x" * 20_000_000)
            assert (type(error), error.status) == (tp.ProviderError, 413)


@direct_only
@pytest.mark.parametrize(
    ("said", "status"), [(sized(b"no", b"HTTP/1.1 413 No\r\n"), 413), (b"", 0)]
)
async def test_a_server_that_stops_reading_an_upload_and_stays(said, status):
    done = threading.Event()

    def handle(sock):
        read_head(sock)
        time.sleep(0.05)
        sock.sendall(said) if said else sock.shutdown(socket.SHUT_WR)
        done.wait(30)

    with RawServer(handle) as server:
        error = await failure(server.base_url, "x" * 20_000_000, timeout=20)
        done.set()
    assert error.status == status and error.code != "timeout"


@direct_only
async def test_closing_the_llm_at_any_moment_of_a_call_leaves_nothing_open():
    async def call(llm):
        assert (await respond(llm)).text == "Hi"

    with ScriptedServer(lambda _: "Hi") as server:
        for turns in range(12):
            llm = tp.LLM(base_url=server.base_url)
            async with anyio.create_task_group() as group:
                group.start_soon(call, llm)
                for _ in range(turns):
                    await anyio.lowlevel.checkpoint()
                await llm.aclose()
            await llm.aclose()
            await eventually(lambda: server.open_connections == 0)
        assert server.connections


async def test_connections_are_reused(api, streaming):
    with ScriptedServer(["a", tp.ProviderError("no", status=400), "b", "c"]) as server:
        async with tp.LLM(api=api, base_url=server.base_url) as llm:
            assert (await respond(llm, "Hi", streaming)).text == "a"
            with pytest.raises(tp.ProviderError):
                await respond(llm, "Hi", streaming)
            assert [(await respond(llm, "Hi", streaming)).text for _ in "bc"] == ["b", "c"]
        assert server.connections == 1
        await eventually(lambda: server.open_connections == 0)


async def test_no_reuse_after_a_stream_from_a_server_known_to_close_then():
    with ScriptedServer(lambda _: RawReply(BODY, headers={"Server": "llama.cpp"})) as server:
        async with tp.LLM(base_url=server.base_url) as llm:
            assert await respond(llm) == await respond(llm)
    assert server.connections == 2


async def test_there_is_no_hidden_cap_on_streams():
    opened = []

    async def hold(llm):
        async with llm.stream("Hi"):
            opened.append(1)
            await anyio.sleep_forever()

    with ScriptedServer(lambda _: Reply("a b", stall=60, stall_after=1)) as server:
        async with tp.LLM(base_url=server.base_url) as llm, anyio.create_task_group() as group:
            for _ in range(150):
                group.start_soon(hold, llm)
            await eventually(lambda: len(opened) == 150, 30)
            group.cancel_scope.cancel()


async def test_a_connection_that_the_server_closed_while_idle_is_not_used():
    may_close = threading.Event()

    def handle(sock):
        read_request(sock)
        sock.sendall(sized(BODY))
        may_close.wait(10)

    with RawServer(handle) as server:
        async with tp.LLM(base_url=server.base_url) as llm:
            await respond(llm)
            may_close.set()
            while not server.closed:  # The event loop is blocked, as by a slow tool.
                time.sleep(0.01)
            assert (await respond(llm)).text == "Hello there"


@pytest.mark.parametrize("delay", [0, 0.02])
async def test_leftover_bytes_never_reach_another_call(delay):
    def handle(sock):
        read_request(sock)
        first, second = sized(answer("mine")), sized(answer("stray"))
        sock.sendall(first if delay else first + second)
        time.sleep(delay)
        sock.sendall(second if delay else b"")
        strays.append(1)
        read_request(sock)

    strays = []
    with RawServer(handle) as server:
        async with tp.LLM(base_url=server.base_url) as llm:
            for count in 1, 2:
                assert (await respond(llm)).text == "mine"
                await eventually(lambda count=count: len(strays) == count)


class Wrapping(httpx.AsyncHTTPTransport):
    """Hides httpcore's stream behind one of its own, as a logging transport might."""

    class Stream(httpx.AsyncByteStream):
        def __init__(self, inner):
            self.inner, self.aclose = inner, inner.aclose

        def __aiter__(self):
            return aiter(self.inner)

    async def handle_async_request(self, request):
        response = await super().handle_async_request(request)
        response.stream = self.Stream(response.stream)
        return response


@direct_only
@pytest.mark.parametrize("kind", [Wrapping, httpx2.AsyncHTTPTransport])
async def test_leftover_bytes_never_reach_another_call_through_a_given_transport(kind):
    def handle(sock):
        read_request(sock)
        sock.sendall(sized(answer("mine")) + sized(answer("stray")))
        read_request(sock)

    with RawServer(handle) as server:
        async with kind() as transport:
            llm = tp.LLM(base_url=server.base_url, transport=transport)
            assert [(await respond(llm)).text for _ in range(2)] == ["mine", "mine"]


@direct_only
async def test_a_transport_of_httpx2():
    with ScriptedServer(["a", "b", Reply("c d", cut_after=1, reset=True)]) as server:
        async with httpx2.AsyncHTTPTransport() as transport:
            llm = tp.LLM(base_url=server.base_url, transport=transport)
            assert [(await respond(llm)).text for _ in range(2)] == ["a", "b"]
            with pytest.raises(tp.RetryableProviderError, match="connection failed"):
                await respond(llm)
    assert server.connections == 1


async def test_tls(authority):
    with ScriptedServer(["a", Reply("x" * 500_000)], tls=authority("127.0.0.1")) as server:
        async with tp.LLM(base_url=server.base_url) as llm:
            assert [len((await respond(llm)).text) for _ in range(2)] == [1, 500_000]
    assert server.connections == 1


async def test_tls_records_that_come_together_or_in_pieces(authority):
    tls = authority("127.0.0.1")

    def handle(sock):
        session = ManualTls(sock, tls)
        for size in 1_000_000, 7:
            session.read_request()
            records = b"".join(map(session.encrypt, sized(BODY).splitlines(keepends=True)))
            for start in range(0, len(records), size):
                sock.sendall(records[start : start + size])

    with RawServer(handle) as server:
        async with tp.LLM(base_url=server.base_url.replace("http", "https")) as llm:
            assert [(await respond(llm)).text for _ in range(2)] == ["Hello there"] * 2
    assert server.connections == 1


@pytest.mark.parametrize("ending", ["close_notify", "close", "garbage"])
async def test_a_body_that_ends_with_its_tls_session(authority, ending):
    def handle(sock):
        read_request(sock)
        sock.sendall(HEAD + b"\r\n" + BODY[:900])
        time.sleep(0.05)
        if ending == "close_notify":
            sock.unwrap()
        elif ending == "garbage":
            socket.socket.sendall(sock, BODY[900:])

    with RawServer(handle, authority("127.0.0.1")) as server:
        error = await failure(server.base_url)
    assert error.status == 200
    assert isinstance(error, tp.RetryableProviderError | tp.TruncatedStreamError)


async def test_a_large_upload_over_tls(authority):
    with ScriptedServer(["Hi"], tls=authority("127.0.0.1")) as server:
        assert (await ask(server.base_url, "é" * 3_000_000)).text == "Hi"
    assert server.requests[0].body["input"][0]["content"] == "é" * 3_000_000


async def test_https_to_a_server_that_speaks_plain_http():
    def handle(sock):
        sock.recv(9999)
        sock.sendall(sized(b"", b"HTTP/1.1 400 Bad Request\r\n"))

    with RawServer(handle) as server:
        error = await failure(server.base_url.replace("http", "https"))
    assert type(error) is tp.ProviderError and "http://" in str(error)


@direct_only
async def test_a_handshake_that_stalls_times_out_and_is_closed():
    with RawServer(lambda sock: sock.makefile("rb").read()) as server:
        error = await failure(server.base_url.replace("http", "https"), timeout=0.2)
        assert (type(error), error.status) == (tp.RetryableProviderError, 0)
        await eventually(lambda: server.closed == 1)


@direct_only
async def test_idle_connections_expire(monkeypatch):
    monkeypatch.setattr(connection, "KEEP_ALIVE", 0.1)
    with ScriptedServer(lambda _: Reply("a", pace=0.05)) as server:
        async with tp.LLM(base_url=server.base_url) as llm:
            async with anyio.create_task_group() as group:
                for _ in range(3):
                    group.start_soon(respond, llm)
            await anyio.sleep(0.15)
            async with llm.stream("Hi"):
                await eventually(lambda: server.open_connections == 1)
    assert server.connections == 4


@pytest.mark.parametrize("fault", ["host", "issuer"])
async def test_a_bad_certificate_is_refused_for_good(authority, fault):
    tls = authority("other.test") if fault == "host" else authority("127.0.0.1", trustme.CA())
    with ScriptedServer(["Hi"], tls=tls) as server:
        error = await failure(server.base_url)
    assert (type(error), error.status, server.requests) == (tp.ProviderError, 0, [])
    assert "TLS" in str(error)


async def test_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    with ScriptedServer(["Hi"], host="::1") as server:
        assert (await ask(server.base_url)).text == "Hi"
    assert server.requests[0].headers["host"].startswith("[::1]:")


NGINX = """
daemon off; master_process off; pid nginx.pid; error_log error.log; events {{}}
http {{
  access_log off; client_body_temp_path .; proxy_temp_path .; client_max_body_size 1m;
  fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
  server {{
    listen 127.0.0.1:{port}; gzip on; gzip_types *;
    location /v1 {{ proxy_pass {upstream}; proxy_http_version 1.1; proxy_buffering off; }}
  }}
}}
"""


@pytest.mark.skipif(not shutil.which("nginx"), reason="nginx is not installed")
async def test_through_nginx(tmp_path, api):
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    good = Reply("a b c", calls=[PARIS], pace=0.002)
    script = [
        good,
        good,
        good,
        Reply("a b c", cut_after=2, reset=True),
        Reply("a b", stall=60, stall_after=1),
    ]
    url = f"http://127.0.0.1:{port}/v1"
    with ScriptedServer(script) as server:
        (tmp_path / "nginx.conf").write_text(NGINX.format(port=port, upstream=server.base_url))
        with subprocess.Popen(
            ["nginx", "-p", tmp_path, "-c", "nginx.conf", "-e", "error.log"]
        ) as nginx:
            try:
                await eventually((tmp_path / "nginx.pid").exists)
                for options in {}, {"streaming": False}, {"headers": {"accept-encoding": "gzip"}}:
                    assert plain((await ask(url, api=api, **options)).tool_calls) == [PARIS]
                assert (await failure(url, api=api)).status == 200
                async with tp.LLM(api=api, base_url=url, idle_timeout=0.5) as llm:
                    with pytest.raises(tp.RetryableProviderError, match="idle_timeout"):
                        await events_of(llm, into=(events := []))
                assert text_of(events) == "a"
                error = await failure(url, "x" * 5_000_000, api=api)
                assert error.status == 413 and "<" not in str(error)
            finally:
                nginx.terminate()
