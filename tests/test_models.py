"""A model's family decides how it is asked, under any spelling of its name."""

import json

import pytest

import turnpipe as tp
from previews import CHAT, body_of, objects_in
from support import WEATHER, answering

OPUS, HAIKU = "claude-opus-5-5", "claude-haiku-4-5"
THINK = tp.LLMRequest("Hi", instructions="Help.", show_reasoning=True)
TALK = tp.LLMRequest(["Hi", tp.Message("assistant", "Hello.")], instructions="Help.")
THINKING = {"type": "thinking", "thinking": "Hm.", "signature": "SEALED"}
SEALED = {
    "messages": {"content": [THINKING, {"type": "text", "text": "Yes."}]},
    "responses": {
        "output": [
            {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "SEALED"},
            {"type": "message", "content": [{"type": "output_text", "text": "Yes."}]},
        ]
    },
    CHAT: {
        "choices": [{"message": {"content": "Yes.", "reasoning_details": [{"data": "SEALED"}]}}]
    },
}


@pytest.mark.parametrize(
    ("name", "model"),
    [
        ("us-gov.anthropic.claude-haiku-4-5-20251001-v1:0", HAIKU),
        ("claude-haiku-4-5@20251001", HAIKU),
        ("arn:aws:bedrock:us-east-1:1:inference-profile/eu.anthropic.claude-haiku-4-5", HAIKU),
        ("anthropic/claude-opus-5.5:free", OPUS),
        ("databricks-claude-opus-5-5", OPUS),
        ("anthropic--claude-4.5-haiku", HAIKU),
        ("openai-gpt-6.2-sol", "gpt-6.2-sol"),
        ("claude-opus-7", OPUS),
        ("claude-sonnet-4-5", HAIKU),
        ("openai.gpt-6.2-sol", "gpt-6.2-sol"),
        ("gpt-7-sol-2027-05-01", "gpt-6.2-sol"),
        ("ft:gpt-4.1-mini:acme::1", "gpt-4.1"),
        ("Qwen3-Claude-4.5-Opus-Distilled", "m"),
    ],
)
def test_a_name_is_sent_verbatim_with_its_familys_facts(name, model, api):
    assert body_of(THINK, api, name) == body_of(THINK, api, model) | {"model": name}


def test_how_each_family_is_asked_to_reason():
    assert body_of(THINK, "messages", HAIKU)["thinking"]["type"] == "enabled"
    assert body_of(THINK, "messages", OPUS)["thinking"]["type"] == "adaptive"
    assert not body_of(THINK, "responses", "gpt-4o").keys() & {"include", "reasoning"}
    assert body_of(THINK, "responses", "o3").keys() >= {"include", "reasoning"}
    asked = (body_of(THINK, CHAT, m, profile="groq") for m in ("openai/gpt-oss-20b", "llama-3.3"))
    assert ["include_reasoning" in body for body in asked] == [True, False]


@pytest.mark.parametrize(
    ("model", "tokens"),
    [
        ("gpt-5.6", 922_000),
        ("gpt-5.3-codex", 272_000),
        ("gpt-5-2025-08-07", 272_000),
        ("gpt-5.4-mini", 272_000),
        ("claude-opus-4-20250514", 200_000),
        ("claude-mythos-preview", 1_000_000),
        ("deepseek-v4-pro", 1_000_000),
    ],
)
def test_input_limits(model, tokens):
    assert tp.LLM(model, api_key="k").catalog.max_input_tokens() == tokens


def test_an_output_limit_holds_only_where_the_vendor_serves_the_model():
    limits = (body_of("Hi", "messages", "deepseek-v4-pro", profile=p) for p in ("deepseek", "vllm"))
    assert [body["max_tokens"] for body in limits] == [393_216, 8192]


@pytest.mark.parametrize(
    ("api", "preset", "model", "options", "words"),
    [
        ("messages", "anthropic", HAIKU, {"reasoning_effort": "low"}, "no `reasoning_effort`"),
        ("responses", "openai", "gpt-4.1", {"reasoning_effort": "low"}, "no `reasoning_effort`"),
        (CHAT, "openai", "gpt-6.1-sol", {}, 'use api="responses"$'),
        (CHAT, "openai", "gpt-5.6", {}, 'reasoning_effort="none"'),
        (CHAT, "azure", "gpt-5.4-mini", {"reasoning_effort": "low"}, "while it reasons"),
        (CHAT, "deepseek", "deepseek-v4-flash", {"tool_choice": "required"}, "cannot be forced"),
        ("responses", "bedrock", "openai.gpt-oss-20b-1:0", {"tool_choice": "none"}, "tool_choices"),
    ],
)
def test_what_a_model_rejects_is_refused(api, preset, model, options, words):
    with pytest.raises(tp.RequestError, match=words):
        body_of(tp.LLMRequest("Hi", tools=[WEATHER], **options), api, model, profile=preset)


@pytest.mark.parametrize(
    ("preset", "model", "options"),
    [
        ("openai", "gpt-5.6", {"reasoning_effort": "none"}),
        ("openai", "gpt-5.4", {}),
        ("openrouter", "openai/gpt-6.1-sol", {}),
        ("openrouter", "anthropic/claude-haiku-4.5", {"reasoning_effort": "low"}),
        ("deepseek", "deepseek-v4-pro", {"tool_choice": "required", "reasoning_effort": "none"}),
    ],
)
def test_what_is_near_to_that_is_sent(preset, model, options):
    assert body_of(tp.LLMRequest("Hi", tools=[WEATHER], **options), CHAT, model, profile=preset)


