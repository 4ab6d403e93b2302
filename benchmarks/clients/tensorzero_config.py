"""One model for TensorZero, with its analytics and its database turned off."""

import tempfile
from contextlib import contextmanager

from workload import MODELS

_PROVIDERS = {
    "responses": 'type = "openai"\napi_type = "responses"',
    "chat_completions": 'type = "openai"',
    "messages": 'type = "anthropic"',
}


@contextmanager
def config_file(api, base_url):
    with tempfile.NamedTemporaryFile("w", suffix=".toml") as file:
        file.write(f"""
            [gateway]
            disable_pseudonymous_usage_analytics = true
            observability.enabled = false
            [models."{MODELS[api]}"]
            routing = ["server"]
            [models."{MODELS[api]}".providers.server]
            {_PROVIDERS[api]}
            model_name = "{MODELS[api]}"
            api_base = "{base_url}/"
            api_key_location = "env::KEY"
        """)
        file.flush()
        yield file.name
