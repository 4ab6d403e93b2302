"""Opaque state goes back, whole and in order, only to where it came from."""

import json

import pytest

import turnpipe as tp
from support import PARIS, WEATHER, answering, chunk, respond, sent, sent_bytes, sse
from turnpipe.testing import FakeLLM, Reply
from wire_rules import check_rules

ASK = tp.LLMRequest("Hi", instructions="Be brief.", tools=[WEATHER])
RESULT = tp.ToolResult("call_a", "18")
REASONING = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "SEALED"}
SEARCH = {
    "type": "web_search_call",
    "id": "ws_1",
    "status": "completed",
    "action": {"type": "search"},
}
NOTE = {
    "type": "url_citation",
    "url": "https://a.test",
    "title": "A",
    "start_index": 0,
    "end_index": 2,
}
MESSAGE = {
    "type": "message",
    "id": "msg_1",
    "role": "assistant",
    "status": "completed",
    "phase": "commentary",
    "content": [{"type": "output_text", "text": "So.", "annotations": [NOTE]}],
}
CALL = {"type": "function_call", "id": "fc_1", "call_id": "call_a", "name": "f", "arguments": "{}"}
THINKING = {"type": "thinking", "thinking": "", "signature": "SEALED"}
TOOL_USE = {"type": "tool_use", "id": "call_a", "name": "f", "input": {}}
SERVER_USE = {
    "type": "server_tool_use",
    "id": "srv_1",
    "name": "web_search",
    "input": {"query": "q"},
}


async def reply(api, request=ASK, **body):
    return await answering(api, json.dumps(body).encode()).invoke(request)


async def test_responses_items_go_back_whole_and_in_order():
    output = [REASONING, SEARCH, {"type": "sketch", "id": "sk_1", "ink": [1]}, MESSAGE, CALL]
    response = await reply("responses", output=output)
    kinds = [tp.Reasoning, tp.HostedToolCall, tp.OpaqueItem, tp.Message, tp.ToolCall]
    assert [type(item) for item in response.output] == kinds
    assert [(c.url, response.text[c.start : c.end]) for c in response.output[3].citations] == [
        ("https://a.test", "So")
    ]
    assert (await sent("responses", ASK.then(response, RESULT)))["input"][1:-1] == output


@pytest.mark.parametrize("base_url", ["http://127.0.0.1:8/v1", "http://127.0.0.1:9/other/v1"])
async def test_another_endpoint_gets_no_state(base_url):
    response = await reply("responses", output=[REASONING, SEARCH, MESSAGE, CALL])
    content = await sent_bytes("responses", ASK.then(response, RESULT), base_url=base_url)
    assert b"So." in content and b"call_a" in content
    assert not any(s in content for s in (b"SEALED", b"ws_1", b"msg_1", b"fc_1", b"commentary"))


@pytest.mark.parametrize("removed_by_the_application", [True, False])
async def test_without_its_reasoning_an_item_loses_its_id(removed_by_the_application):
    reasoning = REASONING if removed_by_the_application else REASONING | {"encrypted_content": None}
    response = await reply("responses", output=[reasoning, SEARCH, MESSAGE, CALL])
    request = ASK.add(*response.output[removed_by_the_application:], RESULT)
    items = (await sent("responses", request))["input"]
    assert [item["type"] for item in items[1:-1]] == ["message", "function_call"]
    assert not any("id" in item for item in items)
    assert items[1]["phase"] == "commentary"


async def test_announced_reasoning_is_not_replayed():
    added = {"type": "response.output_item.added", "output_index": 0, "item": REASONING}
    end = {"type": "response.completed", "response": {"output": [MESSAGE]}}
    response = await respond(answering("responses", sse(added, end)))
    assert b"SEALED" not in await sent_bytes("responses", ASK.then(response, "More."))


