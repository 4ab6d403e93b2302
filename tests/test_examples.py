import json
import runpy
import socket
import subprocess
import sys

import anyio
import httpx
import pytest

import turnpipe as tp
from support import PARIS, ROOT, WEATHER, eventually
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


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_the_relay(tmp_path, monkeypatch, anyio_backend):
    script = ["a b", Reply("a b", cut_after=1), Reply("a b", stall=600, stall_after=1)]
    with ScriptedServer(script) as server, socket.create_server(("127.0.0.1", 0)) as listener:
        monkeypatch.setenv("CONFIG", str(config_for(server, tmp_path)))
        url, fd = f"http://127.0.0.1:{listener.getsockname()[1]}/?q=Hi", listener.fileno()
        command = [
            sys.executable,
            *f"-m uvicorn --factory --fd {fd} --log-level error relay:create_app".split(),
        ]
        with subprocess.Popen(command, cwd=ROOT / "examples", pass_fds=[fd]) as app:
            try:
                async with httpx.AsyncClient(timeout=30) as client:
                    for expected in ["text_delta", "text_delta", "done"], ["text_delta", "error"]:
                        events = (await client.get(url)).text.split("data: ")[1:]
                        assert [json.loads(event)["type"] for event in events] == expected
                stream = await anyio.connect_tcp(*listener.getsockname())
                async with stream:
                    await stream.send(b"GET / HTTP/1.1\r\nhost: x\r\n\r\n")
                    while b"text_delta" not in await stream.receive():
                        pass
                    assert server.open_connections == 1
                await eventually(lambda: server.open_connections == 0)
            finally:
                app.kill()
