"""Wire stages, and the built-in stages above them, as seen through the public API."""

import json
from contextlib import suppress

import pytest
from msgspec.structs import replace

import turnpipe as tp
from strategies import frames_of
from support import (
    PARIS,
    ROME,
    answering,
    chunk,
    events_of,
    failure_of,
    load_cases,
    plain,
    respond,
    sent,
    sse,
)
from turnpipe.testing import FakeLLM, Reply


def watching(seen):
    async def watch(request, send):
        async for event in send(request):
            seen.append(event)
            yield event

    return watch


def fragment(text, **fields):
    function = {"name": fields.pop("name", None), "arguments": text}
    return chunk(tool_calls=[{"index": 0, "function": function, **fields}])


async def chat_events(*chunks, request="Hi"):
    return await events_of(answering("chat_completions", sse(*chunks, chunk("stop"))), request)


async def test_a_wire_stage_sees_every_server_event_and_the_consumer_none(api, streaming):
    frames = frames_of(api, Reply("a b", calls=[PARIS]), streaming)
    seen, above = [], []
    llm = answering(api, frames, wire_stages=[watching(seen)], stages=[watching(above)])
    await respond(llm, streaming=streaming)
    raw = [event for event in seen if isinstance(event, tp.RawEvent)]
    assert [event.data for event in raw] == [f.rpartition(b"data: ")[2].strip() for f in frames]
    named = streaming and api != "chat_completions"
    assert [e.name for e in raw] == [json.loads(e.data)["type"] if named else "" for e in raw]
    pieces = [event.text for event in seen if isinstance(event, tp.CallFragment)]
    assert json.loads("".join(pieces)) == PARIS.arguments
    assert isinstance(seen[0], tp.RawEvent) and isinstance(seen[-1], tp.ReplyEnd)
    assert all(isinstance(event, tp.Event) for event in above)
    assert not any(isinstance(event, tp.Done | tp.ToolCall) for event in seen)


async def test_a_wire_stage_sees_the_event_that_fails_a_reply(api):
    seen, error = [], {"type": "error", "error": {"message": "No."}}
    for body in sse(error), json.dumps(error).encode():
        await failure_of(respond(answering(api, body, wire_stages=[watching(seen)])))
    assert [json.loads(event.data) for event in seen] == [error, error]


@pytest.mark.parametrize("when", ["before the end", "after the end"])
async def test_a_wire_stage_can_repair_arguments(api, when):
    async def repair(request, send):
        held = []
        async for event in send(request):
            if isinstance(event, tp.CallFragment):
                held.append(event)
                continue
            if isinstance(event, tp.ReplyEnd) and when == "before the end":
                yield joined(held)
            yield event
        if when == "after the end":
            yield joined(held)

    def joined(fragments):
        return replace(fragments[0], text="".join(f.text for f in fragments).replace(",}", "}"))

    body = b"".join(frames_of(api, Reply(calls=[PARIS]), True)).replace(b'Paris\\"}', b'Paris\\",}')
    assert (await failure_of(respond(answering(api, body)))).code == "invalid_tool_call"
    assert plain((await respond(answering(api, body, wire_stages=[repair]))).tool_calls) == [PARIS]


async def test_a_wire_stage_can_drop_calls_but_not_the_end(api):
    def dropping(kind):
        async def drop(request, send):
            async for event in send(request):
                if not isinstance(event, kind):
                    yield event

        return FakeLLM([Reply("Hi", calls=[PARIS])], api=api, wire_stages=[drop])

    assert (await respond(dropping(tp.CallFragment))).output == (tp.Message("assistant", "Hi"),)
    assert "ReplyEnd" in str(await failure_of(respond(dropping(tp.ReplyEnd)), tp.TurnpipeError))


async def test_a_previews_id_is_that_of_its_call_in_every_case():
    checked = 0
    for case in load_cases():
        if case.stream and case.expect.get("tool_calls"):
            events = await events_of(case.llm(), case.request)
            previews = {e.index: e.id for e in events if isinstance(e, tp.ToolCallDelta)}
            ids = [call.id for call in events[-1].response.tool_calls]
            assert [previews[index] for index in range(len(ids))] == ids, case.name
            checked += 1
    assert checked > 20


async def test_a_preview_waits_for_a_late_id_but_not_for_long():
    *previews, call, _ = await chat_events(fragment('{"a":', name="f"), fragment("1}", id="late"))
    assert previews == [tp.ToolCallDelta(0, "f", '{"a":1}', "late")] and call.id == "late"
    pieces = [fragment('{"a":"', name="f"), *[fragment("x" * 100)] * 5, fragment('"}')]
    *previews, call, _ = await chat_events(*pieces)
    assert len(previews) == 4 and {preview.id for preview in previews} == {call.id}
    assert json.loads("".join(preview.fragment for preview in previews)) == call.arguments


