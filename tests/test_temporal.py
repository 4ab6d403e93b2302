import asyncio
import json
import os
import shutil
import subprocess
import sys
import threading
import uuid
from collections import Counter
from pathlib import Path

import pytest
from temporalio.client import WorkflowFailureError, WorkflowHistory
from temporalio.worker import Replayer

import turnpipe as tp
from strategies import frames_of
from support import PARIS, PNG, ROOT, WEATHER, cli, eventually
from temporal_worker import OneCall, Quick
from test_media import BODY as IMAGE_REPLY
from test_media import ENCODED
from turnpipe import temporal
from turnpipe.testing import FakeLLM, RawReply, Reply, ScriptedServer

TOOLS = [(WEATHER, lambda arguments: "sunny")]


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module")
async def client(tmp_path_factory):
    binary = os.environ.get("TEMPORAL_BIN") or shutil.which("temporal")
    if not binary:
        pytest.skip("durable runs: no `temporal` on PATH, and TEMPORAL_BIN is not set")
    config = tmp_path_factory.mktemp("temporal") / "config.toml"
    config.write_text(f"[temporal]\nbinary = {json.dumps(binary)}")
    async with temporal.connect(config) as client:
        yield client


async def run(client, llm, request="Hi", functions=TOOLS, **options):
    name = str(uuid.uuid4())
    async with temporal.create_worker(client, llm, functions, task_queue=name, **options):
        handle = await client.start_workflow(
            temporal.ToolWorkflow.run, request, id=name, task_queue=name
        )
        return await handle.result(), await handle.fetch_history()


def payloads(history):
    return b"".join(event.SerializeToString() for event in history.events)


