import turnpipe as tp
from workload import MODELS, PROMPT, rounds, tools


def large_request(count=50):
    items = []
    for question, call_id, tool, arguments, result, answer in rounds(count):
        items += [tp.Message("user", question), tp.ToolCall(call_id, tool, arguments)]
        items += [tp.ToolResult(call_id, result), tp.Message("assistant", answer)]
    return tp.LLMRequest([*items, PROMPT], tools=[tp.Tool(*tool) for tool in tools()])


class Client:
    def __init__(self, api, base_url, **options):
        self.llm = tp.LLM(MODELS[api], api=api, base_url=base_url, api_key_env="KEY", **options)
        self.small, self.large = tp.LLMRequest(PROMPT), large_request()

    async def stream(self, on_delta):
        async with self.llm.stream(self.small) as events:
            async for event in events:
                kind = type(event)
                if kind is tp.TextDelta or kind is tp.ReasoningDelta:
                    on_delta(event.text)
                elif kind is tp.ToolCallDelta:
                    on_delta(event.fragment)

    async def call(self, large):
        return (await self.llm.invoke(self.large if large else self.small)).text