async def test_an_id_that_the_server_reuses_is_unique_in_the_conversation(api):
    llm, request = FakeLLM(lambda _: tp.ToolCall("call_0", "f", {}), api=api), tp.LLMRequest("Hi")
    as_the_server_named_them = request
    for _ in range(4):
        *previews, call, _ = await events_of(llm, request)
        assert {preview.id for preview in previews} == {call.id}
        request = request.add(call, tp.ToolResult(call.id, "x"))
        turn = tp.ToolCall("call_0", "f", {}), tp.ToolResult("call_0", "x")
        as_the_server_named_them = as_the_server_named_them.add(*turn)
    assert len({item.id for item in request.input if isinstance(item, tp.ToolCall)}) == 4
    # These are the ids that have always gone out, so recorded requests still match.
    assert await sent(api, request) == await sent(api, as_the_server_named_them)


async def test_a_brace_inside_a_string_does_not_open_a_new_call():
    pieces = ['{"a": "x}', '\\"', '}"', "}", '{"b": 1}']
    *_, done = await chat_events(*(fragment(piece, name="f") for piece in pieces))
    assert done.response.tool_calls == (
        tp.ToolCall("call_0", "f", {"a": 'x}"}'}),
        tp.ToolCall("call_1", "f", {"b": 1}),
    )


@pytest.mark.parametrize(
    "text", ['{"a": NaN}', '{"a": 1e999}', '""', "7", '{"a": 1} x', '"\\"{}\\""']
)
async def test_arguments_that_are_no_json_object_are_an_error(text):
    assert (
        await failure_of(chat_events(fragment(text, name="f")), tp.InvalidOutputError)
    ).raw == text


async def test_wire_stages_see_safe_names_and_the_consumer_its_own():
    names = []

    def note(request, send):
        names.append(request.tools[0].name)
        return send(request)

    llm = FakeLLM(lambda _: tp.ToolCall("c", names[0], {}), wire_stages=[note])
    events = await events_of(llm, tp.LLMRequest("Hi", tools=[tp.Tool("a.b")], tool_choice="a.b"))
    assert names != ["a.b"] and {event.name for event in events[:-1]} == {"a.b"}
    with pytest.raises(tp.RequestError, match="rename"):
        await llm.invoke(tp.LLMRequest("Hi", tools=[tp.Tool("a.b"), tp.Tool(names[0])]))


@pytest.mark.parametrize(
    ("reports", "usage"),
    [
        ([], tp.Usage(reported=False)),
        ([{"prompt_tokens": 5, "completion_tokens": 1}, {"completion_tokens": 9}], tp.Usage(5, 9)),
        (
            [
                {
                    "prompt_tokens": 5,
                    "completion_tokens": 1,
                    "reasoning_tokens": 7,
                    "total_tokens": 13,
                }
            ],
            tp.Usage(5, 8, reasoning_tokens=7),
        ),
        ([{"prompt_tokens": 5, "completion_tokens": 1, "total_tokens": 13}], tp.Usage(5, 1)),
        (
            [
                {
                    "prompt_tokens": 5.0,
                    "completion_tokens": -1,
                    "cached_tokens": "3",
                    "reasoning_tokens": 10**30,
                }
            ],
            tp.Usage(5),
        ),
    ],
)
async def test_counts_are_restated_and_nonsense_is_ignored(reports, usage):
    *_, done = await chat_events(*({"usage": report} for report in reports))
    assert done.response.usage == usage


@pytest.mark.parametrize(("tokens", "hosted", "cut"), [(5, 0, False), (6, 0, True), (9, 1, False)])
async def test_reaching_the_callers_limit_counts_as_cut(tokens, hosted, cut):
    body = {"output": [{"type": "web_search_call"}] * hosted, "usage": {"output_tokens": tokens}}
    llm = answering("responses", json.dumps(body).encode(), max_output_tokens=6)
    assert (await llm.invoke("Hi")).truncated == cut


async def test_a_broken_call_that_no_limit_cut_releases_nothing():
    broken, good = fragment('{"a', id="1", name="f"), fragment("{}", id="2", name="g")
    for body in sse(good, broken, chunk("stop")), sse(broken, good, chunk("length")):
        events = []
        error = await failure_of(events_of(answering("chat_completions", body), into=events))
        assert error.raw == '{"a' and not any(isinstance(e, tp.ToolCall) for e in events)


async def test_a_wire_stage_that_sends_again_makes_two_attempts():
    async def again(request, send):
        with suppress(tp.ProviderError):
            await anext(send(request))
        async for event in send(request):
            yield event

    attempts = []
    script = [tp.testing.RawReply(b"", 500), Reply(calls=[ROME])]
    response = await FakeLLM(script, wire_stages=[again], on_attempt=attempts.append).invoke("Hi")
    assert [attempt.outcome for attempt in attempts] == ["error", "done"]
    assert (response.tool_calls, response.discarded) == ((ROME,), (attempts[0],))
