import enum
import functools
import json
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal, NotRequired, TypedDict

import jsonschema
import msgspec
import pydantic
import pytest

import turnpipe as tp
from support import from_environment, sent
from turnpipe.testing import FakeLLM, Reply, ScriptedServer


@dataclass
class Stop:
    city: str
    nights: int = 1


@dataclass
class Trip:
    stops: list[Stop]
    first: Stop | None = None
    budget: int | None = 100
    tags: list[str] = field(default_factory=list)


class StructStop(msgspec.Struct):
    city: Annotated[str, msgspec.Meta(min_length=2)]
    nights: int = 1


class DictStop(TypedDict):
    city: str
    nights: NotRequired[int]


class ModelStop(pydantic.BaseModel):
    city: str
    nights: int = 1


class ModelTrip(pydantic.BaseModel):
    stop: ModelStop = pydantic.Field(description="Where.")
    mode: Literal["rail", "air"] = "rail"


@dataclass
class Tree:
    children: list["Tree"]


@dataclass
class Counts:
    by_name: dict[str, int]


class Cat(msgspec.Struct, tag=True):
    lives: int = 9


class Dog(msgspec.Struct, tag=True):
    lives: int | None = 1


@dataclass
class Home:
    pets: list[Dog | Cat]


async def parsed(text, kind, **reply):
    return (await FakeLLM([Reply(text, **reply)]).invoke("Hi")).parse(kind)


def nodes(schema):
    if isinstance(schema, dict):
        yield schema
        schema = list(schema.values())
    for child in schema if isinstance(schema, list) else ():
        yield from nodes(child)


@pytest.mark.parametrize(
    ("kind", "answer", "value"),
    [
        (Stop, {"city": "Oslo", "nights": None}, Stop("Oslo")),
        (StructStop, {"city": "Oslo", "nights": None}, StructStop("Oslo")),
        (DictStop, {"city": "Oslo", "nights": None}, {"city": "Oslo"}),
        (
            ModelTrip,
            {"stop": {"city": "Oslo", "nights": None}, "mode": None},
            ModelTrip(stop=ModelStop(city="Oslo")),
        ),
        (
            Trip,
            {
                "stops": [{"city": "A", "nights": None}],
                "first": {"city": "B", "nights": None},
                "budget": None,
                "tags": None,
            },
            Trip([Stop("A")], Stop("B"), budget=None),
        ),
        (Tree, {"children": [{"children": []}]}, Tree([Tree([])])),
        (
            Home,
            {"pets": [{"type": "Cat", "lives": None}, {"type": "Dog", "lives": None}]},
            Home([Cat(), Dog(None)]),
        ),
    ],
)
async def test_an_answer_that_fits_the_strict_schema_parses(kind, answer, value):
    spec = (await sent("responses", tp.LLMRequest("Hi", schema=kind)))["text"]["format"]
    assert spec["strict"] and spec["schema"]["type"] == "object"
    for node in nodes(spec["schema"]):
        assert not node.keys() & {"default", "minLength", "oneOf"}
        assert "$ref" not in node or len(node) == 1
        if node.get("type") == "object":
            assert node["additionalProperties"] is False
            assert node["required"] == list(node["properties"])
    jsonschema.validate(answer, spec["schema"])
    assert await parsed(json.dumps(answer), kind) == value


async def test_messages_keeps_optional_fields_and_describes_bounds():
    body = await sent("messages", tp.LLMRequest("Hi", schema=StructStop))
    schema = body["output_config"]["format"]["schema"]
    assert (schema["required"], schema["additionalProperties"]) == (["city"], False)
    assert schema["properties"]["city"] == {"type": "string", "description": "(minLength: 2)"}


async def test_what_cannot_be_strict():
    request = tp.LLMRequest("Hi", schema=Counts)
    spec = (await sent("responses", request))["text"]["format"]
    assert (spec["strict"], spec["schema"]) == (False, request.schema)
    for kind, words in (Counts, "free-form keys"), (Tree, "recursive"):
        with pytest.raises(tp.RequestError, match=words):
            await FakeLLM(api="messages").invoke(tp.LLMRequest("Hi", schema=kind))
    with pytest.raises(tp.RequestError, match="wrap"):
        tp.LLMRequest("Hi", schema=list[int])


@pytest.mark.parametrize(
    ("text", "finish", "code"),
    [
        ('{"city": "Oslo"}', "refusal", "refusal"),
        ('{"city": "Oslo"}', "length", "truncated"),
        ('{"city": null}', "stop", "mismatch"),
        ("Oslo", "stop", "mismatch"),
        pytest.param('{"x":' + "[" * 100_000, "stop", "mismatch", id="deep"),
    ],
)
@pytest.mark.parametrize("kind", [Stop, ModelStop])
async def test_a_failure_says_which_kind_it_is(text, finish, code, kind):
    with pytest.raises(tp.InvalidOutputError) as caught:
        await parsed(text, kind, finish=finish)
    assert (caught.value.code, caught.value.raw) == (code, text)


