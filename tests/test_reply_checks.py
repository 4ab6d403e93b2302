"""A reply is checked against its request: the prompt that was read, and the options obeyed."""

import json
import random
from dataclasses import dataclass

import httpx
import pytest

import turnpipe as tp
from strategies import frames_of
from support import (
    PARIS,
    PNG,
    ROME,
    URL,
    WEATHER,
    answering,
    chunk,
    events_of,
    failure_of,
    from_environment,
    load_cases,
    prose,
    respond,
    sse,
)
from turnpipe.testing import Cassette, FakeLLM, Reply, ScriptedServer

LONG = prose(3000)


class Server:
    """Reports the given input tokens. As Ollama, it also has Ollama's own routes."""

    def __init__(self, api, tokens, is_ollama=True, window=2048, **options):
        self.api, self.tokens, self.is_ollama, self.window = api, tokens, is_ollama, window
        self.questions, self.attempts, self.edit = [], [], lambda body: body
        options = {"base_url": URL, "on_attempt": self.attempts.append, **options}
        self.llm = tp.LLM("m", api=api, **{"transport": httpx.MockTransport(self.answer)} | options)

    def answer(self, request):
        if request.method == "POST":
            reply, streaming = (
                Reply("Made up.", usage=tp.Usage(self.tokens, 3)),
                b'"stream"' in request.content,
            )
            return httpx.Response(
                200, content=self.edit(b"".join(frames_of(self.api, reply, streaming)))
            )
        self.questions.append(request.url.path)
        if isinstance(self.is_ollama, Exception):
            raise self.is_ollama
        loaded = {"models": [{"name": "m:latest", "context_length": self.window}]}
        routes = {"/": "Ollama is running", "/api/ps": json.dumps(loaded)} if self.is_ollama else {}
        return httpx.Response(
            200 if request.url.path in routes else 404, text=routes.get(request.url.path)
        )


@pytest.mark.parametrize("tokens", [23, 2000])
async def test_a_prompt_that_lost_a_third_is_an_overflow(api, streaming, tokens):
    server = Server(api, tokens)
    for _ in range(2):
        error = await failure_of(respond(server.llm, LONG, streaming), tp.ContextOverflowError)
    assert error.partial.usage.input_tokens == tokens and server.questions == ["/"]
    assert [attempt.outcome for attempt in server.attempts] == ["error", "error"]


@pytest.mark.parametrize(
    "text",
    ["河水流过古老的磨坊，每年春天带走一些石头。" * 600, "def f(x):\n    return x.y + 1\n" * 900],  # noqa: RUF001
    ids=["chinese", "code"],
)
async def test_a_cut_shows_in_other_kinds_of_text(text):
    request = tp.LLMRequest(["Read it.", PARIS, tp.ToolResult(PARIS.id, text)])
    await failure_of(Server("messages", 3000).llm.invoke(request), tp.ContextOverflowError)


async def test_dense_text_that_fills_the_window_exactly_was_cut():
    text = "".join(random.Random(1).choices("abcdefghijklmnopqrstuvwxyz", k=9000))
    error = await failure_of(Server("responses", 2048).llm.invoke(text), tp.ContextOverflowError)
    assert "all of its window" in str(error)
    assert (await Server("responses", 2048, window=8192).llm.invoke(text)).text == "Made up."


async def test_a_server_that_is_named_or_marked_is_not_asked():
    named, marked = Server("messages", 23, profile="ollama"), Server("chat_completions", 23)
    marked.edit = lambda body: json.dumps(json.loads(body) | {"system_fingerprint": "fp_ollama"})
    for server in named, marked:
        await failure_of(server.llm.invoke(LONG), tp.ContextOverflowError)
        assert server.questions == []


@pytest.mark.parametrize("is_ollama", [False, httpx.ConnectError("no"), KeyError("a mock's own")])
async def test_made_up_usage_stands_unless_the_server_is_known_to_cut(is_ollama):
    server = Server("responses", 23, is_ollama)
    assert [(await server.llm.invoke(LONG)).text for _ in range(3)] == ["Made up."] * 3
    assert server.questions == ["/"] and len(server.attempts) == 3


async def test_the_doubles_may_make_usage_up():
    reply = Reply("Hi", usage=tp.Usage(20, 2))
    with ScriptedServer([reply]) as server:
        async with tp.LLM(base_url=server.base_url) as llm:
            assert (await llm.invoke(LONG)).text == (await FakeLLM([reply]).invoke(LONG)).text
    assert (len(server.requests), server.connections) == (1, 1)


async def test_a_cassette_replays_a_cut(tmp_path):
    path, server = tmp_path / "tape.json", httpx.MockTransport(Server("messages", 23).answer)
    for cassette in Cassette(path, transport=server), None:
        llm = Server("messages", 23, transport=cassette or Cassette(path, "replay")).llm
        await failure_of(llm.invoke(LONG), tp.ContextOverflowError)


