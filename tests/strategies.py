"""Generated replies and requests, and the checks that any outcome must pass. Fuzzers use them."""

import json
from contextlib import suppress

import msgspec
from hypothesis import strategies as st

import turnpipe as tp
from support import APIS, PDF, PNG, URL, answering
from turnpipe.testing import Reply
from turnpipe_wire.apis.script import plain_body, stream_frames

json_values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(),
    lambda inner: (
        st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=5), inner, max_size=4)
    ),
    max_leaves=8,
)
_deltas = st.lists(st.text(min_size=1, max_size=8), max_size=4)


@st.composite
def replies(draw):
    arguments = draw(
        st.lists(st.dictionaries(st.text(max_size=5), json_values, max_size=3), max_size=3)
    )
    cached, written, fresh = (draw(st.integers(0, 10**6)) for _ in range(3))
    return Reply(
        draw(_deltas),
        reasoning=draw(_deltas),
        calls=[tp.ToolCall(f"id{n}", f"f{n % 2}", given) for n, given in enumerate(arguments)],
        usage=tp.Usage(cached + written + fresh, draw(st.integers(0, 999)), cached, written),
        finish="stop" if arguments else draw(st.sampled_from(["stop", "length", "refusal"])),
        fragment_size=draw(st.integers(3, 40)),
    )


def frames_of(api, reply, streaming):
    if streaming:
        return [frame.data for frame in stream_frames(api, reply, "m")]
    return [msgspec.json.encode(plain_body(api, reply, "m"))]


async def outcome(api, chunks, streaming, request="Hi"):
    """(events, error). Whatever the bytes, it is a well-formed result or a status-200 error."""
    llm, events = answering(api, chunks), []
    try:
        if streaming:
            async with llm.stream(request) as stream:
                async for event in stream:
                    events.append(event)
        else:
            events.append(tp.Done(await llm.invoke(request)))
    except tp.ProviderError as error:
        assert error.status == 200 and str(error).encode()
        assert not any(isinstance(e, tp.ToolCall | tp.CustomToolCall | tp.Done) for e in events)
        assert not (error.partial and error.partial.tool_calls)
        msgspec.json.encode([events, error.partial])
        return events, error
    response = events[-1].response
    assert sum(isinstance(event, tp.Done) for event in events) == 1
    calls = response.tool_calls
    assert (response.finish == "tool_calls") == bool(calls)
    assert len({call.id for call in calls}) == len(calls) and all(c.id and c.name for c in calls)
    assert min(msgspec.structs.astuple(response.usage)) >= 0
    stored = msgspec.json.encode(events)
    assert msgspec.json.encode(msgspec.json.decode(stored, type=list[tp.Event])) == stored
    return events, None


_words = st.text(min_size=1, max_size=8).filter(lambda text: text == text.strip())
_media = st.sampled_from(
    [tp.Image(PNG), tp.Image(url="https://example.com/a.png"), tp.File(PDF, filename="a.pdf")]
)
_content = _words | st.builds(
    lambda text, media: [text, *media], _words, st.lists(_media, min_size=1)
)
_arguments = st.dictionaries(st.text(max_size=5), json_values, max_size=3)
_SCHEMA = {"type": "object", "properties": {"a": {"type": "string"}}, "required": ["a"]}


@st.composite
def requests(draw):
    """A tool conversation that every API can carry."""
    items = [tp.Message("user", draw(_content))]
    for turn in range(draw(st.integers(0, 3))):
        arguments = draw(st.lists(_arguments, max_size=2))
        calls = [tp.ToolCall(f"c{turn}{n}", f"f{n}", given) for n, given in enumerate(arguments)]
        if not calls or draw(st.booleans()):
            items.append(tp.Message("assistant", draw(_words)))
        results = [tp.ToolResult(call.id, draw(_content), draw(st.booleans())) for call in calls]
        items += [*calls, *results] or [tp.Message("user", draw(_content))]
    tools = [tp.Tool(f"f{n}", draw(_words), _SCHEMA) for n in range(draw(st.integers(0, 2)))]
    options = {
        "instructions": _words,
        "schema": st.just(_SCHEMA),
        "max_output_tokens": st.integers(16, 9999),
        "temperature": st.floats(0, 1),
        "reasoning_effort": st.sampled_from(["low", "high"]),
        "show_reasoning": st.booleans(),
        "cache": st.sampled_from(["5m", "1h"]),
        "cache_key": _words,
    }
    if tools:
        options["tool_choice"] = st.sampled_from(["auto", "none", "required", "f0"])
        options["parallel_tool_calls"] = st.booleans()
    return tp.LLMRequest(items, tools=tools, **draw(st.fixed_dictionaries({}, optional=options)))


def damage_request(body, rng):
    """Replace, remove or repeat one value somewhere in a parsed body."""
    places = []

    def visit(node):
        keys = node if isinstance(node, dict) else range(len(node)) if type(node) is list else ()
        for key in keys:
            places.append((node, key))
            if key not in ("parameters", "input_schema") or rng.random() < 0.1:
                visit(node[key])

    visit(body)
    if not places:
        return
    (node, key), (other, other_key) = rng.choice(places), rng.choice(places)
    moved = json.loads(json.dumps(other[other_key]))
    if (roll := rng.random()) < 0.2:
        del node[key]
    elif roll < 0.4 and isinstance(node, dict):
        node[str(other_key)] = moved
    else:
        node[key] = rng.choice([moved, None, True, -1, 0.5, "", "x", [], {}, [[]], [{}], {"a": 1}])


@st.composite
def damaged_requests(draw, paths):
    body, rng = json.loads(draw(st.sampled_from(paths)).read_bytes()), draw(st.randoms())
    for _ in range(rng.randint(1, 3)):
        damage_request(body, rng)
    return json.dumps(body).encode()


_PREVIEWERS = [tp.LLM("m", api=api, base_url=URL, api_key_env=False) for api in APIS]


def import_outcome(body, api):
    """Whatever the bytes, they are a `RequestError` or a request that can be stored and encoded."""
    with suppress(tp.RequestError):
        request = tp.LLMRequest.from_wire(body, api=api)
        msgspec.json.decode(msgspec.json.encode(request), type=tp.LLMRequest)
        for llm in _PREVIEWERS:
            with suppress(tp.RequestError):
                json.loads(llm.preview(request).body)
