"""Each built-in stage alone, fed signals with no server and no decoder."""

from types import SimpleNamespace

import pytest

import turnpipe as tp
from support import PARIS, ROME
from turnpipe_stages.account_usage import account_usage
from turnpipe_stages.assemble_tool_calls import assemble_tool_calls
from turnpipe_stages.decode_wire_names import decode_wire_names, wire_name
from turnpipe_stages.normalize_finish import normalize_finish
from turnpipe_wire.signals import BrokenCall, CallFragment, CallSlot, End, UsageReport

TEXT = tp.Message("assistant", "Hi")
BROKEN = BrokenCall("f", '{"a', "is broken")


class Below:
    info = SimpleNamespace(endpoint="http://test")

    def __init__(self, *signals):
        self.signals = signals

    async def __call__(self, request):
        self.request = request
        for signal in self.signals:
            yield signal


async def through(stage, *signals, **fields):
    return [event async for event in stage(tp.LLMRequest("Hi", **fields), Below(*signals))]


async def test_assembly_previews_fragments_and_keeps_calls_inside_end():
    assert await through(
        assemble_tool_calls,
        CallFragment(7, '{"a":', "id", "f"),
        tp.TextDelta("Hi"),
        CallFragment(7, "1}"),
        End([CallSlot(7), TEXT]),
    ) == [
        tp.ToolCallDelta(0, "f", '{"a":'),
        tp.TextDelta("Hi"),
        tp.ToolCallDelta(0, "f", "1}"),
        End([tp.ToolCall("id", "f", {"a": 1}), TEXT]),
    ]


async def test_a_brace_inside_a_string_does_not_open_a_new_call():
    pieces = ['{"a": "x}', '\\"', '}"', "}", '{"b": 1}']
    *_, end = await through(
        assemble_tool_calls, *(CallFragment(0, p, None, "f") for p in pieces), End([])
    )
    assert end.output == [
        tp.ToolCall("call_0", "f", {"a": 'x}"}'}),
        tp.ToolCall("call_1", "f", {"b": 1}),
    ]


@pytest.mark.parametrize(
    "text", ['{"a": NaN}', '{"a": 1e999}', '""', "7", '{"a": 1} x', '"\\"{}\\""']
)
async def test_arguments_that_are_no_json_object_are_marked(text):
    *_, end = await through(assemble_tool_calls, CallFragment(0, text, "id", "f"), End([]))
    assert [(type(call), call.raw) for call in end.output] == [(BrokenCall, text)]


async def test_names_are_encoded_on_the_way_out_and_decoded_on_the_way_back():
    safe = wire_name("a.b")
    below = Below(tp.ToolCallDelta(0, safe, ""), End([tp.ToolCall("c", safe, {})]))
    request = tp.LLMRequest(tp.ToolCall("c", "a.b", {}), tools=[tp.Tool("a.b")], tool_choice="a.b")
    delta, end = [event async for event in decode_wire_names(request, below)]
    assert {
        below.request.input[0].name,
        below.request.tools[0].name,
        below.request.tool_choice,
    } == {safe}
    assert delta.name == end.output[0].name == "a.b"
    with pytest.raises(tp.RequestError, match="rename"):
        decode_wire_names(request.replace(tools=[tp.Tool(safe)]), below)


@pytest.mark.parametrize(
    ("reports", "usage"),
    [
        ([], tp.Usage(reported=False)),
        ([UsageReport(5, 1), UsageReport(None, 9)], tp.Usage(5, 9)),
        ([UsageReport(5, 1, 10, 20, input_excludes_cache=True)], tp.Usage(35, 1, 10, 20)),
        ([UsageReport(5, 1, reasoning=7, total=13)], tp.Usage(5, 8, reasoning_tokens=7)),
        ([UsageReport(5.0, -1, "3", True, 10**30)], tp.Usage(5)),
    ],
)
async def test_usage(reports, usage):
    [end] = await through(account_usage, *reports, End([]))
    assert end.usage == usage


async def test_reaching_the_callers_limit_counts_as_cut():
    for tokens, output, reached in (
        (5, [], False),
        (6, [], True),
        (9, [tp.HostedToolCall("", "")], False),
    ):
        [end] = await through(
            account_usage, UsageReport(1, tokens), End(output), max_output_tokens=6
        )
        assert end.limit_reached == reached


@pytest.mark.parametrize(
    ("end", "finish", "calls", "truncated"),
    [
        (End([TEXT]), "stop", [], False),
        (End([TEXT], limit_reached=True), "length", [], True),
        (End([PARIS], "pause"), "tool_calls", [PARIS], False),
        (End([PARIS, BROKEN], "refusal"), "refusal", [], False),
        (End([PARIS, BROKEN], "length"), "tool_calls", [PARIS], True),
        (End([ROME], "length", last_call_may_be_cut=True), "length", [], True),
        (End([ROME], last_call_may_be_cut=True), "tool_calls", [ROME], False),
    ],
)
async def test_finish(end, finish, calls, truncated):
    *released, done = await through(normalize_finish, end)
    assert (done.response.finish, done.response.truncated) == (finish, truncated)
    assert released == list(done.response.tool_calls) == calls


@pytest.mark.parametrize("end", [End([PARIS, BROKEN]), End([BROKEN, PARIS], "length")])
async def test_a_broken_call_that_no_limit_cut_releases_nothing(end):
    with pytest.raises(tp.InvalidOutputError) as caught:
        await anext(normalize_finish(tp.LLMRequest("Hi"), Below(end)))
    assert caught.value.raw == '{"a'
