import sys
from contextlib import asynccontextmanager

import mcp
import pytest
from mcp.server.lowlevel import Server

import turnpipe as tp
import turnpipe.mcp
from mcp_server import NAMES
from support import PNG, ROOT
from turnpipe.testing import FakeLLM, Reply

SERVER = mcp.StdioServerParameters(command=sys.executable, args=[f"{ROOT}/tests/mcp_server.py"])


@asynccontextmanager
async def bare_session(server):
    async with mcp.stdio_client(server) as streams, mcp.ClientSession(*streams) as session:
        await session.initialize()
        yield session


@pytest.mark.parametrize(
    ("anyio_backend", "connect"), [("asyncio", mcp.Client), ("trio", bare_session)]
)
async def test_a_stdio_servers_tools_and_each_kind_of_result(anyio_backend, connect):
    calls = [tp.ToolCall(name, f"my.{name}", {"text": None}) for name in ["hang", *NAMES[:-1]]]
    llm = FakeLLM([Reply(calls=calls), "Done."])
    async with connect(SERVER) as session:
        tools = await turnpipe.mcp.tools(session, prefix="my.")
        outcome = await tp.run_tools(llm, "Go.", tools, tool_timeout=1)
    assert [tool.name for tool in llm.requests[0].tools] == [f"my.{name}" for name in NAMES]
    hang, echo, shot, resources, fail, structured = outcome.history.input[7:-1]
    assert hang.is_error and "timed out" in hang.content
    assert echo == tp.ToolResult("echo", "echo: {}")
    assert shot.content == ("Home", tp.Image(PNG))
    assert resources.content.splitlines() == [
        *("Resource a://1:", "One", "Resource a://2:", "Two", "Resource a://3:"),
        "[2 bytes of application/zip, which cannot be shown]",
        '{"name":"four","uri":"a://4","type":"resource_link"}',
    ]
    assert fail == tp.ToolResult("fail", "No such row.", is_error=True)
    assert structured.content == '{"rows":2}'


async def test_a_list_that_never_ends_is_an_error():
    async def list_tools(context, params):
        return mcp.types.ListToolsResult(tools=[], next_cursor="again")

    async with mcp.Client(Server("loop", on_list_tools=list_tools)) as client:
        with pytest.raises(tp.TurnpipeError, match="never ends"):
            await turnpipe.mcp.tools(client)
