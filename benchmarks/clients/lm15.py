import lm15
from lm15.transports import StdlibAsyncTransport
from lm15.types import ToolCallPart

from workload import MODELS, PROMPT, rounds, tools

_CLASSES = {
    "responses": "AsyncOpenAILM",
    "chat_completions": "AsyncOpenAIChatLM",
    "messages": "AsyncAnthropicLM",
}


class Client:
    def __init__(self, api, base_url):
        transport = StdlibAsyncTransport(max_connections=10_000)
        self.lm = getattr(lm15, _CLASSES[api])(
            api_key="key", base_url=base_url, transport=transport
        )
        message, history = lm15.Message, []
        for question, call_id, tool, arguments, result, answer in rounds():
            history += [
                message.user(question),
                message.assistant(ToolCallPart(call_id, tool, arguments)),
            ]
            history += [message.tool(call_id, result), message.assistant(answer)]
        offered = tuple(lm15.FunctionTool(*tool) for tool in tools())
        self.small = lm15.Request(MODELS[api], (message.user(PROMPT),))
        self.long = lm15.Request(MODELS[api], (*history, message.user(PROMPT)), tools=offered)

    async def stream(self, on_delta):
        async for event in self.lm.stream(self.small):
            if event.type == "delta":
                delta = event.delta
                if delta.type == "text" or delta.type == "thinking":
                    on_delta(delta.text)
                elif delta.type == "tool_call":
                    on_delta(delta.input)

    async def call(self, long):
        return (await self.lm.complete(self.long if long else self.small)).text
