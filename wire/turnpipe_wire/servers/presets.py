"""How known servers differ from the neutral profile."""

from typing import Any

_FUNCTIONS_ONLY = {"tool_kinds": ("function",)}
_NO_FILES = {"input_modalities": ("text", "image")}
_LOCAL = _FUNCTIONS_ONLY | _NO_FILES
_OPENAI = {
    "output_modalities": ("text", "image"),
    "hosted_tools": ("web_search", "image_generation"),
    "max_tokens_field": "max_completion_tokens",
}

PRESETS: dict[str, dict[str, Any]] = {
    "neutral": {},
    "openai": _OPENAI,
    "azure": {**_OPENAI, "provider": "azure.ai.openai"},
    "anthropic": {
        **_FUNCTIONS_ONLY,
        "hosted_tools": ("web_search",),
        "refused_options": ("temperature", "top_p"),
    },
    "ollama": {**_LOCAL, "provider": "ollama", "tool_choices": ("auto",)},
    "llamacpp": {**_LOCAL, "provider": "llama.cpp", "tool_choices": ("auto", "none", "required")},
    "vllm": {**_LOCAL, "provider": "vllm"},
    "lmstudio": {**_LOCAL, "provider": "lmstudio", "tool_choices": ("auto", "none", "required")},
    "openrouter": {
        "provider": "openrouter",
        "effort_field": "reasoning.effort",
        "show_reasoning_field": "reasoning.enabled",
    },
    "groq": {
        **_FUNCTIONS_ONLY,
        **_NO_FILES,
        "provider": "groq",
        "replay_reasoning": "never",
        "show_reasoning_field": "include_reasoning",
    },
    "deepseek": {
        **_FUNCTIONS_ONLY,
        **_NO_FILES,
        "provider": "deepseek",
        "replay_reasoning": "always",
    },
    "mistral": {
        **_FUNCTIONS_ONLY,
        "provider": "mistral_ai",
        "refused_options": ("seed",),
        "call_id_length": 9,
        "assistant_after_results": "OK.",
    },
    "gemini": {
        **_FUNCTIONS_ONLY,
        **_NO_FILES,
        "provider": "gcp.gemini",
        "stand_in_signature": "skip_thought_signature_validator",
    },
}

PER_API: dict[tuple[str, str], dict[str, Any]] = {
    ("azure", "chat_completions"): _NO_FILES,
    ("ollama", "messages"): {"structured_output": "none"},
    ("llamacpp", "responses"): {"structured_output": "none", "replay_reasoning": "always"},
    ("llamacpp", "messages"): {
        "structured_output": "none",
        "tool_choices": ("auto", "required", "named"),
    },
    ("vllm", "responses"): {"replay_reasoning": "always"},
    ("deepseek", "chat_completions"): {"structured_output": "json_object"},
}

# By their Server header. They promise keep-alive, and then close just after a stream.
CLOSE_AFTER_STREAMS = frozenset({b"llama.cpp"})

# A host matches its own name and any subdomain.
HOSTS = {
    "api.openai.com": "openai",
    "openai.azure.com": "azure",
    "api.anthropic.com": "anthropic",
    "openrouter.ai": "openrouter",
    "api.groq.com": "groq",
    "api.deepseek.com": "deepseek",
    "api.mistral.ai": "mistral",
    "generativelanguage.googleapis.com": "gemini",
}