def test_azure_takes_the_limit_in_each_models_own_field():
    def field(model, **changes):
        body = body_of(
            "Hi", CHAT, model, max_output_tokens=9, profile={"preset": "azure", **changes}
        )
        return next(key for key, value in body.items() if value == 9)

    assert (field("gpt-5.5"), field("Mistral-Large-3")) == ("max_completion_tokens", "max_tokens")
    assert field("Mistral-Large-3", max_tokens_field="mine") == "mine"


def test_instructions_go_where_they_are_cached():
    body = body_of(THINK, "responses", "gpt-6.2-sol")
    assert "instructions" not in body and body["input"][0]["content"] == "Help."
    assert body_of(THINK, "responses", "gpt-6.1-sol")["instructions"] == "Help."


@pytest.mark.parametrize(
    ("model", "roles"),
    [(OPUS, "user assistant user system"), ("claude-sonnet-5", "user assistant user")],
)
def test_a_late_system_message_keeps_the_cached_prefix(model, roles):
    request = TALK.add(tp.Message("system", "Be terse."), "Why?")
    body = body_of(request, "messages", model)
    assert body["system"] == body_of(TALK, "messages", model)["system"]
    assert [message["role"] for message in body["messages"]] == roles.split()
    assert "Be terse." in json.dumps(body["messages"][-1])
    later = body_of(request.add(tp.Message("assistant", "So."), "And?"), "messages", model)
    assert later["messages"][:-2] == body["messages"]


async def after_sealed_reasoning(api, model):
    llm = answering(api, json.dumps(SEALED[api]).encode())
    return THINK.then(await llm.invoke(THINK.replace(model=model)), "Sure?")


async def test_sealed_reasoning_goes_back_only_to_its_vendor(api):
    request = await after_sealed_reasoning(api, "google/gemini-pro")
    models = "google/gemini-pro", "gemini-flash", f"anthropic/{OPUS}", "acme/large"
    kept = ["SEALED" in json.dumps(body_of(request, api, model)) for model in models]
    assert kept == [True, True, False, False]


async def test_reasoning_that_names_no_vendor_goes_to_any_model(api):
    assert "SEALED" in json.dumps(body_of(await after_sealed_reasoning(api, "m"), api, OPUS))


@pytest.mark.parametrize(("model", "binds"), [(OPUS, True), (HAIKU, False), ("deepseek-v4", False)])
async def test_thinking_after_a_changed_prefix(model, binds):
    request = await after_sealed_reasoning("messages", model)
    assert THINKING in objects_in(body_of(request.replace(cache="1h"), "messages", model))
    changed = body_of(request.replace(instructions="Be terse."), "messages", model)
    assert (THINKING not in objects_in(changed)) == binds


def marks(request, api="messages", model=OPUS, **options):
    nodes = objects_in(body_of(request, api, model, **options))
    return [node["cache_control"].get("ttl", "5m") for node in nodes if "cache_control" in node]


def test_cache_marks():
    assert marks(THINK) == marks(THINK.replace(cache="5m")) == ["5m", "5m"]
    assert marks(THINK.replace(cache="1h")) == marks(THINK, profile={"cache": "1h"}) == ["1h", "1h"]
    assert marks(THINK.replace(extra={"cache_control": {"ttl": "1h"}})) == ["1h", "1h"]
    assert marks(THINK.replace(cache=False)) == []
    marked = [tp.Tool(name, options={"cache_control": {"type": "ephemeral"}}) for name in "abc"]
    assert len(marks(THINK.replace(tools=marked))) == 4
    with pytest.raises(tp.RequestError, match="needs that `ttl` too"):
        marks(THINK.replace(tools=marked, cache="1h"))


def test_claude_is_asked_to_cache_through_a_gateway():
    assert marks(THINK, CHAT, "anthropic/claude-opus-5.5", profile="openrouter") == ["5m"]
    assert marks(THINK.replace(cache=False), CHAT, OPUS, profile="openrouter") == []
    assert marks(THINK.replace(cache="1h"), CHAT, "openai/gpt-5", profile="openrouter") == []
    assert (marks(THINK, CHAT), marks(THINK.replace(cache="1h"), CHAT)) == ([], ["1h"])


def gemini_replying(finish_reason, **options):
    choice = {"message": {"content": "Yes."}, "finish_reason": finish_reason}
    usage = {"prompt_tokens": 5, "completion_tokens": 2, "total_tokens": 17}
    return answering(CHAT, json.dumps({"choices": [choice], "usage": usage}).encode(), **options)


async def test_geminis_thinking_is_counted_on_vertex():
    usage = (await gemini_replying("stop", profile="vertex").invoke("Hi")).usage
    assert (usage.output_tokens, usage.reasoning_tokens) == (12, 10)


async def test_geminis_bare_finish_reasons_are_not_a_normal_stop():
    for reason in "IMAGE_PROHIBITED_CONTENT", "IMAGE_RECITATION", "LANGUAGE":
        assert (await gemini_replying(reason).invoke("Hi")).finish == "refusal"
    for reason in "MALFORMED_RESPONSE", "MISSING_THOUGHT_SIGNATURE":
        with pytest.raises(tp.InvalidOutputError):
            await gemini_replying(reason).invoke("Hi")