FEW_TOKENS = {
    "ordinary": (tp.LLMRequest(LONG), 3009),
    "spaces": (tp.LLMRequest("a" + " " * 50_000), 400),
    "rules": (tp.LLMRequest(("-" * 80 + "\n") * 500), 510),
    "one letter": (tp.LLMRequest("a" * 50_000), 800),
    "long words": (tp.LLMRequest(" internationalization" * 3000), 3009),
    "dotted names": (tp.LLMRequest(".append_item" * 1500), 3009),
    "digits": (tp.LLMRequest("123" * 3000), 3009),
    "hindi": (tp.LLMRequest(" किताबें" * 3000), 3009),
    "an image": (tp.LLMRequest(tp.Message("user", ["Look.", tp.Image(PNG + bytes(99_999))])), 30),
    "tools": (tp.LLMRequest("Hi", tools=[tp.Tool("f", LONG)]), 30),
    "old reasoning": (
        tp.LLMRequest(["Hi", tp.Reasoning(LONG), tp.Message("assistant", "So."), "?"]),
        30,
    ),
    "think tags": (
        tp.LLMRequest(["Hi", tp.Message("assistant", f"<think>{LONG}</think>So."), "?"]),
        30,
    ),
}


@pytest.mark.parametrize("name", FEW_TOKENS)
async def test_a_prompt_of_few_tokens_for_its_size_raises_no_alarm_and_no_question(name):
    request, tokens = FEW_TOKENS[name]
    server = Server("chat_completions", tokens, context_window_tokens=tokens + 10)
    assert (await server.llm.invoke(request)).text == "Made up." and server.questions == []


def texts_of(message):
    """The text of one entry of a recorded request's `messages` or `input`."""
    content = message.get("content") or message.get("output")
    if message.get("type") in ("thinking", "reasoning") or not isinstance(content, str | list):
        return [message["text"]] if isinstance(message.get("text"), str) else []
    if isinstance(content, str):
        return [content]
    return [text for part in content if isinstance(part, dict) for text in texts_of(part)]


async def test_no_real_pair_of_request_and_reply_raises_an_alarm():
    checked = 0
    for case in load_cases():
        usage, path = case.expect.get("usage", {}), case.folder / "request.json"
        if (
            usage.get("input")
            and path.exists()
            and b"compaction" not in case.body + path.read_bytes()
        ):
            body = json.loads(path.read_bytes())
            items = body.get("messages") or body.get("input") or ""
            texts = texts_of({"content": items}) or ["Hi"]
            llm = Server("responses", usage["input"], window=2**20, profile="ollama").llm
            assert (await llm.invoke(tp.LLMRequest(texts))).text, case.name
            checked += 1
    assert checked > 10


async def test_a_prompt_that_cannot_fit_is_refused_unsent(api):
    server = Server(api, 23, context_window_tokens=2048)
    error = await failure_of(server.llm.invoke(LONG), tp.ContextOverflowError)
    assert (error.status, server.attempts) == (0, []) and "2,048" in str(error)


async def test_a_server_that_is_meant_to_compact_is_left_to():
    profile = {"preset": "ollama", "long_prompts": "compacted"}
    server = Server("responses", 23, context_window_tokens=2048, profile=profile)
    assert (await server.llm.invoke(LONG)).text == "Made up."


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_the_real_ollama_cuts_a_prompt(api, anyio_backend):
    url, model = (
        from_environment(name, "real servers") for name in ("OLLAMA_BASE_URL", "LOCAL_MODEL")
    )
    history = [f"The password is tulip. {LONG}", tp.Message("assistant", "Noted."), "The password?"]
    async with tp.LLM(model, api=api, base_url=url, max_output_tokens=16) as llm:
        await failure_of(respond(llm, tp.LLMRequest(history)), tp.ContextOverflowError)


TOOLS = [WEATHER, tp.Tool("other")]


@pytest.mark.parametrize(
    ("options", "reply", "obeys"),
    [
        ({"tool_choice": "none"}, Reply(calls=[PARIS]), False),
        ({"tool_choice": "required"}, Reply("No."), False),
        ({"tool_choice": "other"}, Reply(calls=[PARIS]), False),
        ({"tool_choice": "other"}, Reply("No."), False),
        ({"parallel_tool_calls": False}, Reply(calls=[PARIS, ROME]), False),
        ({"tool_choice": "none"}, Reply("No."), True),
        ({"tool_choice": "required"}, Reply("I wi", finish="length"), True),
        ({"tool_choice": "required"}, Reply("No.", finish="refusal"), True),
        ({"tool_choice": "get_weather"}, Reply(calls=[PARIS, ROME]), True),
        ({"parallel_tool_calls": False}, Reply(calls=[PARIS]), True),
    ],
)
async def test_a_reply_that_disobeys_its_request_releases_no_call(api, options, reply, obeys):
    llm, events = FakeLLM([reply], model="m", api=api), []
    reading = events_of(llm, tp.LLMRequest("Hi", tools=TOOLS, **options), events)
    if obeys:
        assert isinstance((await reading)[-1], tp.Done)
    else:
        assert (await failure_of(reading, tp.InvalidOutputError)).code in options
        assert not any(isinstance(event, tp.ToolCall | tp.Done) for event in events)


