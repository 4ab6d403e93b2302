"""A client from a config file's `[temporal]` table, and a worker that is set up for turnpipe."""

import asyncio
import os
import shutil
import uuid
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace
from temporalio.client import Client, WorkflowFailureError
from temporalio.testing import WorkflowEnvironment
from temporalio.worker import Worker
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner, SandboxRestrictions

from turnpipe_wire.errors import ConfigError, TurnpipeError
from turnpipe_wire.values.request import LLMRequest, as_request

from ..config.file import read_toml
from ..config.options import converted, refuse_unknown_keys
from ..llm import LLM
from ..tools.loop import RunDone
from ..tools.toolbox import ToolFunction, ToolStage
from .activities import Activities, OnEvent
from .conversations import run_state
from .converter import DATA_CONVERTER, HISTORY_LEFT_OUT
from .workflows import ToolWorkflow

# Temporal's sandbox would import these again for each run, and make classes of its own.
RUNNER = SandboxedWorkflowRunner(
    restrictions=SandboxRestrictions.default.with_passthrough_modules(
        "turnpipe", "turnpipe_stages", "turnpipe_wire", "msgspec"
    )
)


class _Settings(Struct):
    mode: Literal["embedded", "remote"] = "embedded"
    namespace: str = "default"
    binary: str = "temporal"
    database: str | None = None
    address: str | None = None
    tls: bool = False
    api_key_env: str | None = None


@asynccontextmanager
async def connect(config: str | os.PathLike[str]) -> AsyncIterator[Client]:
    """A client of an existing cluster, or of an embedded server that lives as long as the block."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        raise ConfigError("durable runs need asyncio, as Temporal's client does") from None
    table = read_toml(config).get("temporal")
    if not isinstance(table, dict):
        raise ConfigError(f"{config} has no [temporal] table")
    refuse_unknown_keys(table, _Settings.__struct_fields__, "temporal")
    settings: _Settings = converted(table, _Settings, "temporal")
    if settings.mode == "remote":
        yield await _remote(settings)
    else:
        async with await _embedded(settings, Path(config).parent) as server:
            yield server.client


def create_worker(
    client: Client,
    llm: LLM,
    functions: Iterable[ToolFunction] = (),
    *,
    task_queue: str = "turnpipe",
    workflows: Sequence[type] = (),
    activities: Sequence[Any] = (),
    on_event: OnEvent | None = None,
    tool_stages: Iterable[ToolStage] = (),
    **worker_options: Any,
) -> Worker:
    """A worker for `ToolWorkflow` and your own. The client needs `DATA_CONVERTER`."""
    worker_options.setdefault("workflow_runner", RUNNER)
    return Worker(
        client,
        task_queue=task_queue,
        workflows=[ToolWorkflow, *workflows],
        activities=[
            *Activities(llm, functions, on_event, tool_stages=tool_stages).all,
            *activities,
        ],
        **worker_options,
    )


async def run_workflow_once(
    config: str | os.PathLike[str],
    llm: LLM,
    request: LLMRequest | str,
    functions: Iterable[ToolFunction] = (),
    on_event: OnEvent | None = None,
) -> RunDone:
    """Connect, start a worker with a queue of its own, and run one `ToolWorkflow` to its end."""
    name = f"turnpipe-{uuid.uuid4()}"
    async with (
        connect(config) as client,
        create_worker(client, llm, functions, task_queue=name, on_event=on_event),
    ):
        handle = await client.start_workflow(
            ToolWorkflow.run, as_request(request), id=name, task_queue=name
        )
        try:
            outcome: RunDone = await handle.result()
        except WorkflowFailureError as error:
            cause: BaseException = error
            while cause.__cause__:
                cause = cause.__cause__
            failure = TurnpipeError(f"the workflow failed: {cause}")
            failure.history, failure.usage = await run_state(handle)
            raise failure from error
        if outcome.history == HISTORY_LEFT_OUT:
            return replace(outcome, history=(await run_state(handle)).history)
        return outcome


async def _remote(settings: _Settings) -> Client:
    if not settings.address:
        raise ConfigError('temporal.address is needed with mode = "remote", as host:port')
    key = None
    if settings.api_key_env and not (key := os.environ.get(settings.api_key_env, "").strip()):
        raise ConfigError("temporal.api_key_env names a variable that is not set")
    try:
        return await Client.connect(
            settings.address,
            namespace=settings.namespace,
            tls=settings.tls or bool(key),
            api_key=key,
            data_converter=DATA_CONVERTER,
        )
    except (RuntimeError, ValueError) as error:
        raise ConfigError(f"temporal.address: cannot connect: {error}") from None


async def _embedded(settings: _Settings, folder: Path) -> WorkflowEnvironment:
    if settings.address:
        raise ConfigError('temporal.address is only for mode = "remote"')
    beside_config = str((folder / Path(settings.binary).expanduser()).absolute())
    binary = shutil.which(beside_config if os.path.dirname(settings.binary) else settings.binary)
    if binary is None:
        raise ConfigError(
            f"temporal.binary: {settings.binary!r} was not found. Install the Temporal CLI "
            "(`brew install temporal`, or see https://docs.temporal.io/cli), then put it on PATH "
            "or name it in temporal.binary"
        )
    try:
        return await WorkflowEnvironment.start_local(
            namespace=settings.namespace,
            data_converter=DATA_CONVERTER,
            dev_server_existing_path=binary,
            dev_server_database_filename=settings.database and str(folder / settings.database),
            dev_server_log_level="never",
        )
    except RuntimeError as error:
        raise ConfigError(f"temporal.binary: {binary} did not start: {error}") from None
