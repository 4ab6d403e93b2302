"""An MCP server on stdio, made with the official package. It lists its tools two to a page."""

import base64

import anyio
from mcp import stdio_server, types
from mcp.server.lowlevel import Server

PNG = base64.b64encode(b"\x89PNG\r\n\x1a\n" + b"\0" * 8).decode()
SCHEMA = {"type": "object", "properties": {"text": {"type": "string"}}}


def text(words):
    return types.TextContent(text=words)


def blob(uri, data, mime_type):
    encoded = base64.b64encode(data).decode()
    contents = types.BlobResourceContents(uri=uri, blob=encoded, mime_type=mime_type)
    return types.EmbeddedResource(resource=contents)


RESULTS = {
    "shots.take": {"content": [text("Home"), types.ImageContent(data=PNG, mime_type="image/png")]},
    "resources": {
        "content": [
            types.EmbeddedResource(resource=types.TextResourceContents(uri="a://1", text="One")),
            blob("a://2", b"Two", "text/plain"),
            blob("a://3", b"\0\xff", "application/zip"),
            types.ResourceLink(uri="a://4", name="four"),
        ]
    },
    "fail": {"content": [text("No such row.")], "is_error": True},
    "structured": {"content": [], "structured_content": {"rows": 2}},
}
NAMES = ["echo", *RESULTS, "hang"]


async def list_tools(context, params):
    start = int(params.cursor) if params and params.cursor else 0
    tools = [types.Tool(name=name, input_schema=SCHEMA) for name in NAMES[start : start + 2]]
    cursor = str(start + 2) if start + 2 < len(NAMES) else None
    return types.ListToolsResult(tools=tools, next_cursor=cursor)


async def call_tool(context, params):
    if params.name == "hang":
        await anyio.sleep_forever()
    echo = {"content": [text(f"echo: {params.arguments}")]}
    return types.CallToolResult(**RESULTS.get(params.name, echo))


async def main():
    server = Server("test", on_list_tools=list_tools, on_call_tool=call_tool)
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


if __name__ == "__main__":
    anyio.run(main)
