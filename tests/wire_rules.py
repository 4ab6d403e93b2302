"""The ordering and id rules that each API answers with a 400, written apart from the encoders."""

import json
import re


def check_rules(api, body):
    {"responses": _responses, "chat_completions": _chat, "messages": _messages}[api](body)


def _name(name):
    assert re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name)


def _responses(body):
    waiting, items = set(), body["input"]
    for item, following in zip(items, [*items[1:], {"role": "user"}], strict=True):
        if item["type"] == "reasoning":
            assert item["encrypted_content"] and "summary" in item
            assert (
                following.get("role") != "user" and "output" not in following.get("type", "")[-6:]
            )
        elif item["type"] in ("function_call", "custom_tool_call"):
            _name(item["name"])
            assert 1 <= len(item["call_id"]) <= 64 and item["call_id"] not in waiting
            assert isinstance(json.loads(item.get("arguments", "{}")), dict)
            waiting.add(item["call_id"])
        elif item["type"] in ("function_call_output", "custom_tool_call_output"):
            waiting.remove(item["call_id"])
        elif item.get("role") == "user":
            assert not waiting
    assert not waiting


def _chat(body):
    waiting = set()
    for message in body["messages"]:
        if message["role"] == "tool":
            assert isinstance(message["content"], str)
            waiting.remove(message["tool_call_id"])
            continue
        assert not waiting
        assert message.get("content") or message.get("tool_calls")
        for call in message.get("tool_calls", ()):
            if call["type"] == "function":
                _name(call["function"]["name"])
                assert isinstance(json.loads(call["function"]["arguments"]), dict)
            assert call["id"] not in waiting
            waiting.add(call["id"])
    assert not waiting


def _messages(body):
    waiting, seen, role = [], set(), None
    for message in body["messages"]:
        blocks = message["content"]
        assert blocks and message["role"] != role
        assert message["role"] != "system" or role == "user"
        assert role != "system" or message["role"] == "assistant"
        role = message["role"]
        assert sorted(b.get("tool_use_id") for b in blocks[: len(waiting)]) == sorted(waiting)
        assert all(block["type"] != "tool_result" for block in blocks[len(waiting) :])
        assert all(block["text"].strip() for block in blocks if block["type"] == "text")
        assert "thinking" not in blocks[-1]["type"]
        waiting = [block["id"] for block in blocks if block["type"] == "tool_use"]
        for call_id in waiting:
            assert re.fullmatch(r"[A-Za-z0-9_-]+", call_id) and call_id not in seen
            seen.add(call_id)
    assert not waiting
