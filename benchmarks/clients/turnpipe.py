"""turnpipe with its default settings. The release that it is compared with runs this file too."""

import os

import turnpipe as tp
from workload import MODELS, PROMPT, RESULT, rounds, tools


def image(size):
    return tp.Image(b"\x89PNG\r\n\x1a\n" + os.urandom(size))


async def tool_0(text: str) -> str:
    """Finds the file that holds some text, and returns it."""
    return RESULT


def long_request(count=50, prompt=PROMPT):
    items = []
    for question, call_id, tool, arguments, result, answer in rounds(count):
        items += [tp.Message("user", question), tp.ToolCall(call_id, tool, arguments)]
        items += [tp.ToolResult(call_id, result), tp.Message("assistant", answer)]
    return tp.LLMRequest([*items, prompt], tools=[tp.Tool(*tool) for tool in tools()])


class Client:
    def __init__(self, api, base_url, **options):
        self.llm = tp.LLM(MODELS[api], api=api, base_url=base_url, api_key_env="KEY", **options)
        self.small, self.long = tp.LLMRequest(PROMPT), long_request()

    async def stream(self, on_delta):
        async with self.llm.stream(self.small) as events:
            async for event in events:
                kind = type(event)
                if kind is tp.TextDelta or kind is tp.ReasoningDelta:
                    on_delta(event.text)
                elif kind is tp.ToolCallDelta:
                    on_delta(event.fragment)

    async def call(self, long):
        return (await self.llm.invoke(self.long if long else self.small)).text

    def opening(self, images):
        """The images are new each time, so that each conversation pays for encoding them."""
        parts = [PROMPT, *(image(300_000) for _ in range(images))]
        return tp.LLMRequest(tp.Message("user", parts if images else PROMPT))

    async def converse(self, request, turns, **options):
        run = tp.run_tools(self.llm, request, [tool_0], max_turns=turns + 1, **options)
        async with run as events:
            return "".join([event.text async for event in events if type(event) is tp.TextDelta])
