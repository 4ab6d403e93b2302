"""Set TURNPIPE_PROPERTIES=long for many more examples, and fresh ones."""

import json
import re

import httpx
import httpx_sse
import pytest
from hypothesis import given
from hypothesis import strategies as st

import turnpipe as tp
from strategies import frames_of, json_values, outcome, replies
from support import chunk, load_cases, plain, respond, split, sse, text_of
from turnpipe.testing import Reply
from turnpipe_wire.decode.sse import SSESplitter

seeds = st.integers(0, 2**32)
REAL = [case for case in load_cases() if case.status == 200 and 0 < len(case.body) < 20_000]
ODD_VALUES = [
    None,
    True,
    -1,
    2**70,
    1.5,
    float("nan"),
    "",
    "x",
    "\ud83d",
    [],
    [[]],
    [1],
    {},
    {"type": 1},
    [{}],
]


@pytest.fixture
def anyio_backend():
    return "asyncio"


@given(replies(), seeds, st.sampled_from([b"\n", b"\r\n", b"\r"]))
async def test_round_trip(api, reply, seed, line_end):
    responses = []
    for streaming in False, True:
        body = b"".join(frames_of(api, reply, streaming)).replace(b"\n", line_end)
        events, error = await outcome(api, split(body, seed), streaming)
        assert error is None
        responses.append(response := events[-1].response)
    assert responses[0] == responses[1]
    assert response.text == text_of(events) == "".join(reply.text)
    assert response.reasoning == text_of(events, tp.ReasoningDelta) == "".join(reply.reasoning)
    assert plain(response.tool_calls) == reply.calls
    assert (response.usage, response.finish) == (
        reply.usage,
        "tool_calls" if reply.calls else reply.finish,
    )
    previews = [event for event in events if isinstance(event, tp.ToolCallDelta)]
    for index, call in enumerate(reply.calls):
        assert (
            json.loads("".join(p.fragment for p in previews if p.index == index)) == call.arguments
        )


def short_of_terminal(api, reply, streaming):
    frames = frames_of(api, reply, streaming)
    if streaming and api == "chat_completions":
        frames = frames[:-2]  # Usage and [DONE] follow the finish reason.
    return b"".join(frames).rstrip()[:-1]


@given(replies(), st.data())
async def test_truncation(api, streaming, reply, data):
    body = short_of_terminal(api, reply, streaming)
    boundaries = [match.end() for match in re.finditer(b"\n\n", body)]
    for length in *boundaries, len(body), data.draw(st.integers(0, len(body))):
        _, error = await outcome(api, body[:length], streaming)
        assert type(error) is tp.TruncatedStreamError


async def test_every_prefix_of_one_reply(api, streaming):
    body = short_of_terminal(api, Reply("é🌍", calls=[tp.ToolCall("c", "f", {"a": 1})]), streaming)
    for length in range(len(body) + 1):
        assert (await outcome(api, body[:length], streaming))[1]


def places(value):
    keys = (
        value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    )
    for key in keys:
        yield value, key
        yield from places(value[key])


def damage(frames, rng):
    """Flips bytes, or drops, doubles or moves an event, or gives a field an odd value."""
    n = rng.randrange(len(frames))
    kind = rng.choice(["flip", "drop", "double", "move", "value", "value", "value"])
    if kind == "flip":
        at = rng.randrange(len(frames[n]))
        frames[n] = frames[n][:at] + rng.randbytes(1) + frames[n][at + 1 :]
    elif kind == "drop" and len(frames) > 1:
        del frames[n]
    elif kind in ("double", "move"):
        frame = frames[n] if kind == "double" else frames.pop(n)
        frames.insert(rng.randint(0, len(frames)), frame)
    elif match := re.search(rb"(?s)\{.*\}", frames[n]):
        try:
            payload = json.loads(match[0])
        except (ValueError, RecursionError):
            return
        if choices := list(places(payload)):
            holder, key = rng.choice(choices)
            holder[key] = rng.choice(ODD_VALUES)
            frames[n] = frames[n].replace(match[0], json.dumps(payload).encode())


@given(replies(), st.randoms(use_true_random=True))
async def test_malformation(api, streaming, reply, rng):
    for _ in range(5):
        frames = frames_of(api, reply, streaming)
        for _ in range(rng.randint(1, 3)):
            damage(frames, rng)
        await outcome(api, frames, streaming)


@given(st.randoms(use_true_random=True))
async def test_malformation_of_real_replies(rng):
    for case in rng.choices(REAL, k=30):
        frames = [frame for frame in re.split(rb"(?<=\n\n)", case.body) if frame]
        for _ in range(rng.randint(1, 3)):
            damage(frames, rng)
        await outcome(case.api, frames, case.stream)


