import json
import os
import re

import pytest

import turnpipe as tp
from previews import CHAT, body_of, preview
from support import APIS, PARIS, ROOT, answering, chunk, respond, sent, sse
from turnpipe_wire.apis import codec_for
from turnpipe_wire.servers.presets import PRESETS

# The APIs of the servers that are not known to have all three.
SERVED = {
    **dict.fromkeys(["openai", "groq", "xai"], APIS[:2]),
    **dict.fromkeys(["mistral", "gemini"], (CHAT,)),
    "anthropic": ("messages",),
}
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
        ("api.x.ai", "xai"),
        ("mine.services.ai.azure.com", "azure"),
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


def test_each_server_gets_an_option_under_its_own_name():
    request = tp.LLMRequest("Hi", seed=7, cache_key="k")
    body = body_of(request, stream=True, profile="mistral")
    assert (body["random_seed"], body["prompt_cache_key"]) == (7, "k")
    assert not body.keys() & {"seed", "stream_options"}
    assert body_of(request, profile="openai")["prompt_cache_key"] == "k"
    assert "prompt_cache_key" not in body_of(request)


@pytest.mark.parametrize("name", ["vllm", "sglang"])
def test_a_server_that_reads_only_a_bearer_key(name):
    assert "authorization" in preview("Hi", "messages", profile=name, api_key="k").headers


@pytest.mark.parametrize("name", ["deepseek", "xai"])
def test_web_search_on_other_responses_servers(name):
    request = tp.LLMRequest("News?", tools=[tp.WebSearch()])
    assert body_of(request, "responses", profile=name)["tools"] == [{"type": "web_search"}]


def test_a_chat_template_gets_alternating_roles_after_one_system_message(api):
    late = tp.Message("system", "Be terse.")
    items = [tp.Message("developer", "Be kind."), "Hi", tp.Reasoning("Hm."), late, "Why?"]
    body = body_of(tp.LLMRequest(items, instructions="Help."), api, profile="vllm")
    roles = [turn["role"] for turn in body.get("messages") or body["input"]]
    assert roles == (["system", "user"] if api == CHAT else ["user"])
    assert all(text in json.dumps(body) for text in ("Help.", "kind.", "Hi", "terse.", "Why?"))


def presets_table():
    """One row for each preset, with a row of its own for an API on which it differs."""

    def cells(profile):
        tools = [*profile.tool_kinds, *profile.hosted_tools]
        lists = profile.input_modalities, tools, profile.tool_choices, profile.refused_options
        inputs, tools, choices, refused = (", ".join(entries) for entries in lists)
        choices = "all" if len(profile.tool_choices) == 4 else choices
        return f"{inputs} | {tools} | {choices} | {profile.structured_output} | {refused or '-'}"

    lines = [
        "| Preset | APIs | Input | Tools | `tool_choice` | Schema | Refuses |",
        "|---|---|---|---|---|---|---|",
    ]
    for name in PRESETS:
        rows = {}
        for api in SERVED.get(name, APIS):
            profile = tp.Profile.preset(name, api)
            takes = codec_for(api).tool_kinds
            profile = profile.replace(
                tool_kinds=[kind for kind in profile.tool_kinds if kind in takes],
                hosted_tools=[kind for kind in profile.hosted_tools if kind in takes],
            )
            rows.setdefault(cells(profile), []).append(api[0].upper())
        lines += [f"| `{name}` | {' '.join(apis)} | {row} |" for row, apis in rows.items()]
    return "\n".join(lines)


def test_the_docs_have_every_preset_and_every_field():
    """Set UPDATE_GOLDEN=1 to rewrite the table from the presets."""
    page = ROOT / "docs/servers.md"
    text = page.read_text("utf-8")
    if os.environ.get("UPDATE_GOLDEN"):
        text = re.sub(r"\| Preset \| APIs .*(\n\|.*)*", presets_table(), text)
        page.write_text(text, "utf-8")
    assert f"\n{presets_table()}\n\n" in text
    assert [field for field in tp.Profile.__struct_fields__ if f"`{field}`" not in text] == []
