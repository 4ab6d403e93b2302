"""What reaches a tool as its arguments, and what reaches the model as its result."""

import array
import collections
import datetime
import enum
import json
import logging
import subprocess
import types
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Annotated, Literal

import annotated_types
import jsonschema
import msgspec
import pydantic
import pytest

import turnpipe as tp
from support import PNG, failure_of
from turnpipe.testing import FakeLLM, Reply

KEY = "made-up/key-0123456789"
IMAGE = tp.Image(PNG)


@pytest.fixture
def anyio_backend():
    return "asyncio"


async def result_of(function, arguments=None, **llm_options):
    name = function[0].name if isinstance(function, tuple) else function.__name__
    llm = FakeLLM([tp.ToolCall("c", name, arguments or {}), "Done."], **llm_options)
    await tp.run_tools(llm, "Hi", [function])
    return llm.requests[1].input[-1]


@dataclass
class Page:
    title: str
    body: object


class Renamed(msgspec.Struct, tag=True, rename="camel"):
    row_ids: list[int]


class Shortened:
    def __str__(self):
        return "[0 1 ... 1998 1999]"


class Day(datetime.date):
    pass


class Capture(pydantic.BaseModel):
    picture: object


class Column(collections.UserDict):
    """Like a pandas series whose two rows share a label."""

    axes = (types.SimpleNamespace(is_unique=False),)

    def items(self):
        return [(0, "a"), (0, "b")]

    def to_dict(self):
        return dict(self.items())


class Array(Shortened):
    def tolist(self):
        return [0, 1, 2]


@pytest.mark.parametrize(
    ("value", "content"),
    [
        (b"\xef\xbb\xbfhello\n", "hello\n"),
        (bytearray(PNG), (IMAGE,)),
        ({b"out": [b"hello"]}, '{"out":["hello"]}'),
        ({"picture": IMAGE}, ('{"picture":"[attachment 1]"}', IMAGE)),
        ([Page("Home", IMAGE), 1], ('[{"title":"Home","body":"[attachment 1]"},1]', IMAGE)),
        (Page("Home", b"text"), '{"title":"Home","body":"text"}'),
        (Renamed([1]), '{"type":"Renamed","rowIds":[1]}'),
        ({"rows": Array()}, '{"rows":[0,1,2]}'),
        ([array.array("i", [1]), collections.deque([2]), range(1)], "[[1],[2],[0]]"),
        (types.MappingProxyType({"a": PurePosixPath("...")}), '{"a":"..."}'),
        ([float("nan"), float("-inf"), 0.5], '["nan","-inf",0.5]'),
        ({"name": "a\udcff"}, '{"name":"a\ufffd"}'),
        (tp.ToolResult("", "a\udcff"), "a\ufffd"),
        (["a\udcff", IMAGE], ("a\ufffd", IMAGE)),
        ({None: 1, (1, "a"): 2, Day(2020, 1, 2): 3}, r'{"null":1,"[1,\"a\"]":2,"2020-01-02":3}'),
        ({1: "a", "1": "b"}, '[[1,"a"],["1","b"]]'),
        (Column(), '[[0,"a"],[0,"b"]]'),
        (Capture(picture=IMAGE), ('{"picture":"[attachment 1]"}', IMAGE)),
        (
            subprocess.CompletedProcess("make", 0, b"test ... ok"),
            '{"args":"make","returncode":0,"stdout":"test ... ok","stderr":null}',
        ),
    ],
    ids=lambda value: type(value).__name__,
)
async def test_a_result_arrives_whole(value, content):
    assert await result_of(lambda: value) == tp.ToolResult("c", content)


@pytest.mark.parametrize(
    "value", [b"\xff\xfe", {"data": b"\0\1"}, [Shortened()], enum.Enum("Odd", {"A": len}).A]
)
async def test_a_result_that_cannot_arrive_whole_is_an_error(value):
    result = await result_of(lambda: value)
    assert result.is_error and "the tool ran" in result.content


