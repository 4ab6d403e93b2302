import json
import os
import signal
import subprocess
import sys
import tomllib

import pytest

import turnpipe as tp
from strategies import frames_of
from support import PARIS, PDF, PNG, ROOT, cli
from turnpipe.testing import RawReply, Reply, ScriptedServer

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and terminals")


def ask(script, *arguments, **options):
    with ScriptedServer(script) as server:
        result = cli("ask", "--base-url", server.base_url, *arguments, **options)
    return result, server.requests


def start(server, **options):
    command = [sys.executable, "-m", "turnpipe", "ask", "--base-url", server.base_url, "Hi"]
    # A background job inherits a SIGINT that is ignored.
    options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    return subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, **options)


def test_only_the_answer_goes_to_stdout():
    reply = Reply("Grüße, 世界", reasoning="Thinking.", usage=tp.Usage(7, 3))
    options = ["--api=chat_completions", "--model=m", "--effort=low", "--instructions=Brief"]
    result, [request] = ask([reply], *options, "Sum up:", stdin="\ufeffa\r\nb")
    assert (result.returncode, result.stdout) == (0, "Grüße, 世界\n")
    assert all(words in result.stderr for words in ("Thinking.", "7 tokens in", "first token"))
    assert [m["content"] for m in request.body["messages"]] == ["Brief", "Sum up:\n\na\nb"]
    assert (request.body["model"], request.body["reasoning_effort"]) == ("m", "low")


def test_a_long_wait_is_announced():
    result, _ = ask([Reply("Hi", stall=2.5)], "--model", "m", "Hi")
    assert result.stderr.startswith("waiting for m at") and result.stdout == "Hi\n"


def test_json_lines_and_a_trace():
    result, _ = ask(["a \x9bb"], "--json", "--trace", "--model", "m", stdin="Hi")
    assert [json.loads(line)["type"] for line in result.stdout.splitlines()] == [
        "text_delta"
    ] * 2 + ["done"]
    assert "\x9b" not in result.stdout and '"name": "chat m"' in result.stderr


def test_schema_image_and_file(tmp_path):
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    for name, data in (
        ("schema", json.dumps(schema).encode("utf-8-sig")),
        ("image", PNG),
        ("file", PDF),
    ):
        (tmp_path / name).write_bytes(data)
    options = [f"--{name}={tmp_path / name}" for name in ("schema", "image", "file")]
    result, [request] = ask(['{"n": 1}'], "Count.", *options)
    assert (result.returncode, request.body["text"]["format"]["strict"]) == (0, True)
    assert [part["type"] for part in request.body["input"][0]["content"]] == [
        "input_text",
        "input_image",
        "input_file",
    ]
    for wrong in "one", '{"m": 1}':
        assert ask([wrong], "Count.", options[0])[0].returncode == 1


def test_flags_override_the_config(tmp_path):
    (tmp_path / "c.toml").write_text(
        '[openai]\nbase_url = "http://127.0.0.1:1/v1"\nmodel = "a"\nmax_output_tokens = 77'
    )
    _, [request] = ask(["x"], "--config", tmp_path / "c.toml", "--model", "b", "Hi")
    assert (request.body["model"], request.body["max_output_tokens"]) == ("b", 77)


@pytest.mark.parametrize(
    ("script", "arguments", "status", "words"),
    [
        ([], ["--base-url", "nope", "Hi"], 2, "openai.base_url"),
        ([], [], 2, "give a prompt"),
        ([], ["--image", "absent.png", "Hi"], 2, "absent.png"),
        ([tp.ProviderError("no\nway", status=403)], ["Hi"], 1, "no way"),
        ([Reply("a b", cut_after=1)], ["Hi"], 1, "stream ended"),
    ],
)
def test_a_failure_is_one_line(script, arguments, status, words):
    result, _ = ask(script, *arguments)
    [line] = result.stderr.splitlines()
    assert result.returncode == status and words in line


@posix_only
def test_ctrl_c_and_a_closed_pipe_are_quiet():
    with ScriptedServer(lambda _: Reply("a " * 9999, pace=0.01)) as server:
        for stop, status in (
            (lambda p: p.send_signal(signal.SIGINT), 130),
            (lambda p: p.stdout.close(), 141),
        ):
            with start(server, stdout=subprocess.PIPE) as process:
                assert process.stdout.read(1) == b"a"
                stop(process)
                assert (process.wait(30), process.stderr.read()) == (status, b"")


@posix_only
def test_on_a_terminal_escape_sequences_stay_text():
    ours, theirs = os.openpty()
    with (
        ScriptedServer([Reply("\x1b[2J\x9b\rx", reasoning="\x1b]0;")]) as server,
        start(server, stdout=theirs) as process,
    ):
        assert process.stderr.read().startswith(rb"\x1b]0;")
        assert os.read(ours, 999) == b"\\x1b[2J\\x9b\\x0dx\r\n"
    os.close(ours)
    os.close(theirs)


def test_the_demo_needs_nothing():
    result = cli("demo")
    assert result.returncode == 0 and "scripted" in result.stdout
    assert result.stdout.count('get_weather({"city":"Paris"})') == 3
    assert "TruncatedStreamError" in result.stdout


def test_inspect_a_capture(api, tmp_path):
    body = b"".join(frames_of(api, Reply(["One", "MARK"], calls=[PARIS]), streaming=True))
    (tmp_path / "good").write_bytes(b"HTTP/2 200\r\nx: y\r\n\r\n" + body.replace(b"\n", b"\r\n"))
    result = cli("inspect", tmp_path / "good")
    assert json.loads(result.stdout.splitlines()[-1])["response"]["finish"] == "tool_calls"
    assert result.returncode == 0 and api in result.stderr

    result = cli("inspect", "-", stdin=body.replace(b'"MARK"', b"7", 1).decode())
    line = body.count(b"\n", 0, body.index(b"MARK")) + 1
    assert result.returncode == 1 and f"line {line} " in result.stderr and "int" in result.stderr
    assert json.loads(result.stdout) == {"type": "text_delta", "text": "One"}


def test_inspect_a_cassette():
    result = cli("inspect", ROOT / "tests/formats/cassette-1.json")
    assert (
        result.returncode == 0 and "exchange 1" in result.stderr and "Hello there." in result.stdout
    )


def test_doctor():
    def script(request):
        if request.api == "responses":
            return RawReply(b"not found", 404)
        if "tools" in request.body:
            return PARIS
        if "response_format" in request.body:
            return '{"answer": 5}'
        return Reply("Hello there", usage=tp.Usage(1, 2, reported=request.api != "messages"))

    with ScriptedServer(script) as server:
        result = cli("doctor", "--base-url", server.base_url, "--model", 'a"b')
    table, config = result.stdout.split("\n\n")
    assert [line.split()[:6] for line in table.splitlines()[1:]] == [
        ["responses", "no", "-", "-", "-", "-"],
        ["chat_completions", "yes", "yes", "yes", "yes", "yes"],
        ["messages", "yes", "yes", "yes", "no", "no"],
    ]
    assert tomllib.loads(config) == {
        "openai": {"base_url": server.base_url, "model": 'a"b', "api": "chat_completions"}
    }
    assert "only a guess: 400,000" in config and "lack this API" in result.stderr
