"""Replies from real servers, and replies modelled on their faults, with their right results."""

import msgspec
import pytest

import turnpipe as tp
from support import events_of, from_environment, load_cases, split, text_of

CASES = load_cases()


def test_recorded_traffic_is_included():
    from_environment("TURNPIPE_CASES", "recorded provider traffic")
    assert any(case.name.startswith("recorded/") for case in CASES)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
async def test_case(case):
    for chunks in None, split(case.body, 1), split(case.body, case.name):
        if "error" in case.expect:
            await check_failure(case, case.llm(chunks))
        else:
            await check_success(case, case.llm(chunks))


async def check_failure(case, llm):
    expected, events = case.expect["error"], []
    with pytest.raises(tp.ProviderError) as caught:
        await (events_of(llm, case.request, events) if case.stream else llm.invoke(case.request))
    error = caught.value
    assert error.status == expected["status"]
    if "retryable" in expected:
        assert isinstance(error, tp.RetryableProviderError) == expected["retryable"]
    assert expected.get("contains", "") in str(error)
    assert not any(isinstance(e, tp.ToolCall | tp.CustomToolCall | tp.Done) for e in events)
    assert not (error.partial and error.partial.tool_calls)


async def check_success(case, llm):
    if case.stream:
        events = await events_of(llm, case.request)
        response = events[-1].response
        assert text_of(events) == response.text
        if "reasoning" in case.expect:
            assert text_of(events, tp.ReasoningDelta) == response.reasoning
        calls = [event for event in events if isinstance(event, tp.ToolCall | tp.CustomToolCall)]
        assert tuple(calls) == response.tool_calls
    else:
        response = await llm.invoke(case.request)

    usage = response.usage
    ids = [call.id for call in response.tool_calls]
    assert all(ids) and len(set(ids)) == len(ids)
    expected = dict(case.expect)
    if "usage" in expected:
        expected["usage"] = {"input": 0, "output": 0, "cached": 0} | expected["usage"]
    if len(expected.get("tool_calls", ())) == len(ids) and ids:
        calls = zip(expected["tool_calls"], ids, strict=True)
        expected["tool_calls"] = [call | {"id": call["id"] or given} for call, given in calls]
    actual = {
        "text": response.text,
        "refusal": response.refusal,
        "reasoning": response.reasoning,
        "tool_calls": [
            {k: v for k, v in msgspec.structs.asdict(call).items() if k != "opaque"}
            for call in response.tool_calls
        ],
        "finish": response.finish,
        "usage": {
            "input": usage.input_tokens,
            "output": usage.output_tokens,
            "cached": usage.cached_tokens,
        },
        "model": response.model,
    }
    assert {key: actual[key] for key in expected} == expected
    assert msgspec.json.decode(msgspec.json.encode(response), type=tp.LLMResponse) == response
