"""Its native request type, made once, so that no call converts Python values."""

import json

from liter_llm import _internal_bindings as native

from workload import MODELS

from . import bodies


class Client:
    def __init__(self, api, base_url):
        model = ("anthropic/" if api == "messages" else "") + MODELS[api]
        self.client = native.create_client("key", base_url, max_retries=0, model_hint=model)
        self.is_responses = api == "responses"
        kind = native.CreateResponseRequest if self.is_responses else native.ChatCompletionRequest
        body = bodies.responses if self.is_responses else bodies.chat_completions
        self.requests = [kind.from_json(json.dumps({"model": model, **body(n)})) for n in (0, 1)]

    async def stream(self, on_delta):
        async for chunk in self.client.chat_stream(self.requests[0]):
            # Each read of an attribute copies it out of Rust, so each is read once.
            if choices := chunk.choices:
                delta = choices[0].delta
                if text := delta.content or delta.reasoning_content:
                    on_delta(text)
                elif calls := delta.tool_calls:
                    on_delta(calls[0].function.arguments or "")

    async def call(self, long):
        if self.is_responses:
            reply = await self.client.create_response(self.requests[long])
            return json.loads(reply.output[0].content)["content"][0]["text"]
        return (await self.client.chat(self.requests[long])).choices[0].message.text()
