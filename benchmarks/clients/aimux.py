"""arcships-aimux by its native methods, which take JSON that is made once."""

import json

import aimux

from workload import MODELS, PROMPT, rounds, tools

from .threads import BlockingClient


class Client(BlockingClient):
    def __init__(self, api, base_url):
        make = aimux.anthropic if api == "messages" else aimux.openai
        self.model = make("key", MODELS[api], base_url)
        history = []
        for question, call_id, tool, arguments, result, answer in rounds():
            named = {"tool_call_id": call_id, "tool_name": tool}
            history += [
                {"role": "user", "content": question},
                {
                    "role": "assistant",
                    "content": [{"type": "tool_call", **named, "input": arguments}],
                },
                {"role": "tool", "content": [{"type": "tool_result", **named, "result": result}]},
                {"role": "assistant", "content": answer},
            ]
        history.append({"role": "user", "content": PROMPT})
        offered = [
            {"type": "function", "name": n, "description": d, "input_schema": p}
            for n, d, p in tools()
        ]
        self.small = json.dumps(PROMPT), None
        self.long = json.dumps({"prompt": history}), json.dumps({"tools": offered})

    def read_stream(self, on_delta):
        for text in self.model.stream_text(*self.small):
            part = json.loads(text)
            if found := (
                part.get("TextDelta") or part.get("ReasoningDelta") or part.get("ToolInputDelta")
            ):
                on_delta(found["delta"])

    async def call(self, long):
        return json.loads(self.model.generate_text(*(self.long if long else self.small)))["text"]
