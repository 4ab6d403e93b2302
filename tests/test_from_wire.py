"""`LLMRequest.from_wire`: a request in any API's form comes through with nothing lost."""

import json
import re
from collections import Counter

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

import turnpipe as tp
from strategies import damaged_requests, import_outcome, requests
from support import APIS, PARIS, PNG, URL, WEATHER, load_cases
from turnpipe.testing import FakeLLM

HELLO = [{"role": "user", "content": "Hi"}]
ACCEPTED = [
    case
    for case in load_cases()
    if "error" not in case.expect and (case.folder / "request.json").exists()
]
# turnpipe spells these keys another way, with the same meaning.
SAME_AS = {
    "max_completion_tokens": "max_tokens",
    "generate_summary": "summary",
    **dict.fromkeys(["content", "system", "input", "output"], "text"),
}
# These only repeat a default, mark the kind of a text part, or are echoed from a reply.
SAY_NOTHING = {
    *[("type", kind) for kind in ("text", "input_text", "output_text", "custom")],
    *[("stream", False), ("is_error", False), ("detail", "auto"), ("top_logprobs", 0)],
    *[("status", "completed"), ("ttl", "5m"), ("type", "ephemeral")],
}


def body_of(request, api, stream=False, **options):
    llm = tp.LLM("m", api=api, base_url=URL, **options)
    return json.loads(llm.preview(request, stream=stream).body)


def leaves(value, key=""):
    """Each scalar in a body, with the key that it stands under."""
    if isinstance(value, dict):
        repeated = {"name"} if value.get("role") == "tool" else {"index"} if "id" in value else ()
        return [leaf for k, v in value.items() if k not in repeated for leaf in leaves(v, k)]
    if isinstance(value, list):
        return [leaf for entry in value for leaf in leaves(entry, key)]
    if key == "arguments" and isinstance(value, str):
        return leaves(json.loads(value or "{}"))
    if isinstance(value, str) and "\n\n" in value:  # This is how system messages are joined.
        return leaves(value.split("\n\n"), key)
    if isinstance(value, str) and not value.strip():
        return []
    value = "system" if (key, value) == ("role", "developer") else value
    leaf = (SAME_AS.get(key, key), value)
    return [] if value is None or key == "$schema" or leaf in SAY_NOTHING else [leaf]


def round_trip(case):
    original = json.loads((case.folder / "request.json").read_bytes())
    request = tp.LLMRequest.from_wire(original, api=case.api)
    assert msgspec.json.decode(msgspec.json.encode(request), type=tp.LLMRequest) == request
    return original, body_of(request, case.api, bool(original.get("stream")))


@pytest.mark.parametrize("case", ACCEPTED, ids=lambda case: case.name)
def test_a_real_request_loses_nothing_or_is_refused_by_name(case):
    try:
        original, again = round_trip(case)
    except tp.RequestError as error:
        name = re.search(r"[`'](\w+)[`']", str(error))[1]
        assert f'"{name}"' in (case.folder / "request.json").read_text("utf-8")
        return
    lost = {key for key, _ in Counter(leaves(original)) - Counter(leaves(again))}
    inlined = {"type", "file_data", "filename"} if "<file name=" in str(again) else set()
    assert lost <= inlined


def test_nearly_all_real_requests_parse():
    def parses(case):
        try:
            return bool(round_trip(case))
        except tp.RequestError:
            return False

    assert sum(map(parses, ACCEPTED)) >= 0.95 * len(ACCEPTED) > 0


@given(requests(), st.sampled_from(APIS))
def test_a_generated_request_gives_the_same_body_again(generated, api):
    body = body_of(generated, api)
    imported = tp.LLMRequest.from_wire(body, api=api)
    assert body_of(imported, api) == body
    assert imported.tools == generated.tools
    calls = [item for item in generated.input if isinstance(item, tp.ToolCall)]
    assert [item for item in imported.input if isinstance(item, tp.ToolCall)] == calls
    for other in APIS:
        assert body_of(imported, other)


@given(damaged_requests([case.folder / "request.json" for case in ACCEPTED]), st.sampled_from(APIS))
def test_a_damaged_request_is_read_or_is_a_request_error(body, api):
    import_outcome(body, api)


