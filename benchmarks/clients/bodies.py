"""The small and the long request as each API's own parameters, for clients that take those."""

import json

from workload import PROMPT, rounds, tools

ASK = {"role": "user", "content": PROMPT}


def chat_completions(long):
    if not long:
        return {"messages": [ASK]}
    messages = []
    for question, call_id, tool, arguments, result, answer in rounds():
        function = {"name": tool, "arguments": json.dumps(arguments)}
        call = {"id": call_id, "type": "function", "function": function}
        messages += [
            {"role": "user", "content": question},
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call_id, "content": result},
            {"role": "assistant", "content": answer},
        ]
    functions = [{"name": n, "description": d, "parameters": p} for n, d, p in tools()]
    offered = [{"type": "function", "function": function} for function in functions]
    return {"messages": [*messages, ASK], "tools": offered}


def responses(long):
    if not long:
        return {"input": [ASK]}
    items = []
    for question, call_id, tool, arguments, result, answer in rounds():
        call = {"call_id": call_id, "name": tool, "arguments": json.dumps(arguments)}
        items += [
            {"role": "user", "content": question},
            {"type": "function_call", **call},
            {"type": "function_call_output", "call_id": call_id, "output": result},
            {"role": "assistant", "content": answer},
        ]
    offered = [
        {"type": "function", "name": n, "description": d, "parameters": p} for n, d, p in tools()
    ]
    return {"input": [*items, ASK], "tools": offered}


def messages(long):
    if not long:
        return {"max_tokens": 8192, "messages": [ASK]}
    turns = []
    for question, call_id, tool, arguments, result, answer in rounds():
        call = {"type": "tool_use", "id": call_id, "name": tool, "input": arguments}
        outcome = {"type": "tool_result", "tool_use_id": call_id, "content": result}
        turns += [
            {"role": "user", "content": question},
            {"role": "assistant", "content": [call]},
            {"role": "user", "content": [outcome]},
            {"role": "assistant", "content": answer},
        ]
    offered = [{"name": n, "description": d, "input_schema": p} for n, d, p in tools()]
    return {"max_tokens": 8192, "messages": [*turns, ASK], "tools": offered}


def read_chunk(chunk, on_delta):
    """One Chat Completions chunk, as the SDK and litellm both model it."""
    if chunk.choices:
        delta = chunk.choices[0].delta
        if delta.content:
            on_delta(delta.content)
        elif delta.tool_calls:
            on_delta(delta.tool_calls[0].function.arguments or "")
        elif reasoning := getattr(delta, "reasoning_content", None):
            on_delta(reasoning)
