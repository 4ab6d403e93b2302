"""Replies in each API's form, as its official SDK reads them."""

import base64
import json

import anthropic
import httpx2
import openai
import pytest
from msgspec.structs import replace

import turnpipe as tp
from support import APIS, PARIS, ROME, URL, answering, chunk, events_of, load_cases, plain, sse
from turnpipe import serve
from turnpipe.testing import FakeLLM, Reply

GOOD = [case for case in load_cases() if "error" not in case.expect]
HELLO = [{"role": "user", "content": "Hi"}]


@pytest.fixture
def anyio_backend():
    return "asyncio"


class Sdks:
    """The official clients, whose every request gets `body`."""

    def __init__(self):
        http = httpx2.Client(transport=httpx2.MockTransport(self._answer))
        self.openai = openai.OpenAI(api_key="k", base_url=URL, http_client=http)
        self.anthropic = anthropic.Anthropic(api_key="k", base_url=URL, http_client=http)

    def _answer(self, request):
        kind = "application/json" if self.body.startswith(b"{") else "text/event-stream"
        return httpx2.Response(200, headers={"content-type": kind}, content=self.body)

    def read(self, api, body):
        """The SDK's final object, by its stream helper if the body is a stream."""
        self.body, streaming = body, not body.startswith(b"{")
        resource, arguments = {
            "responses": (self.openai.responses, {"input": "Hi"}),
            "chat_completions": (self.openai.chat.completions, {"messages": HELLO}),
            "messages": (self.anthropic.messages, {"messages": HELLO, "max_tokens": 9}),
        }[api]
        if not streaming:
            return resource.create(model="m", **arguments)
        with resource.stream(model="m", **arguments) as stream:
            events = list(stream)
            if api == "responses":
                return events[-1].response
            if api == "messages":
                return stream.get_final_message()
            return stream.current_completion_snapshot


SDKS = Sdks()


def summary(api, final):
    """The text, the calls as (id, name, text of the arguments), and the counts."""
    usage = final.usage
    if api == "messages":
        text = "".join(block.text for block in final.content if block.type == "text")
        calls = [(b.id, b.name, json.dumps(b.input)) for b in final.content if b.type == "tool_use"]
        cached = usage.cache_read_input_tokens
        prompt = usage.input_tokens + cached + usage.cache_creation_input_tokens
        return text, calls, (prompt, usage.output_tokens, cached)
    if api == "responses":
        calls = [
            (item.call_id, item.name, getattr(item, "arguments", None) or as_input(item.input))
            for item in final.output
            if item.type in ("function_call", "custom_tool_call")
        ]
        counts = usage and (
            usage.input_tokens,
            usage.output_tokens,
            usage.input_tokens_details.cached_tokens,
        )
        return final.output_text, calls, counts or (0, 0, 0)
    message = final.choices[0].message.model_dump(warnings=False)
    calls = [
        (call["id"], call["custom"]["name"], as_input(call["custom"]["input"]))
        if call["type"] == "custom"
        else (call["id"], call["function"]["name"], call["function"]["arguments"])
        for call in message["tool_calls"] or ()
    ]
    counts = usage and (
        usage.prompt_tokens,
        usage.completion_tokens,
        usage.prompt_tokens_details.cached_tokens,
    )
    return message["content"] or "", calls, counts or (0, 0, 0)


def as_input(text):
    return json.dumps({"input": text})


async def rendered(api, events):
    return b"".join([data async for data in serve.render(api, events)])


def payloads(body):
    lines = [line[6:] for line in body.splitlines() if line.startswith(b"data: {")]
    return [json.loads(line) for line in lines]


