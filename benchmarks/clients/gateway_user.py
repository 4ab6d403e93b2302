"""The client of every gateway. A gateway has one upstream URL, so the prompt names the scenario."""

import turnpipe as tp
from workload import MODELS

from . import turnpipe


class Client(turnpipe.Client):
    def __init__(self, api, base_url):
        root, scenario, _ = base_url.rsplit("/", 2)
        prefix = "tensorzero::model_name::" if root.endswith("/openai") else ""
        model = prefix + MODELS["messages"]
        options = {"api": "chat_completions", "api_key_env": "KEY", "max_output_tokens": 8192}
        self.llm = tp.LLM(model, base_url=f"{root}/v1", **options)
        self.small, self.long = tp.LLMRequest(scenario), turnpipe.long_request(prompt=scenario)