async def test_a_durable_run_with_retries(client, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-never-stored")
    busy = tp.ProviderError("sk-never-stored is busy", status=429, retry_after=0.05)
    schema = {"type": "object", "properties": {"z": {"type": "string"}, "a": {"type": "string"}}}
    events = []
    with ScriptedServer([busy, PARIS, Reply("Wrong start", cut_after=1), "Sunny."]) as server:
        async with tp.LLM(base_url=server.base_url, profile="openai") as llm:
            outcome, history = await run(
                client, llm, tp.LLMRequest("Hi", schema=schema), on_event=events.append
            )
    assert outcome.response.text == "Sunny." and outcome.history.input[2] == tp.ToolResult(
        "call_a", "sunny"
    )
    assert {request.body["prompt_cache_key"] for request in server.requests} == {
        history.workflow_id
    }
    assert list(server.requests[0].body["text"]["format"]["schema"]["properties"]) == ["z", "a"]
    assert [type(e) for e in events[-5:]] == [
        tp.ToolResult,
        tp.TextDelta,
        tp.Restart,
        tp.TextDelta,
        tp.Done,
    ]
    assert b"sk-never" not in payloads(history) and b"is busy" in payloads(history)


@pytest.mark.parametrize(
    ("error", "attempts"),
    [
        (tp.ProviderError("bad", status=400), 1),
        (tp.RetryableProviderError("pay", status=429, quota_exhausted=True), 1),
        (tp.RetryableProviderError("busy", status=503, retry_after=0.01), 6),
    ],
)
async def test_what_is_retried_and_how_often(client, error, attempts):
    llm = FakeLLM(lambda _: error)
    with pytest.raises(WorkflowFailureError) as caught:
        await run(client, llm)
    cause = caught.value.cause.cause
    assert (cause.type, cause.details[0]["status"], len(llm.requests)) == (
        type(error).__name__,
        error.status,
        attempts,
    )


async def test_running_out_of_turns_fails_the_workflow(client):
    with pytest.raises(WorkflowFailureError) as caught:
        await run(client, FakeLLM(lambda _: PARIS))
    assert caught.value.cause.type == "MaxTurnsError"
    assert len(caught.value.cause.details[0].input) == 41


async def test_a_silent_model_heartbeats_and_a_cancellation_closes_its_connection(client):
    with ScriptedServer([Reply("late", stall=3), Reply("never", stall=600)]) as server:
        async with tp.LLM(base_url=server.base_url) as llm:
            async with temporal.create_worker(client, llm, task_queue="one", workflows=[OneCall]):
                requests = [tp.LLMRequest("first"), tp.LLMRequest("second")]
                handle = await client.start_workflow(
                    OneCall.run, requests, id="one", task_queue="one"
                )
                await eventually(lambda: len(server.requests) == 2, 30)
                assert b"second" in server.requests[1].raw
                await handle.cancel()
                with pytest.raises(WorkflowFailureError):
                    await handle.result()
                await eventually(lambda: server.open_connections == 0)


async def test_another_worker_finds_the_images(client, tmp_path):
    with ScriptedServer([RawReply(IMAGE_REPLY), "Done."]) as server:
        request = tp.LLMRequest("Draw.", tools=[tp.ImageGeneration()])
        for _ in range(2):
            async with tp.LLM(
                base_url=server.base_url, profile="openai", artifacts=tmp_path
            ) as llm:
                outcome, history = await run(client, llm, request)
            request = outcome.history.add("Again.")
            assert ENCODED.encode() not in payloads(history)
    assert tp.artifact_refs(request) == {tp.ArtifactRef.of(PNG, "image/png")}
    assert ENCODED.encode() in server.requests[1].raw


async def test_a_history_of_the_first_format_replays():
    history = WorkflowHistory.from_json(
        "stored", (ROOT / "tests/formats/temporal-1.json").read_text()
    )
    replayer = Replayer(
        workflows=[temporal.ToolWorkflow],
        data_converter=temporal.DATA_CONVERTER,
        workflow_runner=temporal.RUNNER,
    )
    assert (await replayer.replay_workflow(history)).replay_failure is None


async def test_200_workflows_survive_the_death_of_a_worker(client, tmp_path):
    """Second calls stream until the kill, so each first call and tool has finished by then."""
    killed, calls = threading.Event(), Counter()

    def script(request):
        n, last = int(request.body["input"][0]["content"]), request.body["input"][-1]
        calls[n, last["type"]] += 1
        if last["type"] == "message":
            return tp.ToolCall("c", "double", {"n": n})
        return RawReply(
            until_killed(frames_of("responses", Reply(f"It is {last['output']}"), True))
        )

    async def until_killed(frames):
        yield b"".join(frames[:5])
        await eventually(killed.is_set, 200)
        yield b"".join(frames[5:])

    config, log = tmp_path / "remote.toml", tmp_path / "tools.log"
    config.write_text(
        f'[temporal]\nmode = "remote"\naddress = "{client.service_client.config.target_host}"'
    )
    with ScriptedServer(script) as server:
        command = [
            sys.executable,
            Path(__file__).with_name("temporal_worker.py"),
            config,
            server.base_url,
            log,
        ]
        workers = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(2)]
        try:
            assert [worker.stdout.readline() for worker in workers] == [b"ready\n"] * 2
            handles = [
                await client.start_workflow(
                    Quick.run, tp.LLMRequest(str(n)), id=f"w{n}", task_queue="shared"
                )
                for n in range(200)
            ]
            await eventually(lambda: len(calls) == 400, 180)
            workers[0].kill()
            workers[0].wait()
            killed.set()
            outcomes = await asyncio.gather(*(handle.result() for handle in handles))
        finally:
            for worker in workers:
                worker.kill()
                worker.communicate()
    assert [outcome.response.text for outcome in outcomes] == [f"It is {2 * n}" for n in range(200)]
    assert sorted(map(int, log.read_text().split())) == list(range(200))
    assert {calls[n, "message"] for n in range(200)} == {1}
    assert {calls[n, "function_call_output"] for n in range(200)} == {1, 2}


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ('binary = "no-such-program"', "Install the Temporal CLI"),
        ('mode = "remote"', "temporal.address"),
        ('mode = "x"', "temporal.mode"),
    ],
)
def test_a_bad_temporal_table_says_what_to_do(tmp_path, table, words):
    (tmp_path / "c.toml").write_text(
        f'[openai]\nbase_url = "http://127.0.0.1:9/v1"\n[temporal]\n{table}'
    )
    result = cli("demo", "--config", tmp_path / "c.toml")
    assert result.returncode == 2 and words in result.stderr
