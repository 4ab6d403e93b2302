import asyncio
import dataclasses
import json
import os
import shutil
import subprocess
import sys
import threading
import uuid
import zlib
from collections import Counter
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import pytest
from temporalio.api.common.v1 import Payload
from temporalio.client import (
    Client,
    WorkflowFailureError,
    WorkflowHistory,
    WorkflowUpdateFailedError,
)
from temporalio.converter import ExternalStorage, PayloadCodec, StorageDriver, StorageDriverClaim
from temporalio.worker import Replayer

import turnpipe as tp
from strategies import frames_of
from support import PARIS, PNG, ROME, ROOT, WEATHER, cli, eventually, failure_of
from temporal_worker import Impatient, Long, OneCall, Quick, read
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


@asynccontextmanager
async def started(client, llm, *args, functions=TOOLS, kind=temporal.ToolWorkflow, **options):
    name, own = str(uuid.uuid4()), [Long, Impatient]
    async with temporal.create_worker(
        client, llm, functions, task_queue=name, workflows=own, **options
    ):
        yield await client.start_workflow(kind.run, args=args, id=name, task_queue=name)


async def run(client, llm, request="Hi", *args, **options):
    async with started(client, llm, request, *args, **options) as handle:
        return await handle.result(), await handle.fetch_history()


@contextmanager
def two_workers(client, server, folder):
    config = folder / "remote.toml"
    config.write_text(
        f'[temporal]\nmode = "remote"\naddress = "{client.service_client.config.target_host}"'
    )
    program = Path(__file__).with_name("temporal_worker.py")
    command = [sys.executable, program, config, server.base_url, folder / "tools.log"]
    workers = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(2)]
    try:
        assert [worker.stdout.readline() for worker in workers] == [b"ready\n"] * 2
        yield workers
    finally:
        for worker in workers:
            worker.kill()
            worker.communicate()


def results_in(request):
    return [item for item in request.input if isinstance(item, tp.ToolResult)]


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

    log = tmp_path / "tools.log"
    with ScriptedServer(script) as server:
        with two_workers(client, server, tmp_path) as workers:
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


async def test_300_turns_of_12_kb_finish_through_the_death_of_a_worker(client, tmp_path):
    sizes = []

    def script(request):
        server.requests.clear()  # They would fill the memory.
        sizes.append(len(request.raw))
        done = request.raw.count(b"function_call_output")
        if len(sizes) == 250:
            workers[0].kill()
        if done < 300:
            return tp.ToolCall(f"c{done}", "read", {"number": done})
        outputs = [item["output"] for item in request.body["input"] if "output" in item]
        return "Whole." if outputs == [*map(read, range(300))] else "Damaged."

    with ScriptedServer(script) as server, two_workers(client, server, tmp_path) as workers:
        handle = await client.start_workflow(Long.run, 9999, id="long", task_queue="shared")
        assert await handle.result() == "Whole."
    assert len(payloads(await handle.fetch_history())) < 1.5 * sizes[-1]


async def test_before_turn_compacts_with_the_model_and_the_history_replays(client):
    def script(request):
        if request.input[-1] == tp.Message("user", "Sum up."):
            return f"{len(results_in(request))} read"
        return "Done." if len(llm.requests) > 9 else tp.ToolCall("c", "read", {"number": 1})

    llm, events = FakeLLM(script), []
    answer, history = await run(client, llm, 8, functions=[read], kind=Long, on_event=events.append)
    assert (answer, llm.requests[5].input) == ("Done.", (tp.Message("user", "4 read"),))
    ids = [event.id for event in events if isinstance(event, tp.ToolCall)]
    assert len(set(ids)) == len(ids) == 8
    assert ids == [event.call_id for event in events if isinstance(event, tp.ToolResult)]
    options = {"data_converter": temporal.DATA_CONVERTER, "workflow_runner": temporal.RUNNER}
    await Replayer(workflows=[Long], **options).replay_workflow(history)


@pytest.mark.parametrize("parallel", [False, True])
async def test_a_paused_call_waits_for_an_update(client, parallel):
    ran = []

    async def ask(call, run):
        raise tp.Pause

    async def note(call, run):
        ran.append(call.id)
        return await run(call)

    async def waiting(*calls):
        async with asyncio.timeout(30):
            while sorted(await temporal.open_calls(handle), key=lambda c: c.id) != list(calls):
                await asyncio.sleep(0.05)

    llm = FakeLLM([Reply(calls=[PARIS, ROME]), "Done."])
    async with started(
        client, llm, "Hi", {"parallel": parallel}, tool_stages=[ask, note]
    ) as handle:
        await waiting(*[PARIS, ROME][: 1 + parallel])
        assert (await temporal.run_state(handle)).history.open_calls == (PARIS, ROME)
        await temporal.approve(handle, PARIS.id)
        await failure_of(temporal.approve(handle, PARIS.id), WorkflowUpdateFailedError)
        await waiting(ROME)
        await temporal.deny(handle, ROME.id, "Not Rome.")
        outcome = await handle.result()
    assert ran == [PARIS.id] and results_in(outcome.history) == [
        tp.ToolResult(PARIS.id, "sunny"),
        tp.ToolResult(ROME.id, "Not Rome.", is_error=True),
    ]


