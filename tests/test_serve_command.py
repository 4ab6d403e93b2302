"""`turnpipe serve` as a process, with unmodified clients in front of it."""

import json
import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager

import agents
import anthropic
import openai
import pydantic_ai
import pytest
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider

import turnpipe as tp
from support import APIS, PARIS, WEATHER, cli, from_environment, text_of
from turnpipe.testing import Reply, ScriptedServer

QUESTION = "What is the weather in Paris? Use the tool."
FORECAST = "Sunny, 21 degrees"
CALLED = []


# pydantic-ai warns that it leaves the temperature out of a Messages request.
pytestmark = pytest.mark.filterwarnings("ignore:Sampling parameters")


@pytest.fixture
def anyio_backend():
    return "asyncio"


@contextmanager
def serving(*arguments, **environment):
    command = [sys.executable, "-m", "turnpipe", "serve", "--port", "0", *arguments]
    clean = {k: v for k, v in os.environ.items() if not k.startswith(("OPENAI_", "ANTHROPIC_"))}
    options = {"stderr": subprocess.PIPE, "text": True, "env": clean | environment}
    with subprocess.Popen(command, **options) as process:
        try:
            yield re.search(r"http://\S+", process.stderr.readline())[0], process
        finally:
            process.kill()


def get_weather(city: str) -> str:
    """The weather in a city."""
    CALLED.append(city)
    return FORECAST


async def openai_chat(url, model, streaming):
    function = {"name": WEATHER.name, "description": WEATHER.description}
    tools = [{"type": "function", "function": function | {"parameters": WEATHER.parameters}}]
    messages = [{"role": "user", "content": QUESTION}]
    async with openai.AsyncOpenAI(base_url=url, api_key="k") as client:
        while True:
            given = {"model": model, "messages": messages, "tools": tools, "temperature": 0}
            if streaming:
                async with client.chat.completions.stream(**given) as stream:
                    message = (await stream.get_final_completion()).choices[0].message
            else:
                message = (await client.chat.completions.create(**given)).choices[0].message
            if not message.tool_calls:
                return message.content
            messages.append(message)
            for call in message.tool_calls:
                result = get_weather(**json.loads(call.function.arguments))
                messages.append({"role": "tool", "tool_call_id": call.id, "content": result})


async def openai_responses(url, model, streaming):
    function = {"name": WEATHER.name, "description": WEATHER.description}
    tools = [{"type": "function", **function, "parameters": WEATHER.parameters}]
    items = [{"role": "user", "content": QUESTION}]
    async with openai.AsyncOpenAI(base_url=url, api_key="k") as client:
        while True:
            given = {"model": model, "input": items, "tools": tools, "temperature": 0}
            if streaming:
                async with client.responses.stream(**given) as stream:
                    response = await stream.get_final_response()
            else:
                response = await client.responses.create(**given)
            if not (calls := [item for item in response.output if item.type == "function_call"]):
                return response.output_text
            items += response.output
            for call in calls:
                output = get_weather(**json.loads(call.arguments))
                items.append(
                    {"type": "function_call_output", "call_id": call.call_id, "output": output}
                )


async def anthropic_messages(url, model, streaming):
    function = {"name": WEATHER.name, "description": WEATHER.description}
    tools = [function | {"input_schema": WEATHER.parameters}]
    messages = [{"role": "user", "content": QUESTION}]
    async with anthropic.AsyncAnthropic(base_url=url.removesuffix("/v1"), api_key="k") as client:
        while True:
            given = {"model": model, "messages": messages, "tools": tools, "max_tokens": 500}
            given["extra_body"] = {"temperature": 0}
            if streaming:
                async with client.messages.stream(**given) as stream:
                    message = await stream.get_final_message()
            else:
                message = await client.messages.create(**given)
            if message.stop_reason != "tool_use":
                return message.content[-1].text
            results = [
                {"type": "tool_result", "tool_use_id": b.id, "content": get_weather(**b.input)}
                for b in message.content
                if b.type == "tool_use"
            ]
            messages.append({"role": "assistant", "content": message.content})
            messages.append({"role": "user", "content": results})


def with_pydantic_ai(kind):
    async def converse(url, model, streaming):
        if kind is AnthropicModel:
            client = anthropic.AsyncAnthropic(base_url=url.removesuffix("/v1"), api_key="k")
            provider = AnthropicProvider(anthropic_client=client)
        else:
            client = openai.AsyncOpenAI(base_url=url, api_key="k")
            provider = OpenAIProvider(openai_client=client)

        async def watch(context, events):
            async for _ in events:
                pass

        settings = {"temperature": 0, "max_tokens": 500}
        agent = pydantic_ai.Agent(
            kind(model, provider=provider), tools=[get_weather], model_settings=settings
        )
        async with client:
            return (
                await agent.run(QUESTION, event_stream_handler=(streaming and watch) or None)
            ).output

    return converse


