"""Its embedded gateway, with no database. Calls use the blocking client, which costs less."""

from tensorzero import AsyncTensorZeroGateway, TensorZeroGateway

from workload import MODELS, PROMPT, rounds, tools

from .tensorzero_config import config_file


class Client:
    def __init__(self, api, base_url):
        with config_file(api, base_url) as path:
            self.streams = AsyncTensorZeroGateway.build_embedded(
                config_file=path, async_setup=False
            )
            self.calls = TensorZeroGateway.build_embedded(config_file=path)
        history, ask = [], {"role": "user", "content": PROMPT}
        for question, call_id, tool, arguments, result, answer in rounds():
            call = {"type": "tool_call", "id": call_id, "name": tool, "arguments": arguments}
            outcome = {"type": "tool_result", "id": call_id, "name": tool, "result": result}
            history += [
                {"role": "user", "content": question},
                {"role": "assistant", "content": [call]},
                {"role": "user", "content": [outcome]},
                {"role": "assistant", "content": answer},
            ]
        offered = [{"name": n, "description": d, "parameters": p} for n, d, p in tools()]
        options = {"model_name": MODELS[api], "params": {"chat_completion": {"max_tokens": 8192}}}
        self.small = {**options, "input": {"messages": [ask]}}
        self.long = {**options, "input": {"messages": [*history, ask]}, "additional_tools": offered}

    async def stream(self, on_delta):
        async for chunk in await self.streams.inference(**self.small, stream=True):
            for block in chunk.content:
                if block.type == "tool_call":
                    on_delta(block.raw_arguments)
                elif block.type != "unknown":
                    on_delta(block.text or "")

    async def call(self, long):
        return self.calls.inference(**(self.long if long else self.small)).content[0].text
