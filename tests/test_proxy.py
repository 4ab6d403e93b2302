"""HTTPS_PROXY: a tunnel that never sees a key, and whose words never pass for the server's."""

import base64
import select
import socket
import traceback
from urllib.parse import urlsplit

import pytest

import turnpipe as tp
from sockets import HEAD, ManualTls, RawServer, answer, read_head, sized
from support import eventually, respond
from turnpipe.testing import Cassette, ScriptedServer

URL = "https://model.test/v1"


def tunnel_to(server, heads, greeting=HEAD + b"\r\n", tls=None):
    def tunnel(client):
        heads.append(read_head(client))
        with socket.create_connection(("127.0.0.1", urlsplit(server.base_url).port)) as upstream:
            client.sendall(greeting)
            while data := (source := select.select([client, upstream], [], [])[0][0]).recv(99999):
                (upstream if source is client else client).sendall(data)

    return RawServer(tunnel, tls)


@pytest.mark.parametrize("scheme", ["", "http://", "https://"])
async def test_calls_share_a_tunnel_that_sees_no_key(authority, monkeypatch, scheme):
    heads, long = [], "word " * 50_000
    tls = authority("127.0.0.1") if scheme == "https://" else None
    with (
        ScriptedServer(["Hi", long], tls=authority("model.test")) as server,
        tunnel_to(server, heads, tls=tls) as proxy,
    ):
        monkeypatch.setenv("HTTPS_PROXY", f"{scheme}me:p%40ss@{proxy.address}")
        monkeypatch.setenv("OPENAI_API_KEY", "sk-tunnelled")
        async with tp.LLM(base_url=URL) as llm:
            assert (await respond(llm)).text == "Hi"
            assert (await llm.invoke("Hi")).text == long
        await eventually(lambda: proxy.closed == 1)
    assert heads == [
        b"CONNECT model.test:443 HTTP/1.1\r\nhost: model.test:443\r\n"
        b"proxy-authorization: Basic %b\r\n\r\n" % base64.b64encode(b"me:p@ss")
    ]
    assert server.requests[0].headers["authorization"] == "Bearer sk-tunnelled"
    assert "proxy-authorization" not in server.requests[0].headers


@pytest.mark.parametrize(
    "greeting",
    [
        b"HTTP/1.0 200 Connection established\n\n",
        sized(b"", HEAD + b"transfer-encoding: chunked\r\n"),
        sized(answer("forged")),
    ],
    ids=["bare line feeds", "framed twice", "with a body"],
)
async def test_a_proxys_greeting_is_not_the_reply(authority, monkeypatch, greeting):
    with (
        ScriptedServer(["Hi"], tls=authority("model.test")) as server,
        tunnel_to(server, [], greeting) as proxy,
    ):
        monkeypatch.setenv("HTTPS_PROXY", proxy.address)
        async with tp.LLM(base_url=URL) as llm:
            assert (await respond(llm)).text == "Hi"


@pytest.mark.parametrize("whose", ["server", "proxy"])
async def test_both_certificates_are_checked(authority, monkeypatch, whose):
    hosts = ("127.0.0.1", "127.0.0.1") if whose == "server" else ("model.test", "model.test")
    with (
        ScriptedServer(["Hi"], tls=authority(hosts[0])) as server,
        tunnel_to(server, [], tls=authority(hosts[1])) as proxy,
    ):
        monkeypatch.setenv("HTTPS_PROXY", proxy.base_url)
        async with tp.LLM(base_url=URL) as llm:
            with pytest.raises(tp.ProviderError, match="TLS failed") as caught:
                await respond(llm)
    assert server.requests == []
    assert ("HTTPS_PROXY" in str(caught.value)) == (whose == "proxy")


@pytest.mark.skipif(not hasattr(socket, "TCP_CORK"), reason="this system has no TCP_CORK")
async def test_a_reply_that_comes_with_the_end_of_an_https_tunnel(authority, monkeypatch):
    def proxy_and_server(client):
        read_head(client)
        client.sendall(HEAD + b"\r\n")
        session = ManualTls(client, authority("model.test"))
        session.read_request()
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, 1)  # One segment for both.
        client.sendall(session.encrypt(sized(answer())))
        client.unwrap()

    with RawServer(proxy_and_server, authority("127.0.0.1")) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", proxy.base_url)
        async with tp.LLM(base_url=URL) as llm:
            assert (await respond(llm)).text == "Hello there"


@pytest.mark.parametrize("transport", [None, "httpx"])
async def test_a_refusal_names_the_proxy_and_not_its_password(monkeypatch, transport):
    def refuse(client):
        read_head(client)
        client.sendall(sized(b"Who are you?", b"HTTP/1.1 407 Login Needed\r\n"))
        client.recv(1)

    with RawServer(refuse) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", f"me:hunter2@{proxy.address}")
        async with tp.LLM(base_url=URL, transport=transport) as llm:
            with pytest.raises(tp.ProviderError, match=r"HTTPS_PROXY.*407") as caught:
                await respond(llm)
            await eventually(lambda: proxy.closed == 1)
    assert not tp.is_transient(caught.value)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


async def test_a_cassette_records_through_the_proxy(authority, monkeypatch, tmp_path):
    with (
        ScriptedServer(["Hi"], tls=authority("model.test")) as server,
        tunnel_to(server, []) as proxy,
    ):
        monkeypatch.setenv("HTTPS_PROXY", proxy.address)
        llm = tp.LLM(base_url=URL, transport=Cassette(tmp_path / "tape.json"))
        assert (await respond(llm)).text == "Hi"
        await eventually(lambda: proxy.closed == 1)


async def test_loopback_and_no_proxy_hosts_go_direct(authority, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "socks5://127.0.0.1:1")
    with pytest.raises(tp.ConfigError, match="HTTPS_PROXY"):
        tp.LLM(base_url=URL)
    with ScriptedServer(["Hi"], tls=authority("127.0.0.1")) as server:
        async with tp.LLM(base_url=server.base_url) as llm:
            assert (await respond(llm)).text == "Hi"
    monkeypatch.setenv("NO_PROXY", "a.test, .model.test")
    assert tp.LLM(base_url="https://api.model.test/v1").info.endpoint == "https://api.model.test"
