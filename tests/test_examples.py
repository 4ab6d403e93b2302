"""Drives examples/agent.py as a person at a terminal would."""

import json
import os
import select
import shlex
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

import turnpipe as tp
from support import ROOT
from turnpipe.testing import Reply, ScriptedServer

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="it needs POSIX signals")


class Terminal:
    def __init__(self, process):
        self.process, self.unread = process, b""

    def type(self, line):
        self.process.stdin.write(f"{line}\n".encode())

    def wait_for(self, words):
        """Return what was printed up to the words."""
        while words.encode() not in self.unread:
            assert select.select([self.process.stdout], [], [], 60)[0], self.unread
            more = os.read(self.process.stdout.fileno(), 65536)
            assert more, self.unread
            self.unread += more
        before, _, self.unread = self.unread.partition(words.encode())
        return before.decode()


@contextmanager
def agent(folder, *arguments):
    command = [sys.executable, ROOT / "examples/agent.py", "first.toml", *arguments]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=folder, bufsize=0, **pipes) as process:
        try:
            yield Terminal(process)
        finally:
            process.kill()


def configure(path, server, table="openai", more=""):
    path.write_text(f'[{table}]\nbase_url = "{server.base_url}"\napi_key_env = false\n{more}')


def call(name, **arguments):
    return tp.ToolCall("call_0", name, arguments)


def test_an_approval_survives_a_restart_and_the_provider_can_change(tmp_path):
    script = [call("shell", command="echo ran >> log"), call("shell", command="rm log")]
    script += [call("mcp_echo", text="hi"), call("read_file", path="log"), "Done.\x1b[2J"]
    with ScriptedServer(script) as first, ScriptedServer(["Hello from the second."]) as second:
        configure(tmp_path / "first.toml", first)
        configure(tmp_path / "second.toml", second, "anthropic")
        with agent(tmp_path) as terminal:
            terminal.type("Write a log.")
            assert "echo ran" in terminal.wait_for("[y/n]")
        assert not (tmp_path / "log").exists()

        server = shlex.join([sys.executable, str(ROOT / "tests/mcp_server.py")])
        with agent(tmp_path, "--mcp", server) as terminal:
            for asked, answer in ("echo ran", "y"), ("rm log", "n"), ("mcp_echo", "y"):
                assert asked in terminal.wait_for("[y/n]")
                terminal.type(answer)
            shown = terminal.wait_for("> ")
            assert "echo: {'text': 'hi'}" in shown and "[done: ran\n]" in shown
            assert "Done." in shown and "\x1b" not in shown
            for line in "/provider second.toml", "/model other", "Who are you?":
                terminal.type(line)
            terminal.wait_for("Hello from the second.")
            terminal.process.stdin.close()
            assert terminal.process.wait(30) == 0
    assert (tmp_path / "log").read_text() == "ran\n"
    [sent] = second.requests
    assert sent.body["model"] == "other" and b"denied" in sent.raw and b"Write a log." in sent.raw


def test_steering_and_ctrl_c(tmp_path):
    waiting = call("shell", command="touch begun; until [ -e go ]; do sleep 0.01; done")
    stuck = call("shell", command="echo $$ > pid; mv pid stuck; sleep 600")
    script = [waiting, Reply("Half said", stall=600, stall_after=1), stuck, "Fine."]

    def wait_for_file(name):
        subprocess.run(
            f"until [ -e {name} ]; do sleep 0.01; done", shell=True, cwd=tmp_path, timeout=60
        )

    with ScriptedServer(script) as server:
        configure(tmp_path / "first.toml", server)
        with agent(tmp_path) as terminal:
            terminal.type("Work.")
            terminal.wait_for("[y/n]")
            terminal.type("y\nUse tabs.")
            wait_for_file("begun")
            (tmp_path / "go").touch()
            terminal.wait_for("Half")
            terminal.process.send_signal(signal.SIGINT)
            terminal.wait_for("[stopped]")
            terminal.type("Go on.")
            terminal.wait_for("[y/n]")
            terminal.type("y")
            wait_for_file("stuck")
            terminal.process.send_signal(signal.SIGINT)
            terminal.wait_for("[stopped]")
            with pytest.raises(ProcessLookupError):
                os.kill(int((tmp_path / "stuck").read_text()), 0)
            terminal.type("Never mind.")
            terminal.wait_for("Fine.")
    assert "Use tabs." in json.dumps(server.requests[1].body["input"][-1])
    assert b"Half" in server.requests[3].raw and b"stopped this call" in server.requests[3].raw


def test_compaction_and_the_running_total(tmp_path):
    (tmp_path / "notes").write_text("word " * 200)
    read = call("read_file", path="notes")
    overflow = tp.ProviderError(
        "maximum context length", status=400, code="context_length_exceeded"
    )
    script = [Reply(calls=[read], usage=tp.Usage(3900, 1)), Reply("FIRST", usage=tp.Usage(90, 9))]
    script += [read, overflow, overflow, "SECOND", "Done."]
    with ScriptedServer(script) as server:
        configure(tmp_path / "first.toml", server, more="context_window_tokens = 4000")
        with agent(tmp_path) as terminal:
            terminal.type("Task")
            assert terminal.wait_for("[4000 tokens, at least $").count("[compacting]") == 2
    for number, summary in (2, "FIRST"), (6, "SECOND"):
        first, second = map(json.dumps, server.requests[number].body["input"])
        assert f"The work so far: {summary}" in first and "Task" in second