async def test_the_workflow_takes_the_loops_options(client):
    release = threading.Event()
    llm, request = FakeLLM([*[PARIS] * 21, "Done."]), tp.LLMRequest(["Hi", PARIS, ROME])
    options = {"max_turns": 22, "resume": True, "tool_timeout": 0.5}
    tools = [(WEATHER, lambda _: bool(llm.requests) or release.wait(60))]
    outcome, _ = await run(client, llm, request, options, functions=tools)
    release.set()
    timed_out, skipped, *later = results_in(outcome.history)
    assert "timed out" in timed_out.content and "not run" in skipped.content and len(later) == 21
    for wrong in {"turns": 1}, {"parallel": ["typo"]}:
        error = await failure_of(run(client, llm, "Hi", wrong), WorkflowFailureError)
        assert error.cause.type == "RequestError"


async def test_a_tool_runs_once_however_it_fails(client):
    ran = []

    async def act(how: str):
        ran.append(how)
        if how == "cancelled":
            raise asyncio.CancelledError
        if how == "exit":
            sys.exit(2)
        if how == "slow":
            await asyncio.sleep(60)
        return "x" * 3_000_000

    ways = ["cancelled", "exit", "slow", "huge"]
    llm = FakeLLM([Reply(calls=[tp.ToolCall(how, "act", {"how": how}) for how in ways]), "Done."])
    outcome, _ = await run(client, llm, functions=[act], kind=Impatient)
    assert ran == ways and all(result.is_error for result in results_in(outcome.history))


async def test_usage_counts_the_attempts_that_temporal_retried(client):
    cut = Reply("a b", cut_after=1, usage=tp.Usage(100, 0))
    script = [cut, Reply(calls=[PARIS], usage=tp.Usage(10, 0)), cut, tp.ProviderError("no")]
    async with started(client, FakeLLM(script, api="messages"), "Hi") as handle:
        await failure_of(handle.result(), WorkflowFailureError)
        history, usage = await temporal.run_state(handle)
    assert (len(results_in(history)), usage.input_tokens) == (1, 210)


@pytest.mark.parametrize("max_turns", [1, 2])
async def test_a_history_too_large_to_return_is_read_by_query(client, max_turns):
    llm = FakeLLM([Reply(calls=[PARIS, ROME]), "Done."])
    tools = [(WEATHER, lambda _: "x" * 1_500_000)]
    async with started(client, llm, "Hi", {"max_turns": max_turns}, functions=tools) as handle:
        if max_turns == 1:
            stand_in = (await failure_of(handle.result(), WorkflowFailureError)).cause.details[0]
        else:
            stand_in = (await handle.result()).history
        history, _ = await temporal.run_state(handle)
    assert [len(result.content) for result in results_in(history)] == [1_500_000] * 2
    assert "run_state" in str(await failure_of(llm.invoke(stand_in.add("More.")), tp.RequestError))


class Compression(PayloadCodec):
    async def encode(self, payloads):
        return [Payload(data=zlib.compress(p.SerializeToString())) for p in payloads]

    async def decode(self, payloads):
        return [Payload.FromString(zlib.decompress(p.data)) for p in payloads]


class Memory(StorageDriver):
    def __init__(self):
        self.kept = []

    def name(self):
        return "memory"

    async def store(self, context, payloads):
        self.kept += [payload.SerializeToString() for payload in payloads]
        numbers = range(len(self.kept) - len(payloads), len(self.kept))
        return [StorageDriverClaim({"number": str(number)}) for number in numbers]

    async def retrieve(self, context, claims):
        return [Payload.FromString(self.kept[int(claim.claim_data["number"])]) for claim in claims]


@pytest.mark.parametrize("means", ["payload_codec", "external_storage"])
async def test_a_codec_or_external_storage_lifts_the_size_limit(client, means):
    means = {means: Compression() if means == "payload_codec" else ExternalStorage([Memory()])}
    converter = dataclasses.replace(temporal.DATA_CONVERTER, **means)
    client = Client(**client.config() | {"data_converter": converter})
    tools = [(WEATHER, lambda _: "x" * 3_000_000)]
    outcome, _ = await run(client, FakeLLM([PARIS, "Done."]), functions=tools)
    assert len(results_in(outcome.history)[0].content) == 3_000_000


async def test_a_native_tool_and_a_deferred_schema(client):
    bash = tp.NativeTool("messages", {"type": "bash_20250124", "name": "bash"})
    llm = FakeLLM([tp.ToolCall("c", "bash", {"command": "ls"}), "A file.", "{}"], api="messages")
    request = tp.LLMRequest("Hi", schema={"type": "object", "properties": {}})
    outcome, _ = await run(client, llm, request, functions=[(bash, lambda a: a["command"])])
    assert (results_in(outcome.history)[0].content, outcome.response.text) == ("ls", "{}")
    sent = [(request.tools, request.schema) for request in llm.requests]
    assert sent == [((bash,), None), ((bash,), None), ((), request.schema)]


async def test_a_worker_that_has_not_called_the_model_blots_its_key(client):
    key, history = "made-up-key-0123456789", tp.LLMRequest(["Hi", PARIS])
    llm, functions = FakeLLM(["Done."], api_key=lambda: key), [(WEATHER, lambda _: key)]
    outcome, _ = await run(client, llm, history, {"resume": True}, functions=functions)
    assert "hidden" in results_in(outcome.history)[0].content