def test_everything_comes_through(api):
    request = tp.LLMRequest(
        [
            tp.Message("user", ["Where?", tp.Image(PNG)]),
            tp.Message("assistant", "Let me see."),
            PARIS,
            tp.ToolResult(PARIS.id, "Sunny"),
        ],
        instructions="Be brief.",
        tools=[WEATHER],
        tool_choice=WEATHER.name,
        parallel_tool_calls=False,
        model="m",
        max_output_tokens=50,
        temperature=0.5,
        reasoning_effort="low",
    )
    body = body_of(request, api)
    before = json.dumps(body)
    for form in body, before, b"\xef\xbb\xbf" + before.encode():
        assert tp.LLMRequest.from_wire(form, api=api).replace(cache=None, imported=None) == request
    assert json.dumps(body) == before


def test_a_bare_list_of_messages(api):
    assert tp.LLMRequest.from_wire(HELLO, api=api) == tp.LLMRequest("Hi")


AUDIO = {"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}}
CITED = {
    "type": "document",
    "source": {"type": "url", "url": "https://example.com/a.pdf"},
    "citations": {"enabled": True},
}


@pytest.mark.parametrize(
    ("api", "name", "body"),
    [
        ("chat_completions", "logit_bias", {"messages": HELLO, "logit_bias": {"7": -100}}),
        ("chat_completions", "name", {"messages": [HELLO[0] | {"name": "first_speaker"}]}),
        ("chat_completions", "input_audio", {"messages": [{"role": "user", "content": [AUDIO]}]}),
        ("responses", "max_tool_calls", {"input": "Hi", "max_tool_calls": 2}),
        ("responses", "new_item", {"input": [*HELLO, {"type": "new_item", "id": "n"}]}),
        ("messages", "top_k", {"messages": HELLO, "top_k": 5}),
        ("messages", "citations", {"messages": [{"role": "user", "content": [CITED]}]}),
    ],
)
async def test_what_has_no_name_rides_along_or_is_refused(api, name, body):
    request = tp.LLMRequest.from_wire(body, api=api)
    assert set(leaves(body)) <= set(leaves(body_of(request, api)))
    for other in set(APIS) - {api}:
        with pytest.raises(tp.RequestError, match=name):
            body_of(request, other)
        busy = FakeLLM([tp.RetryableProviderError()], api=api)
        backed = busy.with_options(stages=[tp.Fallback(FakeLLM(["Wrong"], api=other))])
        with pytest.raises(tp.ProviderError, match=name):
            await backed.invoke(request)


def test_what_changes_no_answer_rides_along_or_is_dropped():
    body = {"messages": HELLO, "user": "u1", "n": 1, "presence_penalty": 0}
    request = tp.LLMRequest.from_wire(body, api="chat_completions")
    assert body.items() <= body_of(request, "chat_completions").items()
    assert body_of(request, "messages") == body_of("Hi", "messages")
    assert "user" not in body_of(request, "chat_completions", profile={"omit_fields": ["user"]})


def test_an_exact_spelling_lasts_until_its_option_is_changed():
    thinking = {"type": "enabled", "budget_tokens": 2000}
    body = {"messages": HELLO, "max_tokens": 9000, "thinking": thinking}
    request = tp.LLMRequest.from_wire(body | {"model": "claude-haiku-4-5"}, api="messages")
    assert body_of(request, "messages")["thinking"] == thinking
    request = request.replace(model=None)
    assert body_of(request, "responses")["reasoning"] == {"effort": "low", "summary": "auto"}
    assert "thinking" not in body_of(request.replace(show_reasoning=False), "messages")


def test_a_native_call_and_its_answer():
    action = {"commands": ["ls"]}
    run = {"stdout": "a", "stderr": "", "outcome": {"type": "exit", "exit_code": 2}}
    items = [
        {"type": "message", **HELLO[0]},
        {"type": "shell_call", "id": "sh_1", "call_id": "c", "action": action},
        {"type": "shell_call_output", "call_id": "c", "output": [run]},
    ]
    [call] = tp.LLMRequest.from_wire(items[:2], api="responses").open_calls
    assert (call.name, call.arguments) == ("shell", action)
    assert body_of(tp.LLMRequest.from_wire(items, api="responses"), "responses")["input"] == items


def calling(arguments):
    call = {"id": "c", "function": {"name": "f", "arguments": arguments}}
    return [*HELLO, {"role": "assistant", "tool_calls": [call]}]


def image(url):
    return [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (calling('{"a": '), r"messages\[1\]: tool_calls\[0\]: `arguments` is not valid JSON"),
        (calling("[1]"), "must be a JSON object"),
        (image("data:image/png;base64,!!"), "not base64"),
        ([{"role": "user", "content": [{"type": "file", "file": {"file_id": ""}}]}], "not empty"),
        (image("file:///etc/hosts"), r"http\(s\) URL"),
        ([{"role": "function", "content": "x"}], "role: function"),
        ({"messages": HELLO, "temperature": "hot"}, "`temperature` must be"),
        ([{"role": "user", "content": {1, 2}}], "not JSON: a set"),
        (
            [{"role": "assistant", "reasoning_details": [{"data": "turnpipe1.AAAA"}]}],
            "signature is damaged",
        ),
    ],
)
def test_an_error_says_where_and_why(body, words):
    with pytest.raises(tp.RequestError, match=words):
        tp.LLMRequest.from_wire(body, api="chat_completions")


