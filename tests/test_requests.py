"""What goes on the wire. Set UPDATE_GOLDEN=1 to rewrite the golden files after a change."""

import json
import os
from dataclasses import dataclass

import msgspec
import pytest

import turnpipe as tp
from sdk_types import sdk_problem
from support import PARIS, PDF, PNG, ROME, ROOT, WEATHER, sent, sent_bytes
from turnpipe.testing import FakeLLM
from wire_rules import check_rules


@dataclass
class Forecast:
    city: str
    degrees: int = 0


DOTTED = tp.ToolCall("call|1", "mcp.files/read", {"path": "é"})
REQUESTS = {
    "minimal": tp.LLMRequest("Hi"),
    "tools": tp.LLMRequest(
        [
            "Weather?",
            tp.Message("assistant", "Checking."),
            PARIS,
            DOTTED,
            tp.ToolResult("call_a", "18 °C"),
            tp.ToolResult("call|1", "no such file", is_error=True),
            "Thanks.",
        ],
        instructions="Be brief.",
        tools=[WEATHER, tp.Tool("mcp.files/read", strict=True)],
        tool_choice="mcp.files/read",
        parallel_tool_calls=False,
    ),
    "options": tp.LLMRequest(
        "Hi",
        schema=Forecast,
        model="other",
        reasoning_effort="low",
        cache_key="task-1",
        max_output_tokens=2000,
        show_reasoning=True,
        extra={"metadata": {"user_id": "7"}},
    ),
    "media": tp.LLMRequest(
        [
            tp.Message(
                "user",
                [
                    "Look.",
                    tp.Image(PNG),
                    tp.Image.from_url("https://example.com/a.png"),
                    tp.File(PDF, filename="a.pdf"),
                    tp.File(b"\xef\xbb\xbfnotes", "text/plain", filename="a.txt"),
                    tp.File.from_file_id("file_1"),
                ],
            ),
            PARIS,
            tp.ToolResult("call_a", ["A map.", tp.Image(PNG), tp.File(PDF)]),
        ]
    ),
}


@pytest.mark.parametrize("name", REQUESTS)
async def test_golden_bytes(api, name):
    content = await sent_bytes(api, REQUESTS[name])
    golden = ROOT / "tests/golden" / f"{api}-{name}.json"
    if os.environ.get("UPDATE_GOLDEN"):
        golden.write_bytes(content)
    assert content == golden.read_bytes()
    assert sdk_problem(api, json.loads(content)) is None
    check_rules(api, json.loads(content))


async def test_the_sdk_check_notices_a_wrong_body(api):
    body = await sent(api, "Hi")
    assert "unknown" in sdk_problem(api, body | {"colour": 1})
    assert sdk_problem(api, body | {"tools": [{"type": "function"}]})


async def test_defaults_fill_in_and_a_request_overrides_them():
    options = {"reasoning_effort": "high", "max_output_tokens": 50}
    body = await sent("responses", "Hi", **options)
    assert (body["reasoning"], body["max_output_tokens"]) == ({"effort": "high"}, 50)
    request = tp.LLMRequest("Hi", model="Qwen/3:8b", reasoning_effort="max", max_output_tokens=20)
    body = await sent("responses", request, **options)
    assert (body["model"], body["reasoning"], body["max_output_tokens"]) == (
        "Qwen/3:8b",
        {"effort": "max"},
        20,
    )


@pytest.mark.parametrize(
    ("model", "limit"),
    [("claude-opus-5-5", 128_000), ("claude-haiku-4-5-20251001", 64_000), ("x", 8192)],
)
async def test_messages_max_tokens_comes_from_the_model(model, limit):
    assert (await sent("messages", "Hi", model))["max_tokens"] == limit


async def test_a_long_cache_key_is_hashed():
    keys = [
        (await sent("responses", tp.LLMRequest("Hi", cache_key="k" * n)))["prompt_cache_key"]
        for n in (64, 65, 66)
    ]
    assert keys[0] == "k" * 64 and len(set(keys)) == 3 and {len(key) for key in keys} == {64}


async def test_extra_is_merged_deeply_and_left_unchanged():
    request = tp.LLMRequest("Hi", reasoning_effort="low", extra={"reasoning": {"context": "auto"}})
    assert (await sent("responses", request))["reasoning"] == {"effort": "low", "context": "auto"}
    assert request.extra == {"reasoning": {"context": "auto"}}