@pytest.mark.filterwarnings("ignore:Pydantic serializer")  # It warns of a provider's newer items.
@pytest.mark.parametrize("case", GOOD, ids=lambda case: case.name)
async def test_each_sdk_reads_the_same_reply(case):
    response = await case.llm().invoke(case.request)
    usage = response.usage
    for api in APIS:
        # A call of the provider's own tool keeps its own form on its own API.
        expected = [
            (call.id, call.name, call.arguments)
            for call in response.tool_calls
            if not (api == case.api and call.opaque and "type" in call.opaque.data)
        ]
        live = await rendered(api, case.llm().stream(case.request))
        for body in serve.render(api, response), live:
            text, calls, counts = summary(api, SDKS.read(api, body))
            if body is live and response.finish in ("length", "refusal"):
                calls = calls[1:]  # As from the vendor, the start of a cut call has gone out.
            assert text == response.text
            assert [(*call[:2], json.loads(call[2])) for call in calls] == expected
            # Messages counts cache reads apart, so it cannot say that they exceed the prompt.
            prompt = max(usage.input_tokens, usage.cached_tokens * (api == "messages"))
            assert counts == (prompt, usage.output_tokens, usage.cached_tokens)
            again = await answering(api, body).invoke(case.request)
            assert plain(again.tool_calls) == plain(response.tool_calls)
            paused = response.finish == "pause" and api != "messages"
            assert again.finish == ("length" if paused else response.finish)
            assert again.refusal == response.refusal
            assert again.reasoning == response.reasoning or "reasoning" not in case.expect


async def test_each_block_closes_before_the_next_opens():
    reply = Reply("Let me see.", reasoning="Two cities.", calls=[PARIS, ROME], fragment_size=4)
    events = payloads(await rendered("messages", FakeLLM([reply], api="messages").stream("Hi")))
    steps = [(e["type"].removeprefix("content_block_"), e["index"]) for e in events[1:-2]]
    assert list(dict.fromkeys(steps)) == [
        (step, index) for index in range(4) for step in ("start", "delta", "stop")
    ]
    assert steps == sorted(steps, key=lambda step: step[1])
    assert steps.count(("delta", 2)) == 4

    events = payloads(await rendered("responses", FakeLLM([reply]).stream("Hi")))
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    indexes = [event["output_index"] for event in events[2:-1]]
    assert indexes == sorted(indexes) and indexes[-1] == 3


async def test_a_cut_stream_is_an_error_and_completes_no_call(api):
    llm = FakeLLM([Reply(calls=[PARIS, ROME], fragment_size=8, cut_after=3)], api="messages")
    body = await rendered(api, llm.stream("Hi"))
    with pytest.raises((openai.APIError, anthropic.APIError), match="before it was complete"):
        SDKS.read(api, body)
    for ending in b"content_block_stop", b".done", b"[DONE]", b'"finish_reason":"', b"fake.invalid":
        assert ending not in body


async def test_events_without_done_are_an_error(api):
    with pytest.raises((openai.APIError, anthropic.APIError)):
        SDKS.read(api, await rendered(api, [tp.TextDelta("Hel")]))


@pytest.mark.parametrize("change", ["drop", "edit", "restart"])
async def test_what_a_stage_takes_back_is_an_error(api, change):
    *events, done = await events_of(FakeLLM([Reply(calls=[PARIS], fragment_size=4)]))
    output = [] if change == "drop" else [replace(PARIS, arguments={"city": "Oslo"})]
    last = [tp.Restart(), done] if change == "restart" else [tp.Done(tp.LLMResponse(output))]
    with pytest.raises((openai.APIError, anthropic.APIError), match="after part of it was sent"):
        SDKS.read(api, await rendered(api, [*events, *last]))


async def test_a_reply_that_is_only_done_is_written_whole(api):
    response = await FakeLLM([Reply("Hello", calls=[PARIS])]).invoke("Hi")
    text, calls, _ = summary(api, SDKS.read(api, await rendered(api, [tp.Done(response)])))
    assert (text, calls[0][:2]) == ("Hello", ("call_a", "get_weather"))