OPTIONAL = {"type": "object", "properties": {"a": {"type": "string"}}}


def moved(body, api, to, model="m"):
    request = tp.LLMRequest.from_wire(body, api=api)
    return json.loads(tp.LLM(model, api=to, base_url=URL).preview(request).body)


def test_openais_two_apis_exchange_their_output_options():
    form = {"name": "n", "description": "d", "strict": False, "schema": OPTIONAL}
    for chat_form, responses_form in (
        ({"type": "json_schema", "json_schema": form}, {"type": "json_schema", **form}),
        ({"type": "json_object"}, {"type": "json_object"}),
    ):
        chat = {"response_format": chat_form, "verbosity": "low"}
        text = {"format": responses_form, "verbosity": "low"}
        assert moved({"messages": HELLO, **chat}, "chat_completions", "responses")["text"] == text
        body = moved({"input": HELLO, "text": text}, "responses", "chat_completions")
        assert chat.items() <= body.items()
    with pytest.raises(tp.RequestError, match="response_format"):
        moved({"messages": HELLO, **chat}, "chat_completions", "messages")


def test_an_optional_property_does_not_become_a_null_on_another_api():
    tools = [{"name": "f", "strict": True, "input_schema": OPTIONAL}]
    output = {"format": {"type": "json_schema", "schema": OPTIONAL}}
    body = moved({"messages": HELLO, "tools": tools}, "messages", "responses")
    assert body["tools"][0]["parameters"] == OPTIONAL
    body = moved({"messages": HELLO, "output_config": output}, "messages", "responses")
    assert body["text"]["format"]["schema"] == OPTIONAL


def test_texts_do_not_run_together_on_another_api():
    parts = [{"type": "input_text", "text": text} for text in ("12", "34")]
    call = {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"}
    result = {"type": "function_call_output", "call_id": "c", "output": parts, "namespace": "n"}
    items = [{"role": "developer", "content": parts}, *HELLO, call, result]
    messages = moved(items, "responses", "chat_completions")["messages"]
    assert messages[0]["content"] == messages[-1]["content"] == "12\n34"


def test_a_thinking_budget_does_not_fail_a_model_that_cannot_think():
    body = {"messages": HELLO, "thinking": {"type": "enabled", "budget_tokens": 2000}}
    assert "reasoning" not in moved(body, "messages", "responses", "gpt-4.1")
    assert moved(body, "messages", "responses", "gpt-5")["reasoning"]["effort"] == "low"


def test_a_call_that_the_token_limit_cut_does_not_block_its_conversation():
    call = {"type": "function_call", "call_id": "c", "name": "f", "arguments": '{"a": "b'}
    request = tp.LLMRequest.from_wire([*HELLO, call | {"status": "incomplete"}], api="responses")
    assert request.input[1].arguments == {"unfinished_json": '{"a": "b'}
    with pytest.raises(tp.RequestError, match="not valid JSON"):
        tp.LLMRequest.from_wire([*HELLO, call], api="responses")


def test_an_agents_name_and_empty_options_do_not_stop_a_request():
    turn = {"role": "assistant", "content": "Hello", "name": "planner"}
    body = {"messages": [*HELLO, turn, *HELLO], "logit_bias": {}, "top_logprobs": 0}
    assert len(moved(body, "chat_completions", "messages")["messages"]) == 3
    assert moved(body, "chat_completions", "chat_completions")["messages"][1] == turn
