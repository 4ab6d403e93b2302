import runpy
import subprocess
import sys

import pytest

import turnpipe as tp
from support import PARIS, ROOT, WEATHER
from turnpipe.testing import FakeLLM, Reply, ScriptedServer


def config_for(server, tmp_path):
    (tmp_path / "config.toml").write_text(f'[openai]\nbase_url = "{server.base_url}"')
    return tmp_path / "config.toml"


def test_the_agent_as_a_program(tmp_path):
    with ScriptedServer([tp.ToolCall("c", "list_files", {}), "One file."]) as server:
        command = [
            sys.executable,
            ROOT / "examples/agent.py",
            config_for(server, tmp_path),
            "Files?",
        ]
        assert subprocess.check_output(command, cwd=tmp_path, text=True) == "One file.\n"
    assert "config.toml" in server.requests[1].body["input"][-1]["output"]


@pytest.mark.parametrize(
    "start",
    [
        [Reply(calls=[PARIS], usage=tp.Usage(900, 1))],
        [PARIS, tp.ContextOverflowError(), tp.ContextOverflowError()],
    ],
    ids=["by the catalog", "after an overflow"],
)
async def test_the_agent_compacts(start):
    run_task = runpy.run_path(str(ROOT / "examples/agent.py"))["run_task"]
    llm = FakeLLM([*start, "SUMMARY", "Done."], models=["a", "b"], context_window_tokens=1000)
    tools = [(WEATHER, lambda _: "sunny " * 99)]
    assert await run_task(llm, "Task", tools, task_id="t1", model="b", effort="low") == "Done."
    assert [item.text for item in llm.requests[-1].input] == ["Task", "The work so far: SUMMARY"]
    assert {(r.model, r.reasoning_effort, r.cache_key) for r in llm.requests} == {
        ("b", "low", "t1")
    }
