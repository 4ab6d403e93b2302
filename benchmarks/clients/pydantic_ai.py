"""Its direct model interface, with no agent, on the SDKs with aiohttp."""

from pydantic_ai import messages as m
from pydantic_ai.direct import model_request, model_request_stream
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.tools import ToolDefinition

from workload import MODELS, PROMPT, rounds, tools

from .sdk import sdk_client


def _model(api, client):
    if api == "messages":
        from pydantic_ai.models.anthropic import AnthropicModel
        from pydantic_ai.providers.anthropic import AnthropicProvider

        return AnthropicModel(MODELS[api], provider=AnthropicProvider(anthropic_client=client))
    from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
    from pydantic_ai.providers.openai import OpenAIProvider

    kind = OpenAIResponsesModel if api == "responses" else OpenAIChatModel
    return kind(MODELS[api], provider=OpenAIProvider(openai_client=client))


class Client:
    def __init__(self, api, base_url):
        self.model = _model(api, sdk_client(api, base_url, aiohttp=True))
        self.small, self.long = [m.ModelRequest.user_text_prompt(PROMPT)], []
        for question, call_id, tool, arguments, result, answer in rounds():
            self.long += [
                m.ModelRequest.user_text_prompt(question),
                m.ModelResponse([m.ToolCallPart(tool, arguments, call_id)]),
                m.ModelRequest([m.ToolReturnPart(tool, result, call_id)]),
                m.ModelResponse([m.TextPart(answer)]),
            ]
        self.long += self.small
        offered = [
            ToolDefinition(name=n, description=d, parameters_json_schema=p) for n, d, p in tools()
        ]
        self.tools = ModelRequestParameters(function_tools=offered)

    async def stream(self, on_delta):
        async with model_request_stream(self.model, self.small) as events:
            async for event in events:
                if isinstance(event, m.PartDeltaEvent):
                    delta = event.delta
                    on_delta(
                        getattr(delta, "content_delta", None)
                        or getattr(delta, "args_delta", "")
                        or ""
                    )
                elif isinstance(event, m.PartStartEvent):
                    part = event.part
                    on_delta(getattr(part, "content", None) or getattr(part, "args", "") or "")

    async def call(self, long):
        history, offered = (self.long, self.tools) if long else (self.small, None)
        settings = {"max_tokens": 8192}
        reply = await model_request(
            self.model, history, model_request_parameters=offered, model_settings=settings
        )
        return reply.text
