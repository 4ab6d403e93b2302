import os

os.environ["AIOHTTP_CONNECTOR_LIMIT"] = os.environ["AIOHTTP_CONNECTOR_LIMIT_PER_HOST"] = "10000"

import litellm

from workload import MODELS

from . import bodies


class Client:
    def __init__(self, api, base_url):
        self.responses = api == "responses"
        self.create = litellm.aresponses if self.responses else litellm.acompletion
        vendor = "anthropic" if api == "messages" else "openai"
        base = base_url.removesuffix("/v1") if api == "messages" else base_url
        options = {"model": f"{vendor}/{MODELS[api]}", "api_base": base, "api_key": "key"}
        body = bodies.responses if self.responses else bodies.chat_completions
        self.bodies = [options | body(long) for long in (0, 1)]

    async def stream(self, on_delta):
        async for event in await self.create(**self.bodies[0], stream=True):
            if not self.responses:
                bodies.read_chunk(event, on_delta)
            elif event.type.endswith(".delta"):
                on_delta(event.delta)

    async def call(self, long):
        reply = await self.create(**self.bodies[long])
        return reply.output_text if self.responses else reply.choices[0].message.content
