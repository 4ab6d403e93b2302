"""Every schema goes out in its server's dialect, and still means what it meant."""

import datetime as dt
import json
import re
from dataclasses import dataclass
from typing import Annotated, Literal

import msgspec
import pydantic
import pytest
from jsonschema import Draft202012Validator

import generated
import turnpipe as tp
from previews import CHAT, body_of, mcp_tool_lists, objects_in

TEXT, NUMBER = {"type": "string"}, {"type": "number"}
SERVERS = [
    *((name, CHAT) for name in ("neutral", "openai", "gemini", "ollama", "llamacpp")),
    ("openai", "responses"),
    ("anthropic", "messages"),
]
every_server = pytest.mark.parametrize(("preset", "api"), SERVERS)


def obj(**properties):
    return {"type": "object", "properties": properties}


def tool_of(tool, api=CHAT, preset="neutral", model="m"):
    wire = body_of(tp.LLMRequest("Go.", tools=[tool]), api, model, profile=preset)["tools"][0]
    return wire.get("function", wire)


def parameters(schema, api=CHAT, preset="neutral", model="m", strict=False):
    wire = tool_of(tp.Tool("act", "", schema, strict), api, preset, model)
    return wire.get("parameters") or wire["input_schema"]


def output_schema(schema, api=CHAT, preset="neutral"):
    body = body_of(tp.LLMRequest("Go.", schema=schema), api, profile=preset)
    return next(node["schema"] for node in objects_in(body) if "schema" in node)


def check_dialect(schema, preset):
    Draft202012Validator.check_schema(schema)
    if preset in ("openai", "anthropic"):
        assert not schema.keys() & {"anyOf", "oneOf", "allOf"}
    for node in objects_in(schema):
        if preset != "anthropic":
            assert not any(isinstance(node.get(key), bool) for key in ("items", "not", "then"))
        if preset == "openai" and node.get("type") == "array":
            assert "items" in node
        if preset == "llamacpp" and isinstance(node.get("pattern"), str):
            assert re.fullmatch(r"\^.*\$", node["pattern"])


@every_server
def test_a_value_that_fits_a_schema_fits_its_adapted_form(preset, api):
    fitting = 0
    for seed in range(120):
        schema = generated.schema(seed)
        adapted = parameters(schema, api, preset)
        check_dialect(adapted, preset)
        before, after = Draft202012Validator(schema), Draft202012Validator(adapted)
        for value in filter(before.is_valid, generated.values(seed, 25)):
            assert after.is_valid(value), (seed, value)
            fitting += 1
    assert fitting > 500


@every_server
def test_the_tools_of_public_mcp_servers(preset, api):
    for tools in mcp_tool_lists().values():
        for tool in tools:
            adapted = parameters(tool.parameters, api, preset)
            check_dialect(adapted, preset)
            assert adapted["properties"].keys() == tool.parameters["properties"].keys()


@every_server
def test_a_plain_schema_keeps_its_bytes(preset, api):
    schema = {"$schema": "http://json-schema.org/draft-07/schema#", "required": ["b"]}
    schema |= obj(b=TEXT | {"x-vendor": {"items": False}}, items={"type": "array", "items": NUMBER})
    assert json.dumps(parameters(schema, api, preset)) == json.dumps(schema)


def test_a_schema_that_was_changed_in_place_is_sent_anew():
    tool, llm = (
        tp.Tool("act", "", obj(a=dict(TEXT), z=TEXT | {"title": "z" * 99})),
        tp.LLM(api_key_env=False, api_key="k"),
    )
    llm.preview(tp.LLMRequest("Go.", tools=[tool]))
    tool.parameters["properties"]["a"]["type"] = "number"
    assert b"number" in llm.preview(tp.LLMRequest("Go.", tools=[tool])).body


@dataclass
class Visit:
    starts: dt.datetime
    alarms: list[dt.time | None]
    local: Annotated[dt.datetime, msgspec.Meta(tz=False)]
    note: str
    position: tuple[float, float]


def test_python_types_say_what_they_mean():
    fields = output_schema(Visit)["properties"]
    assert fields["starts"] == TEXT | {"format": "date-time"}
    assert TEXT | {"format": "time"} in fields["alarms"]["items"]["anyOf"]
    assert "YYYY-MM-DDTHH:MM:SS" in fields["local"]["description"]
    assert fields["note"] == TEXT
    assert fields["position"] == {"type": "array", "minItems": 2, "maxItems": 2, "items": NUMBER}


def test_tuples_and_bare_lists():
    def store(pair: tuple[str, float], rows: list): ...

    tool = tp.Tool.from_function(store)
    local = tool_of(tool, preset="llamacpp")["parameters"]["properties"]["pair"]
    assert "items" not in local and (local["prefixItems"], local["maxItems"]) == ([TEXT, NUMBER], 2)
    hosted = tool_of(tool, preset="openai")["parameters"]["properties"]
    assert (hosted["pair"]["items"], hosted["rows"]["items"]) == ({"anyOf": [TEXT, NUMBER]}, {})


def test_a_model_that_cannot_see_definitions_gets_them_in_place():
    def book(visit: Visit): ...

    schema = tool_of(tp.Tool.from_function(book), model="openai/gpt-oss-120b")["parameters"]
    assert "$defs" not in schema and "starts" in schema["properties"]["visit"]["properties"]


def test_inlining_is_bounded():
    def pair(n):
        return obj(a={"$ref": f"#/$defs/D{n}"}, b={"$ref": f"#/$defs/D{n}"})

    schema = pair(0) | {"$defs": {f"D{n}": pair(n + 1) for n in range(40)} | {"D40": TEXT}}
    assert len(json.dumps(parameters(schema, preset="ollama"))) < 500_000


