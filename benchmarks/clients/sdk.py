"""The official SDKs by their cheapest route: raw events, with nothing accumulated."""

import importlib

from workload import MODELS

from . import bodies


def sdk_client(api, base_url, aiohttp):
    sdk = importlib.import_module("anthropic" if api == "messages" else "openai")
    limits = type(sdk.DEFAULT_CONNECTION_LIMITS)(
        max_connections=10_000, max_keepalive_connections=1000
    )
    http = (sdk.DefaultAioHttpClient if aiohttp else sdk.DefaultAsyncHttpxClient)(limits=limits)
    options = {"api_key": "key", "max_retries": 0, "http_client": http, "timeout": 600}
    if api == "messages":
        return sdk.AsyncAnthropic(base_url=base_url.removesuffix("/v1"), **options)
    return sdk.AsyncOpenAI(base_url=base_url, **options)


class Client:
    aiohttp = False

    def __init__(self, api, base_url):
        client = sdk_client(api, base_url, self.aiohttp)
        self.api = api
        resource = client.chat.completions if api == "chat_completions" else getattr(client, api)
        self.create = resource.create
        self.bodies = [{"model": MODELS[api], **getattr(bodies, api)(long)} for long in (0, 1)]

    async def stream(self, on_delta):
        async with await self.create(**self.bodies[0], stream=True) as events:
            if self.api == "chat_completions":
                async for chunk in events:
                    bodies.read_chunk(chunk, on_delta)
            elif self.api == "responses":
                async for event in events:
                    if event.type.endswith(".delta"):
                        on_delta(event.delta)
            else:
                async for event in events:
                    if event.type == "content_block_delta" and (key := _KEYS.get(event.delta.type)):
                        on_delta(getattr(event.delta, key))

    async def call(self, long):
        reply = await self.create(**self.bodies[long])
        if self.api == "chat_completions":
            return reply.choices[0].message.content
        return reply.output_text if self.api == "responses" else reply.content[0].text


_KEYS = {"text_delta": "text", "thinking_delta": "thinking", "input_json_delta": "partial_json"}