def test_only_the_final_message_is_parsed():
    output = [tp.Message("assistant", "One moment."), tp.Message("assistant", '{"city": "Oslo"}')]
    assert tp.LLMResponse(output).parse(Stop) == Stop("Oslo")


def test_importing_turnpipe_loads_no_heavy_library():
    heavy = "{'pydantic', 'opentelemetry', 'temporalio', 'genai_prices', 'trio'}"
    program = (
        "import sys, asyncio; from turnpipe.testing import FakeLLM;"
        f"asyncio.run(FakeLLM(['x']).invoke('Hi')); print({heavy} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
    program = "import sys, turnpipe; turnpipe.LLM(base_url='https://a.test'); print(*sys.modules)"
    assert "httpx" not in subprocess.check_output([sys.executable, "-c", program], text=True)


class Unit(enum.Enum):
    C = "celsius"


@pytest.mark.parametrize(
    "docstring",
    [
        "Forecast.\n\nArgs:\n    city (str): Its\n        name.\n    days: How many.\n"
        "\nReturns:\n    Text.",
        "Forecast.\n\n:param str city: Its\n    name.\n:param days: How many.\n:return: Text.",
        "Forecast.\n\nParameters\n----------\ncity : str\n    Its name.\ndays\n    How many.\n",
    ],
)
def test_a_tool_from_a_function(docstring):
    def forecast(
        city: str, days: int = 1, *, unit: Unit = Unit.C, stop: ModelStop | None = None
    ): ...

    forecast.__doc__ = docstring
    tool = tp.Tool.from_function(forecast)
    fields = tool.parameters["properties"]
    assert (tool.name, tool.description, tool.parameters["required"]) == (
        "forecast",
        "Forecast.",
        ["city"],
    )
    assert (fields["city"]["description"], fields["days"]["description"]) == (
        "Its name.",
        "How many.",
    )
    jsonschema.validate({"city": "A", "unit": "celsius", "stop": {"city": "B"}}, tool.parameters)
    assert not jsonschema.Draft202012Validator(tool.parameters).is_valid({"city": "A", "stop": {}})
    bound = tp.Tool.from_function(functools.partial(forecast, days=3))
    assert "days" not in bound.parameters["properties"]
    with pytest.raises(tp.RequestError, match="args"):
        tp.Tool.from_function(lambda *args: None)


async def test_signatures_as_people_write_them():
    missing = object()

    def read(
        path: Annotated[Path, "Which file."],
        lines: Annotated[int, pydantic.Field(le=5)] = 1,
        mode: str = pydantic.Field("text", description="How."),
        marker: str = missing,
    ) -> "OnlyForTypeCheckers":  # noqa: F821
        return [path.suffix, lines, mode, marker is missing]

    fields = tp.Tool.from_function(read).parameters["properties"]
    assert fields["path"] == {"type": "string", "description": "Which file."}
    assert (fields["lines"]["maximum"], fields["mode"]["description"]) == (5, "How.")
    calls = [tp.ToolCall(f"c{n}", "read", {"path": "a.py", "lines": n}) for n in (5, 6)]
    outcome = await tp.run_tools(FakeLLM([Reply(calls=calls), "Done."]), "Hi", [read])
    good, bad = outcome.history.input[3:5]
    assert good.content == '[".py",5,"text",true]' and bad.is_error


async def test_a_schema_that_is_changed_between_calls_goes_out_changed():
    schema = {"type": "object", "properties": {"a": {"type": "string"}}}
    with ScriptedServer(["{}", "{}"]) as server:
        async with tp.LLM(base_url=server.base_url) as llm:
            await llm.invoke(tp.LLMRequest("Hi", schema=schema))
            schema["properties"]["b"] = {"type": "string"}
            await llm.invoke(tp.LLMRequest("Hi", schema=schema))
    sent = [request.body["text"]["format"]["schema"]["required"] for request in server.requests]
    assert sent == [["a"], ["a", "b"]]


@dataclass
class Report:
    weather: str


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize(
    ("server", "api"),
    [("OLLAMA", "responses"), ("OLLAMA", "chat_completions"), ("LLAMACPP", "chat_completions")],
)
async def test_a_real_server_calls_its_tool_and_gives_a_typed_answer(anyio_backend, server, api):
    def get_weather(city: str) -> str:
        """The weather in a city."""
        return "sunny and warm"

    base_url = from_environment(f"{server}_BASE_URL", "a real server")
    model = from_environment("LOCAL_MODEL", "a real server")
    request = tp.LLMRequest('Call get_weather with city "Paris".', schema=Report)
    async with tp.LLM(model, api=api, base_url=base_url, max_output_tokens=60) as llm:
        outcome = await tp.run_tools(llm, request, [get_weather])
    assert "sunny" in outcome.response.parse(Report).weather
