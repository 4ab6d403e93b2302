import gzip
import json

import pytest

import turnpipe as tp
from sockets import answer
from support import PARIS, ROOT, URL, events_of
from turnpipe.testing import Cassette, CassetteError, RawReply, Reply, ScriptedServer


async def outcomes(llm, count):
    found = []
    for n in range(count):
        try:
            found.append(await (llm.invoke("Hi") if n == 0 else events_of(llm)))
        except tp.ProviderError as error:
            found.append((type(error), error.status, error.retry_after))
    return found


async def test_a_replay_equals_its_recording(tmp_path, api):
    script = [
        "Plain é",
        Reply("a\u2028 b", reasoning="Hm", calls=[PARIS], split=7),
        tp.ProviderError("slow", status=429, retry_after=3),
        Reply("a b", cut_after=1),
        Reply("a b", cut_after=1, reset=True, pace=0.02),
        RawReply(b"data: \xff\r\n\r\n"),
    ]
    path = tmp_path / "new" / "calls.json"
    with ScriptedServer(script) as server:
        recorded = await outcomes(
            tp.LLM(api=api, base_url=server.base_url, transport=Cassette(path)), 6
        )
    assert recorded[0].text == "Plain é" and "Plain é" in path.read_text("utf-8")
    assert recorded[3][0] is tp.TruncatedStreamError and recorded[4][0] is tp.RetryableProviderError

    path.write_bytes(
        b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n")
    )  # As Windows saves it.
    llm = tp.LLM(api=api, base_url=server.base_url, transport=Cassette(path))
    assert await outcomes(llm, 6) == recorded
    with pytest.raises(CassetteError, match="fewer times"):
        await llm.invoke("Hi")
    with pytest.raises(CassetteError, match=r'(?s)\n- .*"Hi".*\n\+ .*"Ho"'):
        await llm.invoke("Ho")


async def test_no_key_is_written(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-SECRET-1")
    echo = RawReply(
        gzip.compress(answer("sk-SECRET-1 SECRET-two")),
        200,
        {"content-encoding": "gzip", "x-request-id": "sk-SECRET-1", "set-cookie": "SECRET"},
    )
    path = tmp_path / "calls.json"
    with ScriptedServer([echo]) as server:
        llm = tp.LLM(
            base_url=f"{server.base_url}?key=SECRET",
            headers={"x-a": "SECRET-two"},
            transport=Cassette(path),
        )
        assert "SECRET" in (await llm.invoke("My key is sk-SECRET-1")).text
    assert "SECRET" not in path.read_text()


async def test_the_first_format_replays():
    llm = tp.LLM(
        "m", base_url=URL, transport=Cassette(ROOT / "tests/formats/cassette-1.json", "replay")
    )
    assert (await events_of(llm))[-1].response.text == "Hello there."


def test_a_bad_file_is_named(tmp_path):
    with pytest.raises(tp.ConfigError, match="cannot read"):
        Cassette(tmp_path / "a.json", "replay")
    (tmp_path / "a.json").write_text(json.dumps({"cassette": 2, "exchanges": []}))
    with pytest.raises(tp.ConfigError, match="format 1"):
        Cassette(tmp_path / "a.json")


async def test_a_short_key_in_an_error_goes_and_a_common_word_stays(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-1234")
    with ScriptedServer(["Your assistant.", tp.ProviderError("sk-1234?", status=401)]) as server:
        cassette, headers = Cassette(tmp_path / "a.json"), {"x-title": "Travel assistant"}
        await outcomes(tp.LLM(base_url=server.base_url, headers=headers, transport=cassette), 2)
    text = cassette.path.read_text()
    assert "Your assistant." in text and "sk-1234" not in text


async def test_a_header_added_around_the_cassette_is_sent_and_not_written(tmp_path):
    class Signing(Cassette):
        async def handle_async_request(self, request):
            request.headers["x-token"] = "fresh-token"
            return await super().handle_async_request(request)

    path = tmp_path / "tape.json"
    with ScriptedServer(["Hi"]) as server:
        await tp.LLM(base_url=server.base_url, transport=Signing(path)).invoke("Hi")
    assert server.requests[0].headers["x-token"] == "fresh-token"
    assert "fresh-token" not in path.read_text()
