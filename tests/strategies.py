"""Generated replies, and the checks that any outcome must pass. The fuzzer uses these too."""

import msgspec
from hypothesis import strategies as st

import turnpipe as tp
from support import answering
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
