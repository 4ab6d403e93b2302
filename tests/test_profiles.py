import json

import pytest

import turnpipe as tp
from support import PARIS, answering, chunk, respond, sent, sse

CHAT = "chat_completions"
HISTORY = tp.LLMRequest(["Hi", PARIS, tp.ToolResult("call_a", "18"), "And?"])
NAMES = (
    "openai azure anthropic ollama llama.cpp vllm lm_studio openrouter groq deepseek mistral gemini"
)


@pytest.mark.parametrize("name", NAMES.split())
async def test_every_preset_sends_a_plain_conversation(name, api):
    assert "And?" in json.dumps(await sent(api, HISTORY, profile=name))


@pytest.mark.parametrize(
    ("host", "name"),
    [
        ("api.openai.com", "openai"),
        ("mine.openai.azure.com", "azure"),
        ("api.deepseek.com", "deepseek"),
        ("notopenrouter.ai", "neutral"),
        ("localhost:11434", "neutral"),
    ],
)
def test_a_well_known_host_picks_its_preset(host, name):
    assert tp.LLM(base_url=f"https://{host}/v1").profile.name == name


async def test_field_names_are_data():
    request = tp.LLMRequest("Hi", max_output_tokens=9, reasoning_effort="low", show_reasoning=True)
    assert (await sent(CHAT, request, profile="openai"))["max_completion_tokens"] == 9
    body = await sent(CHAT, request, profile="openrouter")
    assert body["reasoning"] == {"effort": "low", "enabled": True}
    assert "store" not in await sent("responses", "Hi", profile=tp.Profile(omit_fields=["store"]))


async def test_mistral_gets_its_ids_and_its_turn_order():
    messages = (await sent(CHAT, HISTORY, profile="mistral"))["messages"]
    assert [m["role"] for m in messages] == ["user", "assistant", "tool", "assistant", "user"]
    call_id = messages[1]["tool_calls"][0]["id"]
    assert len(call_id) == 9 and call_id.isalnum() and messages[2]["tool_call_id"] == call_id


async def test_foreign_history_gets_the_stand_ins_that_a_server_requires():
    assert (await sent(CHAT, HISTORY, profile="deepseek"))["messages"][1]["reasoning_content"] == ""
    assert "skip_thought_signature" in json.dumps(await sent(CHAT, HISTORY, profile="gemini"))


async def test_json_mode_gets_the_schema_in_words():
    schema = {"type": "object", "properties": {"colour": {"type": "string"}}}
    body = await sent(CHAT, tp.LLMRequest("Hi", schema=schema), profile="deepseek")
    assert body["response_format"] == {"type": "json_object"}
    assert "colour" in body["messages"][0]["content"]


async def test_done_can_stand_for_a_finish_reason():
    stream, lenient = sse(chunk(content="Hi"), "[DONE]"), {"accept_done_without_finish": True}
    with pytest.raises(tp.TruncatedStreamError, match="accept_done_without_finish"):
        await respond(answering(CHAT, stream))
    assert (await respond(answering(CHAT, stream, profile=lenient))).text == "Hi"
    with pytest.raises(tp.TruncatedStreamError):
        await respond(answering(CHAT, sse(chunk(content="Hi")), profile=lenient))


def test_a_preset_can_be_adjusted_but_not_mutated():
    profile = tp.Profile.preset("ollama", tool_choices=["auto", "none"])
    assert profile.tool_choices == ("auto", "none") and hash(profile)
    assert tp.Profile.preset("ollama").tool_choices == ("auto",)
    with pytest.raises(AttributeError):
        profile.name = "x"
