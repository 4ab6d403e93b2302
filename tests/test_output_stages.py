"""Validate, SplitThinking, PartialJSON and PartialValues."""

import copy
from dataclasses import dataclass

import pytest

import turnpipe as tp
from support import PARIS, events_of, respond, text_of
from turnpipe.testing import FakeLLM, Reply


@dataclass
class Sum:
    answer: int


WRONG = Reply('{"answer": "five"}', usage=tp.Usage(10, 1))
RIGHT = Reply('{"answer": 5}', usage=tp.Usage(20, 2))


async def test_validate_asks_again_with_the_error(streaming):
    llm = FakeLLM([WRONG, RIGHT], stages=[tp.Validate(Sum)])
    response = await respond(llm, streaming=streaming)
    assert (response.parse(Sum), response.usage) == (Sum(5), RIGHT.usage)
    assert [(a.outcome, a.usage) for a in response.discarded] == [("done", WRONG.usage)]
    assert llm.requests[0].schema and "$.answer" in llm.requests[1].input[-1].text


async def test_validate_shows_a_wrong_answer_only_with_restart():
    assert (
        text_of(await events_of(FakeLLM([WRONG, RIGHT], stages=[tp.Validate(Sum)]))) == RIGHT.text
    )
    events = await events_of(FakeLLM([WRONG, RIGHT], stages=[tp.Validate(Sum, restart=True)]))
    restart = [type(event) for event in events].index(tp.Restart)
    assert (text_of(events[:restart]), text_of(events[restart:])) == (WRONG.text, RIGHT.text)


@pytest.mark.parametrize(
    ("script", "code"), [([WRONG, WRONG], "mismatch"), ([Reply("{", finish="length")], "truncated")]
)
async def test_validate_gives_up(script, code):
    with pytest.raises(tp.InvalidOutputError) as caught:
        await FakeLLM(script, stages=[tp.Validate(Sum)]).invoke("Hi")
    assert caught.value.code == code


async def test_validate_lets_calls_pass():
    assert (await FakeLLM([PARIS], stages=[tp.Validate(Sum)]).invoke("Hi")).tool_calls == (PARIS,)


@pytest.mark.parametrize(
    ("raw", "reasoning", "text"),
    [
        ("\n<think>a < b</thin</think>\n\nSo <think>.", "a < b</thin", "So <think>."),
        ("<think>never ends</th", "never ends</th", ""),
        ("<think></think>x", "", "x"),
        (" <thing> <think>x</think>", "", " <thing> <think>x</think>"),
        (" <thi", "", " <thi"),
    ],
)
async def test_split_thinking_wherever_the_deltas_split(raw, reasoning, text):
    for size in range(1, len(raw) + 1):
        reply = Reply([raw[n : n + size] for n in range(0, len(raw), size)], calls=[PARIS])
        llm = FakeLLM([reply, reply], stages=[tp.SplitThinking()])
        events = await events_of(llm)
        assert (text_of(events, tp.ReasoningDelta), text_of(events)) == (reasoning, text)
        for response in events[-1].response, await llm.invoke("Hi"):
            assert (response.reasoning, response.text, response.tool_calls) == (
                reasoning,
                text,
                (PARIS,),
            )


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("", None),
        ('{"a', {}),
        ('{"a": ', {}),
        ('{"a": "x\\u00', {"a": "x"}),
        ('{"a": [1, -', {"a": [1]}),
        ('{"a": [1, 2.', {"a": [1, 2]}),
        ('[{"b": tru', [{}]),
        ('["\\ud83d', [""]),
    ],
)
def test_the_best_reading_so_far(text, value):
    parser = tp.PartialJSON()
    parser.feed(text)
    assert (parser.value, parser.failed) == (value, False)


@pytest.mark.parametrize("text", ["Sure!", "[" * 129, '["\\x"]', "{1}", "[] []"])
def test_partial_json_stops_at_what_cannot_be_json(text):
    parser = tp.PartialJSON()
    parser.feed(text)
    assert parser.failed


async def test_partial_values_grow_and_start_again_after_a_restart():
    good = Reply(['{"answer": 1', "2}"], calls=[PARIS], fragment_size=11)
    stages = [tp.PartialValues(), tp.Retry(initial_wait=0, restart=True)]
    llm = FakeLLM([Reply('{"x": 1', cut_after=1), good], stages=stages)
    async with llm.stream(tp.LLMRequest("Hi", schema=Sum)) as events:
        seen = [
            (e.name, copy.copy(e.value)) async for e in events if isinstance(e, tp.PartialValue)
        ]
    assert seen == [
        (None, {}),
        (None, {"answer": 1}),
        (None, {"answer": 12}),
        ("get_weather", {"city": "Pa"}),
        ("get_weather", {"city": "Paris"}),
    ]


async def test_split_thinking_rewrites_what_had_arrived_too():
    llm = FakeLLM([Reply("<think>Hm</think> So", cut_after=9)], stages=[tp.SplitThinking()])
    with pytest.raises(tp.TruncatedStreamError) as caught:
        await events_of(llm)
    assert (caught.value.partial.reasoning, caught.value.partial.text) == ("Hm", "So")
