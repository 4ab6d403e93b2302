"""How known servers differ from the neutral profile."""

from typing import Any

from msgspec import Struct

_FUNCTIONS_ONLY = {"tool_kinds": ("function",)}
_NO_FILES = {"input_modalities": ("text", "image")}
_LOCAL = _FUNCTIONS_ONLY | _NO_FILES
_REFUSES_LONG_PROMPTS = {"long_prompts": "refused"}
_OPENAI = {
    **_REFUSES_LONG_PROMPTS,
    "schema_with_tools": "works",
    "output_modalities": ("text", "image"),
    "hosted_tools": ("web_search", "image_generation"),
    "max_tokens_field": "max_completion_tokens",
}
_ANTHROPIC = {
    **_FUNCTIONS_ONLY,
    **_REFUSES_LONG_PROMPTS,
    "schema_with_tools": "works",
    "output_modalities": ("text",),
    "hosted_tools": ("web_search",),
    "refused_options": ("temperature", "top_p"),
}
_BEARER = {"key_headers": ("authorization",)}
_BEDROCK = {
    **_REFUSES_LONG_PROMPTS,
    "provider": "aws.bedrock",
    "key_variable": "AWS_BEARER_TOKEN_BEDROCK",
    "max_tokens_field": "max_completion_tokens",
}
_VERTEX_MODEL = "publishers/anthropic/models/{model}"

PRESETS: dict[str, dict[str, Any]] = {
    "neutral": {},
    "openai": _OPENAI,
    "anthropic": _ANTHROPIC,
    "azure": {
        **_OPENAI,
        "provider": "azure.ai.openai",
        "key_variable": "AZURE_OPENAI_API_KEY",
        "jwt_as_bearer": True,
    },
    "bedrock": _BEDROCK | _BEARER,
    "bedrockruntime": _BEDROCK,
    "vertex": {**_BEARER, **_REFUSES_LONG_PROMPTS, "provider": "gcp.vertex_ai"},
    "ollama": {
        **_LOCAL,
        "provider": "ollama",
        "tool_choices": ("auto",),
        "schema_with_tools": "disables_tools",
        "long_prompts": "cut",
    },
    "llamacpp": {
        **_LOCAL,
        **_REFUSES_LONG_PROMPTS,
        "provider": "llama.cpp",
        "tool_choices": ("auto", "none", "required"),
        "schema_with_tools": "disables_tools",
        "closes_after_stream": True,
    },
    "vllm": {**_LOCAL, **_REFUSES_LONG_PROMPTS, "provider": "vllm"},
    "lmstudio": {**_LOCAL, "provider": "lmstudio", "tool_choices": ("auto", "none", "required")},
    "openrouter": {
        **_REFUSES_LONG_PROMPTS,
        "provider": "openrouter",
        "effort_field": "reasoning.effort",
        "show_reasoning_field": "reasoning.enabled",
    },
    "groq": {
        **_FUNCTIONS_ONLY,
        **_NO_FILES,
        **_REFUSES_LONG_PROMPTS,
        "provider": "groq",
        "replay_reasoning": "never",
        "show_reasoning_field": "include_reasoning",
    },
    "deepseek": {
        **_FUNCTIONS_ONLY,
        **_NO_FILES,
        **_REFUSES_LONG_PROMPTS,
        "provider": "deepseek",
        "replay_reasoning": "always",
    },
    "mistral": {
        **_FUNCTIONS_ONLY,
        **_REFUSES_LONG_PROMPTS,
        "provider": "mistral_ai",
        "refused_options": ("seed",),
        "call_id_length": 9,
        "assistant_after_results": "OK.",
    },
    "gemini": {
        **_FUNCTIONS_ONLY,
        **_NO_FILES,
        **_REFUSES_LONG_PROMPTS,
        "provider": "gcp.gemini",
        "thinking_only_in_total": True,
        "stand_in_signature": "skip_thought_signature_validator",
    },
}

PER_API: dict[tuple[str, str], dict[str, Any]] = {
    ("azure", "chat_completions"): _NO_FILES,
    ("azure", "messages"): {
        **_ANTHROPIC,
        "provider": "azure.ai.inference",
        "key_variable": "ANTHROPIC_FOUNDRY_API_KEY",
        "key_headers": ("x-api-key", "api-key"),
    },
    ("bedrock", "messages"): _ANTHROPIC,
    ("bedrockruntime", "messages"): _ANTHROPIC,
    ("vertex", "messages"): {
        **_ANTHROPIC,
        "path": f"{_VERTEX_MODEL}:rawPredict",
        "stream_path": f"{_VERTEX_MODEL}:streamRawPredict",
        "headers_in_body": ("anthropic-version",),
        "omit_fields": ("model",),
    },
    ("ollama", "messages"): {"structured_output": "none"},
    ("llamacpp", "responses"): {"structured_output": "none", "replay_reasoning": "always"},
    ("llamacpp", "messages"): {
        "structured_output": "none",
        "tool_choices": ("auto", "required", "named"),
    },
    ("vllm", "responses"): {"replay_reasoning": "always"},
    ("deepseek", "chat_completions"): {"structured_output": "json_object"},
}

# What depends on the path of `base_url`: a preset, its API or None for any, a pattern, the fields.
PER_PATH: list[tuple[str, str | None, str, dict[str, Any]]] = [
    ("azure", None, r"/openai(/deployments/[^/]+)?$", {"key_headers": ("api-key",)}),
    ("azure", "chat_completions", r"/openai$", {"path": "deployments/{model}/chat/completions"}),
]

# The preset that each host selects. A pattern matches a whole name, or the end of a subdomain's.
HOSTS = {
    r"api\.openai\.com": "openai",
    r"(openai|cognitiveservices|services\.ai)\.azure\.com": "azure",
    r"bedrock-mantle\.[\w-]+\.api\.aws": "bedrock",
    r"bedrock-runtime(-fips)?\.[\w-]+\.amazonaws\.com": "bedrockruntime",
    r"([\w-]+-)?aiplatform(\.\w+\.rep)?\.googleapis\.com": "vertex",
    r"api\.anthropic\.com": "anthropic",
    r"openrouter\.ai": "openrouter",
    r"api\.groq\.com": "groq",
    r"api\.deepseek\.com": "deepseek",
    r"api\.mistral\.ai": "mistral",
    r"generativelanguage\.googleapis\.com": "gemini",
}


class Marks(Struct, frozen=True, kw_only=True):
    """How a server that runs on any host shows what it is."""

    server_header: bytes | None = None
    fingerprint_prefix: str | None = None
    # Its reply ids look like this. That is only a hint, which the greeting has to confirm.
    id_pattern: str | None = None
    # It answers `GET /` with this text.
    greeting: bytes | None = None
    # This path, beside the API's root, lists the loaded models and their context windows.
    windows_path: str | None = None


MARKS = {
    "ollama": Marks(
        fingerprint_prefix="fp_ollama",
        id_pattern=r"resp_\d{1,6}|chatcmpl-\d{1,3}",
        greeting=b"Ollama is running",
        windows_path="api/ps",
    ),
    "llamacpp": Marks(server_header=b"llama.cpp"),
    "vllm": Marks(fingerprint_prefix="vllm-"),
}
