"""Each built-in step alone, fed signals with no server and no decoder."""

import pytest

import turnpipe as tp
from support import PARIS, ROME
from turnpipe_stages.reply.account_usage import account_usage
from turnpipe_stages.reply.assemble_tool_calls import CallAssembler
from turnpipe_stages.reply.decode_wire_names import encode_wire_names, renamed, wire_name
from turnpipe_stages.reply.normalize_finish import normalize_finish
from turnpipe_wire.decode.signals import BrokenCall, CallFragment, CallSlot, End, UsageReport

TEXT = tp.Message("assistant", "Hi")
BROKEN = BrokenCall("f", '{"a', "is broken")


def assembled(fragments, *output):
    """The previews, and the output with the calls in it."""
    calls, end = CallAssembler(set()), End(list(output))
    previews = [calls.add(fragment) for fragment in fragments]
    calls.place(end)
    return previews, end.output


def test_assembly_previews_fragments_and_puts_calls_in_their_places():
    fragments = [CallFragment(7, '{"a":', "id", "f"), CallFragment(7, "1}")]
    assert assembled(fragments, CallSlot(7), TEXT) == (
        [tp.ToolCallDelta(0, "f", '{"a":'), tp.ToolCallDelta(0, "f", "1}")],
        [tp.ToolCall("id", "f", {"a": 1}), TEXT],
    )


def test_a_brace_inside_a_string_does_not_open_a_new_call():
    pieces = ['{"a": "x}', '\\"', '}"', "}", '{"b": 1}']
    _, output = assembled([CallFragment(0, piece, None, "f") for piece in pieces])
    assert output == [
        tp.ToolCall("call_0", "f", {"a": 'x}"}'}),
        tp.ToolCall("call_1", "f", {"b": 1}),
    ]


@pytest.mark.parametrize(
    "text", ['{"a": NaN}', '{"a": 1e999}', '""', "7", '{"a": 1} x', '"\\"{}\\""']
)
def test_arguments_that_are_no_json_object_are_marked(text):
    _, output = assembled([CallFragment(0, text, "id", "f")])
    assert [(type(call), call.raw) for call in output] == [(BrokenCall, text)]


def test_names_are_encoded_on_the_way_out_and_decoded_on_the_way_back():
    safe = wire_name("a.b")
    request = tp.LLMRequest(tp.ToolCall("c", "a.b", {}), tools=[tp.Tool("a.b")], tool_choice="a.b")
    sent, own_names = encode_wire_names(request)
    assert {sent.input[0].name, sent.tools[0].name, sent.tool_choice} == {safe}
    assert renamed(tp.ToolCallDelta(0, safe, ""), own_names).name == "a.b"
    assert renamed(sent.input[0], own_names) == request.input[0]
    with pytest.raises(tp.RequestError, match="rename"):
        encode_wire_names(request.replace(tools=[tp.Tool(safe)]))


@pytest.mark.parametrize(
    ("reports", "usage"),
    [
        ([], tp.Usage(reported=False)),
        ([UsageReport(5, 1), UsageReport(None, 9)], tp.Usage(5, 9)),
        ([UsageReport(5, 1, reasoning=7, total=13)], tp.Usage(5, 8, reasoning_tokens=7)),
        ([UsageReport(5.0, -1, "3", True, 10**30)], tp.Usage(5)),
    ],
)
def test_usage(reports, usage):
    account_usage(end := End([], reports=reports), None)
    assert end.usage == usage


def test_cache_counts_are_added_where_input_leaves_them_out():
    end = End([], reports=[UsageReport(5, 1, 10, 20)], input_excludes_cache=True)
    account_usage(end, None)
    assert end.usage == tp.Usage(35, 1, 10, 20)


def test_reaching_the_callers_limit_counts_as_cut():
    for tokens, output, reached in (
        (5, [], False),
        (6, [], True),
        (9, [tp.HostedToolCall("", "")], False),
    ):
        account_usage(end := End(output, reports=[UsageReport(1, tokens)]), 6)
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
def test_finish(end, finish, calls, truncated):
    *released, done = normalize_finish(end, "http://test")
    assert (done.response.finish, done.response.truncated) == (finish, truncated)
    assert released == list(done.response.tool_calls) == calls


@pytest.mark.parametrize("end", [End([PARIS, BROKEN]), End([BROKEN, PARIS], "length")])
def test_a_broken_call_that_no_limit_cut_releases_nothing(end):
    with pytest.raises(tp.InvalidOutputError) as caught:
        normalize_finish(end, "http://test")
    assert caught.value.raw == '{"a'
