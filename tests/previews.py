"""What an LLM would send, for the tests of requests."""

import json
from pathlib import Path

import pytest

import turnpipe as tp
from support import URL, from_environment

CHAT = "chat_completions"


def preview(request, api=CHAT, model="m", stream=False, **options):
    return tp.LLM(model, api=api, **{"base_url": URL} | options).preview(request, stream)


def body_of(request, api=CHAT, model="m", stream=False, **options):
    return json.loads(preview(request, api, model, stream, **options).body)


def objects_in(node):
    if isinstance(node, dict):
        yield node
        node = list(node.values())
    for child in node if isinstance(node, list) else ():
        yield from objects_in(child)


def mcp_tool_lists():
    """The tools of public MCP servers, which may not be redistributed."""
    folder = Path(from_environment("TURNPIPE_CASES", "MCP servers' tools")) / "recorded/mcp_tools"
    if not folder.is_dir():
        pytest.skip("MCP servers' tools: TURNPIPE_CASES has no recorded/mcp_tools")
    lists = {path.stem: json.loads(path.read_bytes())["tools"] for path in folder.glob("*.json")}
    assert len(lists) >= 5
    return {
        server: [tp.Tool(t["name"], t.get("description", ""), t["inputSchema"]) for t in tools]
        for server, tools in lists.items()
    }
