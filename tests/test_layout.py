"""What the source promises about its own shape, and about the names that users see."""

import inspect
import pickle
import subprocess
import sys
import traceback

import httpx
import pytest

import turnpipe as tp
from support import ROOT, failure_of, respond, run_program, sse
from turnpipe import mcp, temporal, testing
from turnpipe_wire.apis import APIS


async def test_a_fourth_api_is_one_module_and_one_registry_entry(monkeypatch, streaming):
    monkeypatch.setitem(APIS, "toy", "toy_api")
    sent = []
    bodies = [sse({"say": "Hi"}), sse({"say": "Hi"}, {"say": " there", "tokens": 2, "over": True})]

    def answer(request):
        sent.append(request)
        return httpx.Response(200, content=bodies.pop(0))

    stages, transport = [tp.Retry(initial_wait=0, restart=True)], httpx.MockTransport(answer)
    llm = tp.LLM("a/b c", api="toy", api_key="toy-key", stages=stages, transport=transport)
    response = await respond(llm, "Hello", streaming)
    assert (response.text, response.usage.output_tokens) == ("Hi there", 2)
    assert sent[1].url == "https://toy.test/v1/models/a%2Fb%20c/say"
    assert sent[1].headers["authorization"] == "Bearer toy-key"
    await failure_of(llm.invoke(tp.LLMRequest("Hi", tools=[tp.Tool("f")])), tp.RequestError)


def test_the_registry_and_its_type_agree():
    assert tuple(APIS) == tp.Api.__args__


def test_a_call_imports_only_the_core_and_its_own_codec():
    program = "import sys, turnpipe; turnpipe.LLM(api_key='k').preview('Hi'); print(*sys.modules)"
    modules = run_program(program).split()
    others = ("tools", "serve", "temporal", "testing", "cli", "mcp")
    assert not [name for name in modules if name.startswith(tuple(f"turnpipe.{o}" for o in others))]
    assert not [name for name in modules if "apis.messages" in name or "apis.chat" in name]


def test_an_error_is_shown_and_pickled_under_its_public_name():
    error = tp.RetryableProviderError("busy")
    assert traceback.format_exception(error) == ["turnpipe.RetryableProviderError: busy\n"]
    assert b"turnpipe_wire" not in pickle.dumps(error)


USER_CODE = """
from collections.abc import AsyncIterator
import httpx
import turnpipe as tp

async def stage(request: tp.LLMRequest, send: tp.Send) -> AsyncIterator[tp.Event]:
    tools: list[tp.AnyTool] = [*request.tools]
    try:
        async for event in send(request.replace(tools=tools, input="Hi")):
            yield event
    except tp.ProviderError as error:
        print(tp.is_transient(error))

def run(call: tp.Call) -> str:
    return call.name

llm = tp.LLM("m", api="messages", stages=[stage, tp.Retry()], transport=httpx.AsyncHTTPTransport())
llm.with_options(api_key=lambda: "key", timeout=3, on_attempt=print)
tp.LLM(api="mesages")  # wrong
tp.LLMRequest("Hi").replace(temprature=0)  # wrong
llm.with_options(base_url="https://a.test")  # wrong
"""


def test_mypy_catches_a_mistyped_api_or_keyword(tmp_path):
    (tmp_path / "user.py").write_text(USER_CODE)
    command = [sys.executable, "-m", "mypy", "--no-error-summary", tmp_path / "user.py"]
    lines = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout.splitlines()
    wrong = {n for n, line in enumerate(USER_CODE.splitlines(), 1) if line.endswith("# wrong")}
    assert {int(line.split(":")[1]) for line in lines if ": error" in line} == wrong, lines


@pytest.mark.parametrize("module", [tp, testing, temporal, mcp], ids=lambda module: module.__name__)
def test_every_public_name_has_a_docstring_and_shows_its_public_module(module):
    missing = []
    for name in module.__all__:
        value = getattr(module, name)
        members = {name: value} if inspect.isfunction(value) or inspect.isclass(value) else {}
        if inspect.isclass(value):
            assert value.__module__ == module.__name__
            for owner in value.__mro__:
                if owner.__module__.startswith("turnpipe"):
                    members |= {
                        f"{name}.{key}": member
                        for key, member in vars(owner).items()
                        if key[0] != "_" and (inspect.isroutine(member) or type(member) is property)
                    }
        missing += [key for key, member in members.items() if not member.__doc__]
    assert missing == []