async def test_thinking_goes_back_unchanged_while_its_prefix_stands():
    content = [THINKING, {"type": "redacted_thinking", "data": "HIDDEN"}, TOOL_USE]
    second = ASK.then(await reply("messages", content=content), RESULT)
    later = [THINKING | {"signature": "LATER"}, {"type": "text", "text": "Done."}]
    third = second.then(await reply("messages", second, content=later), "More.")
    messages = (await sent("messages", third))["messages"]
    assert (messages[1]["content"], messages[3]["content"]) == (content, later)

    for changed in (
        third.replace(instructions="Be long."),
        third.replace(tools=[]),
        third.replace(input=["A summary.", *third.input[1:]]),
    ):
        body = await sent("messages", changed)
        check_rules("messages", body)
        assert "thinking" not in json.dumps(body)

    # Thinking that was written after the change is bound to the new prefix.
    response = await reply("messages", changed, content=[THINKING | {"signature": "NEW"}, later[1]])
    content = await sent_bytes("messages", changed.then(response, "Again."))
    assert b"NEW" in content and b"SEALED" not in content and b"LATER" not in content


async def test_a_paused_turn_goes_on_as_one_message():
    paused = await reply("messages", content=[THINKING, SERVER_USE], stop_reason="pause_turn")
    assert (paused.finish, paused.tool_calls) == ("pause", ())
    request = ASK.then(paused)
    assert (await sent("messages", request))["messages"][-1]["content"] == [THINKING, SERVER_USE]
    assert b"srv_1" not in await sent_bytes("messages", request.add("Never mind."))

    source = {"type": "web_search_result_location", "url": "u", "encrypted_index": "E"}
    rest = [
        {"type": "web_search_tool_result", "tool_use_id": "srv_1", "content": []},
        THINKING | {"signature": "LATER"},
        {"type": "text", "text": "It is "},
        {"type": "text", "text": "so", "citations": [source]},
        {"type": "text", "text": "."},
    ]
    response = await reply("messages", request, content=rest)
    assert response.output[-1].content == "It is so."
    body = await sent("messages", request.then(response, "Thanks."))
    assert body["messages"][1]["content"] == [THINKING, SERVER_USE, *rest]


@pytest.mark.parametrize("field", ["reasoning", "reasoning_content"])
async def test_chat_reasoning_goes_back_in_its_own_field(field):
    extra = {"google": {"thought_signature": "SEALED"}}
    call = {"id": "call_a", "function": {"name": "f", "arguments": "{}"}, "extra_content": extra}
    stream = sse(chunk(**{field: "Hm"}), chunk("stop", tool_calls=[call]))
    request = ASK.then(await respond(answering("chat_completions", stream)), RESULT)
    turn = (await sent("chat_completions", request))["messages"][2]
    assert turn.keys() == {"role", "content", "tool_calls", field} and turn[field] == "Hm"
    assert turn["tool_calls"][0]["extra_content"] == extra
    assert field not in (await sent("chat_completions", request, profile="groq"))["messages"][2]


async def test_reasoning_details_are_joined():
    text = {"type": "reasoning.text", "index": 0}
    sealed = {"type": "reasoning.encrypted", "data": "D", "index": 0}
    details = [text | {"text": "a"}, text | {"text": "b"}, text | {"signature": "S"}, sealed]
    stream = sse(*(chunk(reasoning_details=[d]) for d in details), chunk("stop", content="x"))
    response = await respond(answering("chat_completions", stream))
    turn = (await sent("chat_completions", ASK.then(response, "More.")))["messages"][2]
    assert response.reasoning == "ab"
    assert turn["reasoning_details"] == [text | {"text": "ab", "signature": "S"}, sealed]


async def test_an_interrupted_turn_goes_on(api):
    llm = FakeLLM([Reply("One two three", reasoning="Hm.", calls=[PARIS])] * 2, api=api)
    for last in tp.TextDelta(" two"), PARIS:
        async with llm.stream(ASK) as events:
            async for event in events:
                if event == last:
                    break
        partial = events.partial
        assert partial.finish == "length" and partial.reasoning == "Hm."
        assert partial.tool_calls == ((PARIS,) if last == PARIS else ())
        body = await sent(api, ASK.then(partial, "Stop.").close_calls("Cancelled."))
        check_rules(api, body)
        assert "One two" in json.dumps(body)
        assert ("Cancelled." in json.dumps(body)) == (last == PARIS)


async def test_close_calls_mends_every_turn(api):
    answer = tp.Message("assistant", "Yes.")
    request = tp.LLMRequest(["Hi", PARIS, "There?", answer, "Again.", PARIS]).close_calls("Lost.")
    check_rules(api, await sent(api, request))
    assert request.close_calls("Twice.") == request
