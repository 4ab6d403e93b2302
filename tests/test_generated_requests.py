"""Generated conversations and schemas, against each server's own idea of a request."""

import pytest
from groq.types.chat import completion_create_params as groq
from mistralai.client.models import ChatCompletionRequest as MistralRequest

import generated
import turnpipe as tp
from previews import CHAT, body_of, mcp_tool_lists, objects_in
from sdk_types import sdk_problem
from support import from_environment
from turnpipe_wire.servers.presets import PRESETS
from wire_rules import check_rules

every_server = pytest.mark.parametrize("server", ["ollama", "llamacpp"])
# These fields are a server's own, so OpenAI's types lack them.
EXTENSIONS = {"deepseek": "reasoning_content", "gemini": "extra_content"}


@pytest.fixture
def anyio_backend():
    return "asyncio"


def without_nulls(value):
    if isinstance(value, dict):
        return {key: without_nulls(entry) for key, entry in value.items() if entry is not None}
    return list(map(without_nulls, value)) if isinstance(value, list) else value


def keeps(kept, sent):
    """Whether a model kept all that was sent. It drops unknown fields, which its server refuses."""
    if isinstance(sent, dict):
        return all(key in kept and keeps(kept[key], entry) for key, entry in sent.items())
    return all(map(keeps, kept, sent)) if isinstance(sent, list) else kept == sent


def problem_with(body, preset, api):
    if (preset, api) == ("mistral", CHAT):
        parsed = MistralRequest.model_validate(body).model_dump(by_alias=True)
        return None if keeps(parsed, without_nulls(body)) else "a field is unknown"
    if (preset, api) == ("groq", CHAT):
        del body["stream"], body["stream_options"]  # The SDK's types have no place for these.
        return sdk_problem(api, body, groq.CompletionCreateParams)
    for node in list(objects_in(body)):
        node.pop(EXTENSIONS.get(preset), None)
    if (preset, api) == ("vertex", "messages"):
        body["model"] = body.pop("anthropic_version")
    return sdk_problem(api, body)


def test_the_mistral_check_notices_an_unknown_field():
    assert problem_with(body_of("Hi", stream=True), "mistral", CHAT)


@pytest.mark.parametrize("preset", PRESETS)
def test_conversations_fit_the_sdks(preset, api):
    for seed in range(25):
        model = "claude-opus-5-5" if api == "messages" and seed % 2 else "m"
        body = body_of(generated.conversation(seed), api, model, stream=True, profile=preset)
        check_rules(api, body)
        if tp.Profile.preset(preset).alternating_roles:
            roles = [turn.get("role") for turn in body.get("messages") or body["input"]]
            assert not {"system", "developer"} & set(roles[1:]), seed
            assert "user user" not in " ".join(map(str, roles)), seed
        assert problem_with(body, preset, api) is None, seed


async def discovered(server, api):
    url = from_environment(f"{server.upper()}_BASE_URL", "real servers")
    llm = tp.LLM(from_environment("LOCAL_MODEL", "real servers"), api=api, base_url=url)
    return await llm.discover()


@every_server
async def test_real_servers_take_the_conversations(server, api):
    async with await discovered(server, api) as llm:
        assert (llm.profile.name, llm.info.context_window_tokens) == (server, 2048)
        for seed in range(8):
            response = await llm.invoke(generated.conversation(seed).replace(max_output_tokens=1))
            assert response.usage.input_tokens, seed


@every_server
async def test_real_servers_take_the_schemas(server, api):
    tools = [tp.Tool(f"t{seed}", "", generated.schema(seed)) for seed in range(12)]
    async with await discovered(server, api) as llm:
        await llm.invoke(tp.LLMRequest("Hi", tools=tools, max_output_tokens=1))
        for tool in tools if api == CHAT else ():
            await llm.invoke(tp.LLMRequest("Hi", schema=tool.parameters, max_output_tokens=1))


@every_server
async def test_real_servers_take_the_tools_of_public_mcp_servers(server):
    async with await discovered(server, CHAT) as llm:
        for tools in mcp_tool_lists().values():
            await llm.invoke(tp.LLMRequest("Hi", tools=tools, max_output_tokens=1))