@given(st.sampled_from([b"7", b"[1]", b"true", b'"x', b"{]"]))
async def test_a_broken_delta_is_never_skipped(api, wrong):
    frames = frames_of(api, Reply(["A", "MARK", "B"]), streaming=True)
    body = b"".join(frames).replace(b'"MARK"', wrong, 1)
    events, error = await outcome(api, body, streaming=True)
    assert (text_of(events), type(error), error.partial.text) == ("A", tp.ProviderError, "A")


@given(st.integers(100, 160) | st.sampled_from([128, 129, 30_000]), st.booleans())
async def test_depth_limit(api, streaming, depth, in_arguments):
    lists = "[" * (depth - 1) + '"]\\"["' + "]" * (depth - 1)
    reply = Reply(calls=[tp.ToolCall("c", "f", {"MARK": 0})], fragment_size=99)
    body = b"".join(frames_of(api, reply, streaming))
    if not in_arguments:
        body = body.replace(b"{", f'{{"unknown":{lists},'.encode(), 1)
    elif api == "messages" and not streaming:
        body, depth = body.replace(b'"MARK":0', f'"a":{lists}'.encode()), depth + 3
    else:
        body = body.replace(b'\\"MARK\\":0', json.dumps(f'"a":{lists}')[1:-1].encode())
    _, error = await outcome(api, body, streaming)
    assert "128 levels" in str(error) if depth > 128 else error is None


@given(st.lists(st.text(min_size=1, max_size=90), min_size=1, max_size=4, unique=True))
async def test_wire_names_round_trip(api, streaming, names):
    def call_each(request):
        tools = [tool.get("function", tool) for tool in json.loads(request.content)["tools"]]
        assert all(re.fullmatch("[A-Za-z0-9_-]{1,64}", tool["name"]) for tool in tools)
        calls = [tp.ToolCall(f"c{n}", tool["name"], {}) for n, tool in enumerate(tools)]
        return httpx.Response(200, content=b"".join(frames_of(api, Reply(calls=calls), streaming)))

    llm = tp.LLM(
        api=api, base_url="http://127.0.0.1:9/v1", transport=httpx.MockTransport(call_each)
    )
    response = await respond(llm, tp.LLMRequest("Hi", tools=[tp.Tool(n) for n in names]), streaming)
    assert [call.name for call in response.tool_calls] == names


@given(st.text("a🌍😀", min_size=1), st.integers(1, 5))
async def test_surrogate_pairs_split_anywhere(text, size):
    def halves(whole):
        data = whole.encode("utf-16-le")
        return [
            data[n : n + 2 * size].decode("utf-16-le", "surrogatepass")
            for n in range(0, len(data), 2 * size)
        ]

    def call(**function):
        return chunk(tool_calls=[{"index": 0, "function": function}])

    arguments = [call(arguments=p) for p in halves(json.dumps({"k": text}, ensure_ascii=False))]
    body = sse(*(chunk(content=p) for p in halves(text)), call(name="f"), *arguments, chunk("stop"))
    events, _ = await outcome("chat_completions", body, streaming=True)
    assert text_of(events) == events[-1].response.text == events[-2].arguments["k"] == text


@given(
    st.lists(
        st.sampled_from(["data:", "data: ", "event: e", ":", "x", "é", "\n", "\n\n", "\r", "\r\n"])
    ),
    seeds,
)
def test_sse_agrees_with_httpx_sse(tokens, seed):
    body = "".join([*tokens, "\n\n\n"]).encode()
    splitter = SSESplitter()
    ours = [data.decode() for piece in split(body, seed) for _, data in splitter.feed(piece)]
    response = httpx.Response(200, headers={"content-type": "text/event-stream"}, content=body)
    theirs = [event.data for event in httpx_sse.EventSource(response).iter_sse()]
    assert [d for d in (re.sub("(?m)^ ", "", data) for data in ours) if d] == [
        d for d in theirs if d
    ]


@given(json_values, seeds, st.booleans(), st.sampled_from([None, 1]))
def test_partial_json_ends_equal_to_a_whole_parse(value, seed, ascii_only, indent):
    text = json.dumps(value, ensure_ascii=ascii_only, indent=indent)
    parser = tp.PartialJSON()
    for piece in split(text, seed):
        parser.feed(piece)
        json.dumps(parser.value, ensure_ascii=False).encode()  # No half of a surrogate pair shows.
    assert json.dumps(parser.value) == json.dumps(json.loads(text)) and not parser.failed


@given(st.lists(st.sampled_from([*'{}[]",:\\u0-e.\n', "true", "d83d", "x"])))
def test_partial_json_takes_any_text(pieces):
    whole, in_pieces = tp.PartialJSON(), tp.PartialJSON()
    whole.feed("".join(pieces))
    for piece in pieces:
        in_pieces.feed(piece)
    assert whole.failed == in_pieces.failed
    assert whole.failed or whole.value == in_pieces.value
