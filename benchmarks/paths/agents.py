"""The tool loop: many functions, many calls in a turn, an MCP server's tools, and a durable run."""

import asyncio
import os
import shutil
import sys
import tempfile
import uuid
from functools import partial

from mcp import Client
from mcp.server import MCPServer

import turnpipe as tp
from clients.turnpipe import tool_0
from turnpipe import mcp, temporal
from turnpipe.testing import FakeLLM, Reply
from workload import PROMPT, RESULT

from . import ANSWER, Path, connector, least_ms, with_llm


def functions(count):
    def make(number):
        def read(text: str, limit: int = 80) -> str:
            """Reads part of the project."""
            return RESULT

        read.__name__ = f"tool_{number}"
        return read

    return [make(number) for number in range(count)]


def offering(origin, count):
    offered = functions(count)

    async def work(llm):
        return (await tp.run_tools(llm, PROMPT, offered)).response

    return with_llm(origin, work)


async def one_turn(count, offered=(tool_0,), **options):
    """CPU ms for a run in which a fake model makes that many calls at once, and then answers."""
    calls = [tp.ToolCall(f"call_{n}", "tool_0", {"text": PROMPT}) for n in range(count)]

    async def work():
        llm = FakeLLM([Reply(calls=calls), ANSWER])
        history = (await tp.run_tools(llm, PROMPT, offered, **options)).history
        results = [item for item in history.input if isinstance(item, tp.ToolResult)]
        assert len(results) == count and not any(result.is_error for result in results)

    return await least_ms(work)


async def pass_on(call, run):
    return await run(call)


async def over_mcp(work, tool_count):
    """The MCP server runs in this process, so its CPU counts too."""
    server = MCPServer("benchmark", log_level="ERROR")
    for function in functions(tool_count):
        server.add_tool(function)
    async with Client(server) as session:
        return await work(session)


def listing_mcp_tools(count):
    async def work(session):
        assert len(await mcp.tools(session)) == count

    return asyncio.run(over_mcp(lambda session: least_ms(partial(work, session)), count))


def calling_mcp_tools(count):
    async def work(session):
        return await one_turn(count, await mcp.tools(session))

    return asyncio.run(over_mcp(work, 1))


async def durable_run(origin, binary, turns):
    """The CPU of the worker and the client, which share this process. Temporal's is left out."""
    llm = connector(origin)(f"text-{turns}-agent").llm
    with tempfile.NamedTemporaryFile("w", suffix=".toml") as config:
        print(f"[temporal]\nbinary = '{os.path.abspath(binary)}'", file=config, flush=True)
        async with (
            llm,
            temporal.connect(config.name) as client,
            temporal.create_worker(client, llm, [tool_0]),
        ):

            async def work():
                outcome = await client.execute_workflow(
                    temporal.ToolWorkflow.run,
                    args=[PROMPT, {"max_turns": turns + 1}],
                    id=str(uuid.uuid4()),
                    task_queue="turnpipe",
                )
                assert outcome.response.text == ANSWER

            return await least_ms(work)


def paths(origin):
    yield Path("`run_tools`, after its first run", 50, "functions", partial(offering, origin))
    for name, options in {
        "Tool calls in one turn": {},
        "With three tool stages": {"tool_stages": [pass_on] * 3},
        "With `parallel=True`": {"parallel": True},
        "To a sync function": {"offered": functions(1)},
    }.items():
        yield Path(name, 100, "calls", lambda n, o=options: asyncio.run(one_turn(n, **o)))
    yield Path("To an MCP tool, with its server", 100, "calls", calling_mcp_tools)
    yield Path("Listing MCP tools, with their server", 50, "tools", listing_mcp_tools)
    if binary := os.environ.get("TEMPORAL_BIN") or shutil.which("temporal"):
        durable = partial(durable_run, origin, binary)
        yield Path("A durable run", 10, "turns", lambda turns: asyncio.run(durable(turns)))
    else:
        print("The durable run needs `temporal` on PATH, or TEMPORAL_BIN.", file=sys.stderr)