async def test_hosted_work_satisfies_a_forced_choice():
    body = json.dumps({"output": [{"type": "web_search_call", "id": "ws"}]}).encode()
    request = tp.LLMRequest("Hi", tools=[tp.WebSearch()], tool_choice="required")
    response = await answering("responses", body, profile="openai").invoke(request)
    after_a_pause = await FakeLLM(["Found."], profile="openai").invoke(request.then(response))
    assert (response.finish, after_a_pause.finish) == ("stop", "stop")


@dataclass
class Answer:
    answer: str


BOTH = tp.LLMRequest("Hi", tools=[WEATHER], schema=Answer)


async def test_a_schema_with_tools_is_refused_where_it_turns_them_off():
    for name in "ollama", "llamacpp":
        await failure_of(
            FakeLLM(api="chat_completions", profile=name).invoke(BOTH), tp.RequestError
        )
    body, marks = sse(chunk("stop", content="{}")), {"Server": "llama.cpp"}
    error = await failure_of(answering("chat_completions", body, 200, marks).invoke(BOTH))
    assert error.code == "schema_with_tools"
    vouched = {"schema_with_tools": "works"}
    assert (
        await answering("chat_completions", body, 200, marks, profile=vouched).invoke(BOTH)
    ).text


async def test_only_a_hint_makes_a_schema_with_tools_worth_a_question():
    server = Server("responses", 9)
    assert (await server.llm.invoke(BOTH)).text and server.questions == []
    server.edit = lambda body: json.dumps(json.loads(body) | {"id": "resp_285663"})
    assert (await failure_of(server.llm.invoke(BOTH))).code == "schema_with_tools"


@pytest.mark.parametrize(
    ("reason", "outcome"),
    [
        ("content_filter: PROHIBITED_CONTENT", "refusal"),
        ("SAFETY", "refusal"),
        ("function_call_filter: MALFORMED_FUNCTION_CALL", "function_call_filter"),
        ("repetition", "repetition"),
    ],
)
async def test_an_abnormal_finish_is_no_stop_and_keeps_its_usage(reason, outcome):
    body = sse(chunk(reason, content="and and"), chunk("stop"), {"usage": {"prompt_tokens": 7}})
    try:
        response = await respond(answering("chat_completions", body))
        got = response.finish
    except tp.InvalidOutputError as error:
        response, got = error.partial, error.code
    assert (got, response.text, response.usage.input_tokens) == (outcome, "and and", 7)


async def test_a_cut_plain_body_is_retried(api):
    llm = FakeLLM(
        [Reply("a b c", cut_after=1), "Whole."], api=api, stages=[tp.Retry(initial_wait=0)]
    )
    assert (await llm.invoke("Hi")).text == "Whole."
    for garbage in b"{oops}", b'{"a": oops, "b": [1, 2, 3':
        assert not tp.is_transient(await failure_of(answering(api, garbage).invoke("Hi")))


def test_extra_never_replaces_a_list_that_was_filled():
    llm = FakeLLM(model="m")

    def body(**extra):
        return json.loads(llm.preview(tp.LLMRequest("Hi", tools=[WEATHER], extra=extra)).body)

    assert [tool["type"] for tool in body(tools=[{"type": "x"}])["tools"]] == ["function", "x"]
    assert body(include=["x", *body()["include"]])["include"] == [*body()["include"], "x"]
    for extra in {"tools": []}, {"include": None}, {"input": [{"role": "user"}]}, {"input": "Ho"}:
        with pytest.raises(tp.RequestError, match="would replace"):
            body(**extra)


@pytest.mark.parametrize("status", ["queued", "in_progress"])
async def test_a_background_response_that_is_not_finished_is_no_answer(status):
    body = json.dumps({"id": "resp_1", "status": status, "output": []}).encode()
    with pytest.raises(tp.ProviderError, match="resp_1") as caught:
        await answering("responses", body).invoke("Hi")
    assert caught.value.code == status


@pytest.mark.parametrize("line", ["\n    ", "\r\n  ", "\n  word"])
async def test_blank_lines_and_indents_raise_no_false_alarm(line):
    # A tokenizer can make one token of each run of white space, and one of each word.
    llm = FakeLLM(["Hi"], context_window_tokens=6010 if "word" in line else 1000)
    assert (await llm.invoke("start" + line * 3000)).text == "Hi"


@pytest.mark.parametrize(
    ("choice", "output", "words"),
    [
        ("required", [{"type": "compaction", "encrypted_content": "x"}], "called no tool"),
        ("required", [{"type": "mcp_list_tools", "id": "m", "tools": []}], "called no tool"),
        (
            "read",
            [
                {"type": "web_search_call", "id": "w", "status": "completed"},
                {"type": "function_call", "call_id": "c", "name": "delete", "arguments": "{}"},
            ],
            "called 'delete'",
        ),
    ],
)
async def test_a_servers_own_work_does_not_excuse_a_wrong_call(choice, output, words):
    tools = [tp.Tool(name, "", {"type": "object"}) for name in ("read", "delete")]
    llm = answering("responses", json.dumps({"output": output}).encode())
    with pytest.raises(tp.InvalidOutputError, match=words):
        await llm.invoke(tp.LLMRequest("Hi", tools=tools, tool_choice=choice))