async def test_a_lone_surrogate_is_replaced(api):
    request = tp.LLMRequest(
        ["a\udc80", tp.ToolCall("c", "f", {"k": "\ud800"}), tp.ToolResult("c", "")]
    )
    assert (await sent_bytes(api, request)).decode().count("\ufffd") == 2


async def test_results_come_straight_after_their_calls(api):
    items = ["Hi", PARIS, ROME, tp.ToolResult("call_b", ""), "Hurry.", tp.ToolResult("call_a", "x")]
    check_rules(api, await sent(api, tp.LLMRequest(items)))


async def test_empty_turns_are_left_out(api):
    request = tp.LLMRequest(["Hi", tp.Message("assistant", ""), tp.Reasoning("Hm."), "Well?"])
    assert b"assistant" not in await sent_bytes(api, request)


async def test_reused_ids_are_made_unique_without_changing_the_prefix(api):
    turn = [tp.ToolCall("call_0", "f", {}), tp.ToolResult("call_0", "x")]
    key = "input" if api == "responses" else "messages"
    shorter = await sent(api, tp.LLMRequest(["Hi", *turn * 2]))
    longer = await sent(api, tp.LLMRequest(["Hi", *turn * 3]))
    check_rules(api, longer)
    assert longer[key][: len(shorter[key])] == shorter[key]
    assert json.dumps(longer).count('"call_0"') == 2


async def test_system_messages_join_the_instructions():
    request = tp.LLMRequest([tp.Message("developer", "Two."), "Hi"], instructions="One.")
    assert (await sent("chat_completions", request))["messages"][0]["content"] == "One.\n\nTwo."
    assert [block["text"] for block in (await sent("messages", request))["system"]] == [
        "One.",
        "Two.",
    ]


async def test_custom_and_hosted_tools_on_responses(tmp_path):
    tools = [
        tp.CustomTool("sql", "Run SQL.", grammar="start: /.+/"),
        tp.WebSearch(["example.com"]),
        tp.ImageGeneration(size="1024x1024"),
    ]
    history = ["Hi", tp.CustomToolCall("c", "sql", "select 1"), tp.ToolResult("c", "1")]
    for tool in tools:
        request = tp.LLMRequest(history, tools=tools, tool_choice=tool)
        body = await sent("responses", request, profile="openai", artifacts=tmp_path)
        assert sdk_problem("responses", body) is None
        assert tool.name in json.dumps(body["tool_choice"])
    assert [tool["type"] for tool in body["tools"]] == ["custom", "web_search", "image_generation"]
    assert body["input"][-1]["type"] == "custom_tool_call_output"


async def test_web_search_and_thinking_on_messages():
    request = tp.LLMRequest(
        "Hi", tools=[tp.WebSearch(options={"max_uses": 2})], show_reasoning=True
    )
    body = await sent("messages", request, "claude-haiku-4-5", profile="anthropic")
    assert sdk_problem("messages", body) is None
    assert body["tools"][0]["max_uses"] == 2
    assert body["thinking"] == {"type": "enabled", "budget_tokens": 32_000}