def next_turn(api, final):
    """What a user of the SDK sends next: the reply's own objects, and a result for each call."""
    ids = [call[0] for call in summary(api, final)[1]]
    if api == "messages":
        results = [{"type": "tool_result", "tool_use_id": id, "content": "ok"} for id in ids]
        turn = [{"role": "assistant", "content": final.content}]
        return [*HELLO, *turn, {"role": "user", "content": results or "Go on."}]
    if api == "responses":
        turn = final.output
        results = [{"type": "function_call_output", "call_id": id, "output": "ok"} for id in ids]
    else:
        turn = [final.choices[0].message]
        results = [{"role": "tool", "tool_call_id": id, "content": "ok"} for id in ids]
    return [*HELLO, *turn, *(results or [{"role": "user", "content": "Go on."}])]


def state_in(body):
    """Each signature in a request body, in order."""
    if isinstance(body, list):
        return [found for entry in body for found in state_in(entry)]
    if not isinstance(body, dict):
        return []
    keys = ("signature", "encrypted_content", "thought_signature", "data", "reasoning_content")
    return [body[key] for key in keys if body.get(key)] + state_in(list(body.values()))


def has_only_portable_state(case):
    marks = (b"signature", b"encrypted", b"redacted_thinking", b"reasoning_content")
    hosted = (b"_tool_use", b"_search_", b"mcp_", b"interpreter", b"shell", b"image_gen", b"patch")
    hosted += (b"custom_tool", b"compaction", b"program")
    return any(m in case.body for m in marks) and not any(m in case.body for m in hosted)


@pytest.mark.parametrize(
    "case", [case for case in GOOD if has_only_portable_state(case)], ids=lambda case: case.name
)
async def test_opaque_state_survives_a_client_of_any_api(case):
    llm = case.llm()
    response = await llm.invoke(case.request)
    if response.finish not in ("stop", "tool_calls"):
        return
    results = [tp.ToolResult(call.id, "ok") for call in response.tool_calls] or ["Go on."]
    direct = state_in(json.loads(llm.preview(case.request.then(response, *results)).body))

    async def wrapped():
        for event in await events_of(llm, case.request):
            yield event

    for api in APIS:
        streams = [await rendered(api, source) for source in (llm.stream(case.request), wrapped())]
        for body in serve.render(api, response), *streams:
            request = tp.LLMRequest.from_wire(next_turn(api, SDKS.read(api, body)), api=api)
            request = request.replace(tools=case.request.tools)
            assert state_in(json.loads(llm.preview(request).body)) == direct


async def test_a_signature_goes_out_in_place_and_only_back_to_its_server():
    state = {"type": "thinking", "thinking": "Hm.", "signature": "SIGNED"}
    content = [state, {"type": "tool_use", "id": "call_a", "name": "f", "input": {"a": 1}}]
    body = json.dumps({"content": content, "stop_reason": "tool_use"}).encode()
    llm = answering("messages", body, base_url="http://localhost:4321/token/v1")
    final = SDKS.read("messages", await rendered("messages", llm.stream("Hi")))
    assert [block.type for block in final.content] == ["thinking", "tool_use"]
    assert final.content[0].thinking == "Hm."

    packed = base64.urlsafe_b64decode(final.content[0].signature.partition(".")[2])
    assert not any(part in packed for part in (b"localhost", b"4321", b"token"))
    request = tp.LLMRequest.from_wire(next_turn("messages", final), api="messages")
    assert b"SIGNED" in llm.preview(request).body
    assert b"SIGNED" not in answering("messages", b"").preview(request).body


async def test_reasoning_that_a_stage_hides_is_not_in_a_signature(api):
    async def hide(request, send):
        async for event in send(request):
            if isinstance(event, tp.Done):
                event = tp.Done(replace(event.response, output=event.response.output[1:]))
            if not isinstance(event, tp.ReasoningDelta):
                yield event

    body = sse(chunk(reasoning_content="Private."), chunk(content="Hi"), chunk("stop"))
    stream = await rendered(api, answering("chat_completions", body, stages=[hide]).stream("Hi"))
    assert b"Private" not in stream and b"turnpipe1." not in stream


def test_an_unknown_api_is_named():
    with pytest.raises(tp.RequestError, match="chat_completions, messages, not 'chat'"):
        serve.render("chat", tp.LLMResponse())