def test_a_root_becomes_one_plain_object():
    assert parameters({"type": "object"}, preset="openai") == obj()
    rule = [obj(slug=TEXT) | {"required": ["slug"]}, {"required": ["number"]}]
    schema = obj(number=NUMBER) | {"oneOf": rule}
    for api, preset in (CHAT, "openai"), ("messages", "anthropic"):
        folded = parameters(schema, api, preset)
        assert list(folded["properties"]) == ["number", "slug"] and "oneOf" in folded["description"]
    assert parameters(schema, "responses", "openai", "gpt-5.5") == schema
    referring = {"$ref": "#/$defs/A", "$defs": {"A": obj(slug=TEXT)}}
    for strict in False, True:
        assert "slug" in parameters(referring, CHAT, "openai", strict=strict)["properties"]


def test_older_drafts_are_upgraded():
    old = obj(
        pair={"type": "array", "items": [TEXT], "additionalItems": False},
        size={"type": "NUMBER", "minimum": 0, "exclusiveMinimum": True, "required": True},
        other={"type": "any", "description": None},
    )
    assert parameters(old, "messages", "anthropic") == obj(
        pair={"type": "array", "prefixItems": [TEXT], "items": False},
        size=NUMBER | {"exclusiveMinimum": 0},
        other={},
    ) | {"required": ["size"]}


@pytest.mark.parametrize(
    ("preset", "pattern", "is_kept"),
    [
        ("openai", "[A-Z]{3}", True),
        ("openai", r"^\p{L}+$", False),
        ("openai", "^(?!0)[0-9]+$", False),
        ("llamacpp", "^[A-Z]{3}$", True),
        ("llamacpp", "[a-z]+", False),
        ("neutral", "^[A-Z]{3}$", False),
    ],
)
def test_a_pattern_is_enforced_or_else_described(preset, pattern, is_kept):
    schema = obj(code=TEXT | {"pattern": pattern}) | {"required": ["code"]}
    field = output_schema(schema, preset=preset)["properties"]["code"]
    described = {"description": f"(pattern: {json.dumps(pattern)})"}
    assert field == TEXT | ({"pattern": pattern} if is_kept else described)


@pytest.mark.parametrize("preset", ["ollama", "neutral"])
@pytest.mark.parametrize(
    ("pattern", "sent"),
    [
        ("^(?:a|b)c$", "^(a|b)c$"),
        ("^(?!0)[0-9]+$", None),
        ("^([a-z]*,?)*$", None),
        ("^((a|b*)c?){2,}$", None),
        ("^([a-z]+,?)*(a*)?$", "^([a-z]+,?)*(a*)?$"),
        ("^(a{5,2})+$", None),
    ],
)
def test_a_pattern_that_would_crash_ollama_is_not_sent(preset, pattern, sent):
    schema = obj(code=TEXT | {"pattern": pattern}, free={"type": "object"})
    assert output_schema(schema, preset=preset)["properties"]["code"].get("pattern") == sent


def test_a_schema_for_a_grammar():
    schema = obj(
        code=TEXT | {"pattern": r"^(?:\d{3}|[\w.-]+)$", "maxLength": 9000},
        either=TEXT | {"pattern": "^a|b$"},
        anything={"description": "Free."},
        parent={"$ref": "#"},
    )
    sent = output_schema(schema, preset="ollama")
    code, either, anything, parent = sent["properties"].values()
    assert code == TEXT | {
        "pattern": "^([0-9]{3}|[A-Za-z0-9_.-]+)$",
        "description": "(maxLength: 9000)",
    }
    assert "pattern" not in either and len(anything["type"]) == 7
    assert sent["$defs"][parent["$ref"].split("/")[2]]["properties"] == sent["properties"]


def test_an_unused_definition_does_not_spoil_strict_mode(api):
    schema = obj(page=TEXT) | {"$defs": {"Unused": {"type": "object"}}}
    assert tool_of(tp.Tool("act", "", schema, strict=True), api)["strict"] is True


def test_strict_mode_on_messages():
    class Choice(pydantic.BaseModel):
        kind: Literal["a", None]
        tags: list[str] = pydantic.Field(min_length=1)
        pair: tuple[str, float]

    fields = output_schema(Choice, "messages")["properties"]
    assert "type" not in fields["kind"] and fields["tags"]["minItems"] == 1
    assert fields["pair"]["items"] == {"anyOf": [TEXT, NUMBER]}
    parts = obj(
        day={"allOf": [TEXT, {"format": "date"}]}, both={"allOf": [obj(a=TEXT), obj(b=TEXT)]}
    )
    fields = output_schema(parts, "messages")["properties"]
    assert fields["day"] == TEXT | {"format": "date"}
    assert fields["both"] == obj(a=TEXT, b=TEXT) | {"additionalProperties": False}


@pytest.mark.parametrize(
    ("count", "schema", "words"),
    [
        (21, obj(), "20 strict tools"),
        (13, obj(a=TEXT, b=TEXT), "24 optional"),
        (17, obj(a={"anyOf": [TEXT, NUMBER]}), "16 properties that are unions"),
    ],
)
def test_the_limits_of_strict_mode(count, schema, words):
    request = tp.LLMRequest("Go.", tools=[tp.Tool(f"t{n}", "", schema, True) for n in range(count)])
    with pytest.raises(tp.RequestError, match=words):
        body_of(request, "messages", "claude-opus-5-5")
    body_of(request.replace(tools=request.tools[1:]), "messages", "claude-opus-5-5")
    body_of(request, "messages", "claude-opus-5-6")


def test_a_schema_that_is_too_deep_is_refused():
    schema = TEXT
    for _ in range(2000):
        schema = obj(a=schema)
    with pytest.raises(tp.RequestError):
        parameters(schema)