@pytest.mark.parametrize(
    ("options", "fields", "words"),
    [
        ({}, {"input": []}, "no input"),
        ({}, {"input": [{"role": "user"}]}, "holds a dict"),
        ({}, {"input": ["Hi", PARIS]}, "no result for the call 'call_a'"),
        ({}, {"input": ["Hi", PARIS, "x", tp.Message("assistant", "y")]}, "'call_a'"),
        ({}, {"input": ["Hi", tp.ToolResult("call_z", "")]}, "'call_z' has no unanswered call"),
        ({}, {"input": ["Hi", PARIS, PARIS]}, "two calls"),
        ({}, {"extra": {"stream": True}}, "may not set"),
        ({}, {"extra": {"x": object()}}, "not JSON"),
        ({}, {"max_output_tokens": 0}, "positive integer"),
        ({}, {"temperature": float("nan")}, "finite"),
        ({}, {"stop": "x"}, "no `stop`"),
        ({}, {"seed": "7"}, "`seed` must be an integer"),
        ({}, {"instructions": ["Help."]}, "`instructions` must be a str"),
        ({}, {"model": 5}, "`model` must be a str"),
        ({}, {"cache_key": 5}, "`cache_key` must be"),
        ({}, {"cache": True}, "`cache` must be"),
        ({}, {"logprobs": True}, "`logprobs` must be"),
        ({}, {"stop": [1]}, "`stop` must be"),
        ({}, {"show_reasoning": "no"}, "`show_reasoning` must be"),
        ({}, {"parallel_tool_calls": "no"}, "`parallel_tool_calls` must be"),
        ({}, {"extra": [1]}, "`extra` must be a dict"),
        ({"profile": "openai"}, {"max_output_tokens": 15}, "under 16"),
        ({"profile": "ollama"}, {"extra": {"previous_response_id": "r"}}, "refused_fields"),
        ({"profile": "ollama"}, {"input": tp.Message("user", tp.Image(file_id="f"))}, "file id"),
        ({"profile": "gemini"}, {"show_reasoning": True}, "`show_reasoning`"),
        ({"api": "messages", "profile": "deepseek"}, {"schema": Forecast}, "structured_output"),
        ({"api": "chat_completions"}, {"tools": [tp.CustomTool("x")]}, "tool_kinds"),
        ({}, {"tools": [print]}, "Tool.from_function"),
        ({}, {"tools": [WEATHER, WEATHER]}, "two tools"),
        ({}, {"tools": [WEATHER], "tool_choice": "other"}, "'other'"),
        ({}, {"tool_choice": "required"}, "needs tools"),
        ({}, {"tools": [tp.WebSearch()]}, "profile.hosted_tools"),
        ({"profile": "openai"}, {"tools": [tp.ImageGeneration()]}, "artifacts"),
        ({"api": "messages"}, {"tools": [tp.CustomTool("x")]}, "has no CustomTool"),
        ({"api": "messages", "profile": "anthropic"}, {"temperature": 0}, "`temperature`"),
        ({"api": "messages"}, {"tools": [WEATHER], "tool_choice": "required"}, "cannot be forced"),
        ({"profile": "ollama"}, {"tools": [WEATHER], "tool_choice": "none"}, "tool_choices"),
        ({"profile": "llama.cpp"}, {"schema": Forecast}, "structured_output"),
        ({"profile": "vllm"}, {"input": tp.Message("user", tp.File(PDF))}, "no file input"),
        (
            {"api": "chat_completions"},
            {"input": tp.Message("user", tp.File(url="https://a.test"))},
            "URL",
        ),
    ],
)
async def test_refused_before_sending(options, fields, words):
    llm = FakeLLM(["unused"], **options)
    with pytest.raises(tp.RequestError, match=words):
        await llm.invoke(tp.LLMRequest(**{"input": "Hi"} | fields))
    assert llm.requests == []


async def test_the_first_stored_format_still_gives_the_same_bytes(api):
    stored = (ROOT / "tests/formats/conversation-1.json").read_bytes()
    request = msgspec.json.decode(stored, type=tp.LLMRequest)
    assert json.loads(msgspec.json.encode(request)) == json.loads(stored)
    content = await sent_bytes(api, request)
    golden = ROOT / "tests/golden" / f"{api}-stored.json"
    if os.environ.get("UPDATE_GOLDEN"):
        golden.write_bytes(content)
    assert content == golden.read_bytes()


async def test_text_never_sits_between_a_call_and_its_result():
    results = [tp.ToolResult(call.id, "x") for call in (PARIS, ROME)]
    request = tp.LLMRequest(["Hi", PARIS, tp.Message("assistant", "And:"), ROME, *results])
    kinds = [item["type"] for item in (await sent("responses", request))["input"]]
    assert kinds[:4] == ["message", "message", "function_call", "function_call"]


async def test_a_result_may_answer_a_call_that_the_server_holds():
    request = tp.LLMRequest(tp.ToolResult("call_1", "ok"), extra={"previous_response_id": "resp_1"})
    assert [item["call_id"] for item in (await sent("responses", request))["input"]] == ["call_1"]


async def test_a_custom_tool_on_openais_chat_completions():
    sql = tp.CustomTool("sql", "Run SQL.", grammar="SELECT .+", syntax="regex")
    request = tp.LLMRequest("Hi", tools=[sql], tool_choice=sql)
    body = await sent("chat_completions", request, profile="openai")
    assert body["tools"][0]["custom"]["name"] == body["tool_choice"]["custom"]["name"] == "sql"
    assert sdk_problem("chat_completions", body) is None


async def test_a_request_on_messages_does_not_end_in_white_space():
    body = await sent("messages", tp.LLMRequest(["Hi", tp.Message("assistant", "Well, ")]))
    assert body["messages"][1]["content"][0]["text"] == "Well,"
