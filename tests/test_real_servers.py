"""End to end with Ollama and llama.cpp. The model is tiny, so its prompts spell out each call."""

import os
import re
import signal
import subprocess
from dataclasses import dataclass
from pathlib import Path

import msgspec
import pytest

import turnpipe as tp
from support import APIS, ROOT, WEATHER, cli, from_environment, respond, text_of

SERVERS = ("OLLAMA_BASE_URL", "LLAMACPP_BASE_URL")
TWO_CALLS = 'Call get_weather with city "Paris". Call get_weather with city "Rome".'
# Where a server obeys a JSON Schema.
SCHEMA_APIS = {"OLLAMA_BASE_URL": APIS[:2], "LLAMACPP_BASE_URL": ["chat_completions"]}
every_server = pytest.mark.parametrize("server", SERVERS)


@pytest.fixture
def anyio_backend():
    return "asyncio"


def setting(name):
    return from_environment(name, "real servers")


def connect(server, api, model="LOCAL_MODEL", **options):
    return tp.LLM(setting(model), api=api, base_url=setting(server), **options)


@every_server
async def test_text_and_a_length_cut(server, api, streaming):
    async with connect(server, api) as llm:
        hello = await respond(llm, "Say hello.", streaming)
        cut = await respond(
            llm, tp.LLMRequest("Tell me a long story.", max_output_tokens=6), streaming
        )
    assert "hello" in hello.text.lower() and (hello.finish, hello.truncated) == ("stop", False)
    assert hello.usage.input_tokens and hello.usage.output_tokens
    assert cut.text and (cut.finish, cut.truncated) == ("length", True)


@every_server
async def test_two_calls_and_the_turn_after(server, api, streaming):
    request = tp.LLMRequest(TWO_CALLS, tools=[WEATHER])
    async with connect(server, api) as llm:
        response = await respond(llm, request, streaming)
        assert [call.arguments for call in response.tool_calls] == [
            {"city": "Paris"},
            {"city": "Rome"},
        ]
        results = [tp.ToolResult(call.id, "sunny and warm") for call in response.tool_calls]
        answer = await respond(llm, request.then(response, *results), streaming)
    assert (response.finish, answer.finish) == ("tool_calls", "stop") and "sunny" in answer.text


@every_server
async def test_a_call_that_the_limit_cut_is_dropped(server, api):
    request = tp.LLMRequest(
        'Call get_weather with city "Paris".', tools=[WEATHER], max_output_tokens=19
    )
    async with connect(server, api) as llm:
        response = await respond(llm, request)
    assert (response.tool_calls, response.finish) == ((), "length")


async def test_errors(api, streaming):
    async with connect(SERVERS[0], api) as llm:
        with pytest.raises(tp.ProviderError, match=r"404.*no-such-model"):
            await respond(llm, tp.LLMRequest("Hi", model="no-such-model"), streaming)
    async with connect(SERVERS[1], api) as llm:
        with pytest.raises(tp.ContextOverflowError):
            await respond(llm, "word " * 3000, streaming)


@every_server
@pytest.mark.parametrize("anyio_backend", ["trio"])
async def test_on_trio(server, api, anyio_backend):
    async with connect(server, api) as llm:
        assert "hello" in (await respond(llm, "Say hello.")).text.lower()


async def test_one_conversation_moves_through_every_api_and_server():
    request = tp.LLMRequest([], tools=[WEATHER])
    stops = [(server, api) for api in APIS for server in SERVERS]
    for n, (server, api) in enumerate(stops):
        async with connect(server, api) as llm:
            if n % 2 == 0:
                city = ["Paris", "Rome", "Oslo"][n // 2]
                request = request.add(f'Call get_weather with city "{city}".')
                response = await respond(llm, request)
                assert response.tool_calls[0].arguments == {"city": city}
            else:
                response = await respond(llm, request)
                assert "sunny" in response.text
        results = [tp.ToolResult(call.id, "sunny and warm") for call in response.tool_calls]
        request = msgspec.json.decode(
            msgspec.json.encode(request.then(response, *results)), type=tp.LLMRequest
        )


@every_server
async def test_a_thinking_models_second_turn(server, api):
    request = tp.LLMRequest("What is 2+3?", instructions="Think first.")
    profile = "ollama" if server == SERVERS[0] else "llama.cpp"
    async with connect(server, api, "LOCAL_THINKING_MODEL", profile=profile) as llm:
        first = await respond(llm, request)
        second = await respond(llm, request.then(first, "What colour is the sky?"))
    assert first.reasoning and "five" in first.text and "blue" in second.text


@dataclass
class Sum:
    answer: int


@pytest.mark.parametrize(("server", "api"), [(s, api) for s in SERVERS for api in SCHEMA_APIS[s]])
async def test_a_typed_answer(server, api):
    async with connect(server, api) as llm:
        assert (await llm.invoke(tp.LLMRequest("What is 2+3?", schema=Sum))).parse(Sum) == Sum(5)


@every_server
def test_doctor(server):
    result = cli("doctor", "--base-url", setting(server), "--model", setting("LOCAL_MODEL"))
    rows = [line.split()[:6] for line in result.stdout.splitlines()[1:4]]
    schema = {api: "yes" if api in SCHEMA_APIS[server] else "no" for api in APIS}
    assert rows == [[api, "yes", "yes", "yes", schema[api], "yes"] for api in APIS]


def test_the_offline_demo(monkeypatch):
    monkeypatch.setenv("PATH", str(Path(setting("TEMPORAL_BIN")).parent), prepend=os.pathsep)
    overrides = ["--base-url", setting(SERVERS[0]), "--model", setting("LOCAL_MODEL")]
    result = cli("demo", "--config", ROOT / "examples/offline.toml", *overrides)
    assert (result.returncode, result.stderr) == (0, "")
    assert re.search(r"(?s)durable.*call +get_weather.*result.*model .*sunny.*done", result.stdout)


async def test_killing_ollama_in_mid_answer_falls_back_to_llama_cpp(tmp_path, free_tcp_port):
    binary = from_environment("OLLAMA_BIN", "an Ollama of the test's own, to kill")
    address = f"127.0.0.1:{free_tcp_port}"
    environment = os.environ | {
        "OLLAMA_HOST": address,
        "OLLAMA_NO_CLOUD": "1",
        "HOME": str(tmp_path),
    }
    backup = connect(SERVERS[1], "chat_completions")
    stages = [
        tp.Fallback(backup, restart=True),
        tp.Retry(20, max_wait=0.5),
    ]  # Retry awaits its start.
    llm = tp.LLM(setting("LOCAL_MODEL"), base_url=f"http://{address}/v1", stages=stages)
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    events = []
    with subprocess.Popen(
        [binary, "serve"], env=environment, start_new_session=True, **quiet
    ) as ollama:
        try:
            request = tp.LLMRequest("Tell me a long story.", max_output_tokens=60)
            async with backup, llm, llm.stream(request) as stream:
                async for event in stream:
                    events.append(event)
                    if len(events) == 3:
                        os.killpg(ollama.pid, signal.SIGKILL)
        finally:
            ollama.kill()
    [restart] = [n for n, event in enumerate(events) if isinstance(event, tp.Restart)]
    response = events[-1].response
    assert restart >= 3 and text_of(events[restart:]) == response.text
    assert response.endpoint == backup.info.endpoint and len(response.text) > 100
