"""Schemas, values and conversations, each made from a seed."""

import random

import turnpipe as tp
from support import PDF, PNG, WEATHER

NAMES = "abc"
SCALARS = [None, True, 0, 1, 2.5, "", "a", "ab", "A1", "é"]
PATTERNS = [
    "^[a-z]+$",
    "a",
    r"^\w\d$",
    "^(?!b).*$",
    "^(a|ab)$",
    "^a|b$",
    "^(?:a|b)b?$",
    "^[A-Z][0-9]{1,2}$",
]
LEAVES = [
    True,
    False,
    {},
    {"type": "string", "minLength": 1, "maxLength": 2},
    {"type": "string", "format": "date"},
    {"type": ["string", "null"], "enum": ["a", None]},
    {"type": "integer", "minimum": 1},
    {"type": "number", "description": "How many."},
    {"type": "boolean"},
    {"type": "array"},
    {"type": "object"},
    {"const": "a"},
    {"enum": [0, "ab"]},
    {"description": "Anything."},
    {"minimum": 1},
    {"$ref": "#/$defs/Shared"},
    {"$ref": "#/$defs/Shared", "description": "Again."},
    {"$ref": "#/$defs/Tree"},
]


def schema(seed):
    """A valid schema of draft 2020-12 for a tool's parameters."""
    rng = random.Random(seed)
    root = _object(rng, 2)
    if rng.random() < 0.4:
        branches = [_object(rng, 1) for _ in range(rng.randint(1, 3))]
        root[rng.choice(["anyOf", "oneOf", "allOf"])] = branches
    if rng.random() < 0.2:
        first = next(iter(root["properties"]), None)
        root["properties"]["z"] = {"$ref": f"#/properties/{first}" if first else "#"}
    tree = {"type": "array", "items": {"$ref": "#/$defs/Tree"}}
    shared = {"type": "string", "pattern": rng.choice(PATTERNS)}
    return root | {"$defs": {"Shared": shared, "Tree": tree}}


def _object(rng, depth):
    names = rng.sample(NAMES, rng.randint(0, 2))
    node = {"type": "object", "properties": {name: _node(rng, depth) for name in names}}
    if names and rng.random() < 0.4:
        node["required"] = names[:1]
    if rng.random() < 0.3:
        node["additionalProperties"] = rng.choice([False, True, _node(rng, 0)])
    return node


def _node(rng, depth):
    def some():
        return [_node(rng, depth - 1) for _ in range(rng.randint(1, 2))]

    match rng.randrange(9 if depth > 0 else 3):
        case 0 | 1:
            return rng.choice(LEAVES)
        case 2:
            return {"type": "string", "pattern": rng.choice(PATTERNS)}
        case 3:
            return _object(rng, depth - 1)
        case 4:
            return {"type": "array", "items": some()[0]}
        case 5:
            return {"type": "array", "prefixItems": some(), "items": rng.choice([False, {}])}
        case 6:
            return {"not": some()[0]} if rng.random() < 0.5 else {"if": some()[0], "then": False}
    return {rng.choice(["anyOf", "oneOf", "allOf"]): some()}


def values(seed, count):
    rng = random.Random(seed)

    def value(depth):
        if (kind := rng.randrange(5 if depth else 3)) < 3:
            return rng.choice(SCALARS)
        return [value(depth - 1) for _ in range(rng.randint(0, 2))] if kind == 3 else mapping(depth)

    def mapping(depth):
        return {name: value(depth - 1) for name in rng.sample(NAMES + "z", rng.randint(0, 2))}

    return [mapping(3) for _ in range(count)]


TEXT_FILE = tp.File("Grüße".encode("utf-16"), "application/json", filename="a.json")
RESULTS = [
    "18",
    "",
    " ",
    ["One.", "Two."],
    [tp.Image(PNG)],
    ["A map.", tp.Image(PNG, "image/jpeg")],
    [tp.Image(b"<svg/>", "image/svg+xml")],
    [tp.Image(b"BM\0\0", "image/bmp")],
    [tp.Image.from_file_id("file_1")],
    [tp.File(PDF)],
    [tp.File(b"PK\3\4", "application/zip")],
    [tp.File("é".encode("latin-1"), "text/plain")],
    [TEXT_FILE],
]


def conversation(seed):
    """A request that no server has a reason to refuse, though its history is untidy."""
    rng = random.Random(seed)
    items = [tp.Message("developer", "Be kind.")] if rng.random() < 0.3 else []
    items.append("Hi")
    for _ in range(rng.randint(1, 5)):
        match rng.randrange(7):
            case 0:
                items.append(rng.choice(["And?", tp.Message("user", ["Read it.", TEXT_FILE])]))
            case 1:
                items.append(tp.Message(rng.choice(["system", "developer"]), "Be terse."))
            case 2:
                items.append(tp.Message("assistant", rng.choice(["Yes. ", "", " "])))
            case 3:
                items.append(tp.Reasoning("Hm."))
            case _:
                ids = rng.sample(["call_0", "a|b", "x" * 70], rng.randint(1, 2))
                items += [_call(rng, call_id) for call_id in ids]
                items += [tp.ToolResult(i, rng.choice(RESULTS), rng.random() < 0.3) for i in ids]
    if not isinstance(items[-1], tp.ToolResult):
        items.append("Go on.")
    return tp.LLMRequest(
        items,
        instructions=rng.choice([None, "Help."]),
        tools=rng.choice([[], [WEATHER, tp.Tool("files.read", strict=True)]]),
        cache=rng.choice([None, "1h", False]),
        cache_key=rng.choice([None, "task-1"]),
        max_output_tokens=16,
    )


def _call(rng, call_id):
    if rng.random() < 0.2:
        return tp.CustomToolCall(call_id, "sql", "select 1")
    return tp.ToolCall(call_id, rng.choice(["get_weather", "files.read"]), {"city": "Oslo"})
