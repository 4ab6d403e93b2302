"""What the benchmark's server says and what its clients send. It imports no client."""

import json

APIS = ("responses", "chat_completions", "messages")
MODELS = {"responses": "gpt-4.1", "chat_completions": "gpt-4.1", "messages": "claude-sonnet-4-6"}
PROMPT = "Tell me about the weather."
ARGUMENT_KINDS = ("arguments", "records")  # One long string, and many small objects.
PACE = 0.02
STAMP = "#" * 16  # The server replaces it with the time of sending, in microseconds.
# A tool's result of 2 KB. The server counts its first words to tell which turn it is.
RESULT_MARK = "Contents of the file"
RESULT = f"{RESULT_MARK}:\n" + 'def greet(name):\n    return "résumé of " + name.title()\n' * 35

_WORDS = ("The", " weather", " in", " Zürich", " is", " mild", ",", " with", " light", " rain", ".")


def deltas(kind, count):
    if kind == "stamped":
        return [STAMP] * count
    words = [_WORDS[n % len(_WORDS)] for n in range(count)]
    if kind not in ARGUMENT_KINDS:
        return words
    value = {"text": "".join(words)}
    if kind == "records":
        lines = ["".join(words[n : n + 11]) for n in range(0, count, 11)]
        value = {"edits": [{"line": n, "text": t, "ok": True} for n, t in enumerate(lines)]}
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return [text[start : start + 5] for start in range(0, len(text), 5)]


def tools(count=40):
    """(name, description, parameters)"""
    properties = {
        "path": {"type": "string", "description": "Where the file is, from the project's root."},
        "limit": {"type": "integer", "description": "How many lines to return at most."},
        "mode": {"type": "string", "enum": ["text", "outline", "diff"]},
    }
    schema = {"type": "object", "properties": properties, "required": ["path"]}
    about = "Reads part of the project and returns it as text. Use it before any edit. "
    return [(f"tool_{n}", about * 2, json.loads(json.dumps(schema))) for n in range(count)]


def rounds(count=50):
    """(question, call id, tool, arguments, result, answer): 4 turns each, before the prompt."""
    for n in range(count):
        arguments = {"path": f"src/module_{n}.py", "limit": 80}
        result = f'def function_{n}(value):\n    return "résumé" + value\n' * 8
        answer = f"Module {n} defines one function, which prefixes its argument. " * 3
        yield (
            f"What does module {n} do?",
            f"call_{n:020}",
            f"tool_{n % 40}",
            arguments,
            result,
            answer,
        )


def is_whole_long_request(body):
    """Whether a client sent each question, call, result, answer and tool of the long call."""
    counts = {
        b"What does module": 50,
        b"src/module_": 50,
        b"def function_": 400,
        b"prefixes its argument": 150,
        b"How many lines": 40,
    }
    return all(body.count(words) == count for words, count in counts.items())