def with_agents(kind):
    async def converse(url, model, streaming):
        agents.set_tracing_disabled(True)
        async with openai.AsyncOpenAI(base_url=url, api_key="k") as client:
            agent = agents.Agent(
                "forecaster",
                model=kind(model, client),
                tools=[agents.function_tool(get_weather)],
                model_settings=agents.ModelSettings(temperature=0),
            )
            if not streaming:
                return (await agents.Runner.run(agent, QUESTION)).final_output
            result = agents.Runner.run_streamed(agent, QUESTION)
            async for _ in result.stream_events():
                pass
            return result.final_output

    return converse


CLIENTS = {
    "openai-chat": openai_chat,
    "openai-responses": openai_responses,
    "anthropic": anthropic_messages,
    "pydantic-ai-chat": with_pydantic_ai(OpenAIChatModel),
    "pydantic-ai-responses": with_pydantic_ai(OpenAIResponsesModel),
    "pydantic-ai-messages": with_pydantic_ai(AnthropicModel),
    "agents-chat": with_agents(agents.OpenAIChatCompletionsModel),
    "agents-responses": with_agents(agents.OpenAIResponsesModel),
}
# These drop the field that holds a signature, or did not ask for it.
FORGETFUL = ("pydantic-ai-chat", "pydantic-ai-responses", "agents-chat")


def forecaster(request):
    if FORECAST.encode() in request.raw:
        return "It is sunny."
    return Reply("One moment.", reasoning="I need the tool.", calls=[PARIS], fragment_size=5)


@pytest.fixture(scope="module", params=APIS)
def gateway(request):
    with ScriptedServer(forecaster) as server:
        options = "--api", request.param, "--base-url", server.base_url, "--model", "m"
        with serving(*options) as (url, _):
            yield url, server


@pytest.mark.parametrize("client", CLIENTS)
async def test_a_client_holds_a_tool_conversation(gateway, client, streaming):
    url, server = gateway
    CALLED.clear()
    server.requests.clear()
    assert await CLIENTS[client](url, "m", streaming) == "It is sunny."
    assert CALLED == ["Paris"]
    _, second = server.requests
    assert second.raw.count(b'"call_a"') == 2 and b"turnpipe1." not in second.raw
    if client not in FORGETFUL:
        state = b"I need the tool." if second.api == "chat_completions" else b'"scripted"'
        assert state in second.raw


@pytest.fixture(scope="module")
def real_gateway():
    base_url = from_environment("OLLAMA_BASE_URL", "the real Ollama")
    model = from_environment("LOCAL_MODEL", "the real Ollama")
    with serving("--api", "chat_completions", "--base-url", base_url, "--model", model) as (url, _):
        yield url, model


@pytest.mark.parametrize("client", CLIENTS)
async def test_a_client_holds_one_with_the_real_ollama(real_gateway, client):
    CALLED.clear()
    assert await CLIENTS[client](*real_gateway, streaming=True)
    assert CALLED and "Paris" in CALLED[0]


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGTERM")
async def test_it_checks_the_key_logs_usage_and_finishes_streams_on_sigterm():
    reply = Reply("One two three four", pace=0.15, usage=tp.Usage(11, 4))
    with ScriptedServer([reply]) as server:
        options = "--base-url", server.base_url, "--model", "m", "--client-key-env", "CLIENT_KEY"
        with serving(*options, CLIENT_KEY="the-client-key") as (url, process):
            async with tp.LLM("m", base_url=url, api="messages", api_key="the-client-key") as llm:
                with pytest.raises(tp.ProviderError, match="401"):
                    await llm.with_options(api="responses", api_key="wrong").invoke("Hi")
                async with llm.stream("A private prompt") as stream:
                    process.send_signal(signal.SIGTERM)
                    assert text_of([event async for event in stream]) == "One two three four"
            log = process.communicate(timeout=30)[1]
    assert process.returncode == 0 and url.startswith("http://127.0.0.1:")
    refused, served = log.splitlines()
    assert refused.startswith("POST /v1/responses 401")
    assert served.startswith("POST /v1/messages 200 stop model=m input=11 cached=0 output=4")
    assert "private" not in log and "client-key" not in log


@pytest.mark.parametrize(
    "arguments", [("--host", "0.0.0.0"), ("--host", ""), ("--client-key-env", "UNSET_VARIABLE")]
)
def test_it_does_not_start_open_to_the_network(arguments):
    with ScriptedServer() as server:
        result = cli("serve", "--base-url", server.base_url, "--port", "0", *arguments)
    assert result.returncode == 2 and "--client-key-env" in result.stderr