@pytest.mark.parametrize(
    "give",
    [
        lambda: f"KEY={KEY}",
        lambda: {"env": [KEY.encode()]},
        lambda: [f"?key={KEY.replace('/', '%2F')}", IMAGE],
        lambda: tp.File(f"KEY={KEY}".encode(), "text/plain"),
        lambda: tp.File(f"KEY={KEY}".encode("utf-16"), "text/plain"),
        lambda: tp.Image.from_url(f"https://maps.test/a.png?key={KEY}"),
        lambda: tp.ToolResult("c", KEY),
        lambda: int(KEY),
    ],
)
@pytest.mark.parametrize("api_key", [KEY, lambda: KEY], ids=["str", "function"])
async def test_the_key_is_blotted_out(give, api_key, caplog):
    caplog.set_level(logging.INFO, "turnpipe")
    content = (await result_of(give, api_key=api_key)).content
    text = content if isinstance(content, str) else getattr(content[0], "text", content[0])
    assert "hidden" in text and "0123456789" not in text + caplog.text


async def test_the_key_is_blotted_out_of_a_files_name_and_a_drawing():
    parts = [tp.File(b"\xff" + KEY.encode(), "text/csv", filename=KEY)]
    parts += [tp.Image(f"<svg>{KEY}</svg>".encode(), "image/svg+xml")]
    file, drawing = (await result_of(lambda: parts, api_key=KEY)).content
    assert b"0123456789" not in file.filename.encode() + file.data + drawing.data


async def test_a_functions_key_is_blotted_before_the_first_model_call():
    history, tool = tp.LLMRequest(["Hi", tp.ToolCall("c", "env", {})]), tp.Tool("env")
    llm = FakeLLM(["Done."], api_key=lambda: KEY)
    await tp.run_tools(llm, history, [(tool, lambda _: KEY)], resume=True)
    assert "hidden" in llm.requests[0].input[-1].content


@pytest.mark.parametrize(
    "stage_for",
    [
        tp.Fallback,
        lambda backup: tp.Hedge(60, backup),
        lambda backup: tp.Fallback(FakeLLM([]), FakeLLM([], stages=[tp.Hedge(60, backup)])),
    ],
    ids=["fallback", "hedge", "a backup's backup"],
)
async def test_the_key_of_a_backup_that_was_never_called_is_blotted_too(stage_for):
    stage = stage_for(FakeLLM([], api_key=KEY))
    result = await result_of(lambda: f"KEY={KEY}", stages=[stage])
    assert result.content == "KEY=[api-key-hidden-by-turnpipe]"


async def test_a_short_key_is_left_alone():
    assert (await result_of(lambda: "ollama list", api_key="ollama")).content == "ollama list"


async def test_the_blot_cannot_be_written_back():
    blotted, written = (await result_of(lambda: f"KEY={KEY}", api_key=KEY)).content, []
    write = tp.Tool("write"), written.append
    assert (await result_of(write, {"files": [{"text": blotted}]})).is_error
    assert not (await result_of(write, {"text": "[redacted]"})).is_error
    assert written == [{"text": "[redacted]"}]


async def test_a_native_tool_takes_a_handler():
    bash = tp.NativeTool("messages", {"type": "bash_20250124", "name": "bash"})
    result = await result_of((bash, json.dumps), {"command": "ls"}, api="messages")
    assert result == tp.ToolResult("c", '{"command": "ls"}')


def relative(path):
    if path.startswith("/"):
        raise ValueError("relative paths only")
    return path


Relative = Annotated[str, pydantic.AfterValidator(relative)]


@dataclass
class Move:
    to: Relative


class Circle(pydantic.BaseModel):
    shape: Literal["circle"]
    radius: int = 1


class Square(pydantic.BaseModel):
    shape: Literal["square"]


class Size(enum.IntEnum):
    SMALL = 1


class Point(msgspec.Struct):
    x: int


def taking(hint, *default):
    def take(value):
        return repr(value)

    take.__annotations__, take.__defaults__ = {"value": hint}, default
    return take


