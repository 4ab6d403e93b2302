"""Its native clients, which take and give each API's own JSON as dicts."""

import f3dx

from workload import MODELS

from . import bodies
from .threads import BlockingClient


class Client(BlockingClient):
    def __init__(self, api, base_url):
        self.is_messages = api == "messages"
        make = f3dx.Anthropic if self.is_messages else f3dx.OpenAI
        base = base_url.removesuffix("/v1") if self.is_messages else base_url
        self.client = make(api_key="key", base_url=base, http2=False)
        self.bodies = [{"model": MODELS[api], **getattr(bodies, api)(long)} for long in (0, 1)]

    def read_stream(self, on_delta):
        if self.is_messages:
            for event in self.client.messages_create_stream(self.bodies[0]):
                if delta := event.get("delta"):
                    text = delta.get("text") or delta.get("thinking") or delta.get("partial_json")
                    on_delta(text or "")
            return
        for chunk in self.client.chat_completions_create_stream(self.bodies[0]):
            if choices := chunk["choices"]:
                delta = choices[0]["delta"]
                if text := delta.get("content") or delta.get("reasoning_content"):
                    on_delta(text)
                elif calls := delta.get("tool_calls"):
                    on_delta(calls[0]["function"].get("arguments") or "")

    async def call(self, long):
        if self.is_messages:
            return self.client.messages_create(self.bodies[long])["content"][0]["text"]
        reply = self.client.chat_completions_create(self.bodies[long])
        return reply["choices"][0]["message"]["content"]
