"""Slips that someone makes in their first minutes."""

import subprocess
import sys

import pytest

import turnpipe as tp
from support import ROOT
from turnpipe.testing import ScriptedServer


def run(*arguments, **options):
    command = [sys.executable, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, **options)


@pytest.mark.parametrize("command", ["demo", "doctor"])
def test_a_refused_default_model_points_to_the_option(command):
    refusal = tp.ProviderError("model 'gpt-6.1-sol' not found", status=404)
    with ScriptedServer([refusal] * 3) as server:
        result = run("-m", "turnpipe", command, "--base-url", server.base_url)
    assert result.returncode == 1 and "Name a model with --model." in result.stderr


@pytest.mark.skipif(sys.platform == "win32", reason="the agent needs POSIX signals")
def test_the_agent_goes_on_with_the_config_that_is_named(tmp_path):
    with ScriptedServer(["One."]) as first, ScriptedServer(["Two."]) as second:
        for name, server in ("first.toml", first), ("second.toml", second):
            table = f'[openai]\nbase_url = "{server.base_url}"\napi_key_env = false\n'
            (tmp_path / name).write_text(table)
            run(ROOT / "examples/agent.py", name, cwd=tmp_path, input="Count.\n", check=True)
    [sent] = second.requests
    assert len(first.requests) == 1 and b"One." in sent.raw