@pytest.mark.parametrize(
    ("function", "good", "received", "bad"),
    [
        (taking(Relative), "a", "a", "/a"),
        (taking(list[Relative] | None), ["a"], ["a"], ["/a"]),
        (taking(Move), {"to": "a"}, Move("a"), {"to": "/a"}),
        (taking(Annotated[int | None, pydantic.Field(ge=1)], None), 4, 4, 0),
        (taking(int | None, pydantic.Field(None, ge=1)), 4, 4, 0),
        (taking(Annotated[int, annotated_types.Lt(3)]), 2, 2, 3),
        (taking(pydantic.StrictInt), 3.0, 3, "3"),
        (
            taking(Annotated[Circle | Square, pydantic.Field(discriminator="shape")]),
            {"shape": "circle", "radius": None},
            Circle(shape="circle"),
            {"shape": "star"},
        ),
        (taking(int), 3.0, 3, 3.5),
        (taking(tuple[float, int] | None), [1.0, 2.0], (1.0, 2), [1, 2.5]),
        (taking(dict[str, Size]), {"a": 1.0}, {"a": Size.SMALL}, {"a": 2}),
        (taking(int, 7), None, 7, "7"),
    ],
)
async def test_an_argument_is_validated_as_its_hint_says(function, good, received, bad):
    assert (await result_of(function, {"value": good})).content == repr(received)
    assert (await result_of(function, {"value": bad})).is_error
    assert (await result_of(function, {"value": good, "unknown": 1})).is_error


async def test_msgspec_and_pydantic_each_keep_their_own_constraints():
    def draw(at: Point, json: Relative, _size: Annotated[int, msgspec.Meta(gt=0)] = 1):
        return [at.x, json, _size]

    good = {"at": {"x": 1}, "json": "a", "_size": 2}
    schema = tp.Tool.from_function(draw).parameters
    jsonschema.validate(good, schema)
    assert list(schema["properties"]) == list(good) and set(schema["required"]) == {"at", "json"}
    assert (await result_of(draw, good)).content == '[1,"a",2]'
    for wrong in {"at": {}}, {"json": "/a"}, {"_size": 0}, {"unknown": 1}:
        assert (await result_of(draw, good | wrong)).is_error
    mixed = taking(Annotated[Relative, msgspec.Meta(min_length=1)])
    assert "mixes" in str(await failure_of(result_of(mixed), tp.RequestError))


@pytest.mark.parametrize(
    ("lines", "received"),
    [
        ({"type": "integer"}, {}),
        ({"type": ["integer", "null"]}, {"lines": None}),
        ({"$ref": "#/nowhere"}, {"lines": None}),
    ],
)
async def test_the_nulls_that_strict_mode_forced_do_not_reach_a_handler(lines, received):
    tool, got = tp.Tool("read", "", {"type": "object", "properties": {"lines": lines}}), []
    llm = FakeLLM([Reply(calls=[tp.ToolCall("c", "read", {"lines": None})]), "Done."])
    await tp.run_tools(llm, "Hi", [(tool, got.append)])
    assert got == [received]


INTEGER = {"type": "integer"}
HAS_A, HAS_B = ({"type": "object", "properties": {name: INTEGER}} for name in "ab")


@pytest.mark.parametrize(
    ("field", "sent", "received"),
    [
        ({"allOf": [HAS_A, HAS_B]}, {"a": None, "b": 3.0}, {"b": 3}),
        (HAS_A | {"allOf": [HAS_B]}, {"a": None, "b": None}, {}),
        ({"$ref": "#/$defs/Alias"}, {"a": None}, {}),
        ({"properties": {"a": {"allOf": [INTEGER]}}}, {"a": None}, {}),
        ({"anyOf": [{"allOf": [HAS_A, HAS_B]}, INTEGER]}, {"a": 1, "b": None}, {"a": 1}),
        ({"type": "array", "items": [HAS_A], "maxItems": 1}, [{"a": None}], [{}]),
        ({"anyOf": [{"type": "array", "items": i} for i in (HAS_B, HAS_A)]}, [{"a": None}], [{}]),
    ],
)
async def test_forced_nulls_are_found_however_the_schema_is_put_together(field, sent, received):
    definitions = {"Alias": {"$ref": "#/$defs/A"}, "A": HAS_A}
    tool = tp.Tool("act", "", {"properties": {"x": field}, "$defs": definitions}, strict=True)
    preview = FakeLLM(profile="openai").preview(tp.LLMRequest("Hi", tools=[tool]))
    [offered] = json.loads(preview.body)["tools"]
    assert offered["strict"]
    jsonschema.validate({"x": sent}, offered["parameters"])
    assert (await result_of((tool, repr), {"x": sent})).content == repr({"x": received})
