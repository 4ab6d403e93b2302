"""How known servers differ from the neutral profile."""

from typing import Any

from msgspec import Struct

_FUNCTIONS_ONLY = {"tool_kinds": ("function",)}
_NO_FILES = {"input_modalities": ("text", "image")}
_NO_FILE_IDS = {"media_sources": ("data", "url")}
_WEB_IMAGES = {"image_types": ("image/jpeg", "image/png", "image/gif", "image/webp")}
_LOCAL = {**_FUNCTIONS_ONLY, **_NO_FILES, **_NO_FILE_IDS, "media_in_results": False}
# These servers render the model's own chat template, which may raise an error over the roles.
_TEMPLATES = {**_LOCAL, "late_system_messages": "as_user", "alternating_roles": True}
_STATELESS = {"native_tools": False, "refused_fields": ("previous_response_id", "conversation")}
_SYSTEM_FIRST = {"late_system_messages": "first"}
_REFUSES_LONG_PROMPTS = {"long_prompts": "refused"}
_OPENAI = {
    **_WEB_IMAGES,
    "schema_dialect": "openai",
    "cache_key_field": "prompt_cache_key",
    **_REFUSES_LONG_PROMPTS,
    "schema_with_tools": "works",
    "output_modalities": ("text", "image"),
    "hosted_tools": ("web_search", "image_generation"),
    "max_tokens_field": "max_completion_tokens",
}
_ANTHROPIC = {
    "max_image_bytes": 5 * 2**20 * 3 // 4,  # This is 5 MiB of base64.
    **_WEB_IMAGES,
    "schema_dialect": "anthropic",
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
        "schema_dialect": "azure",
        "cache_key_field": None,
        "key_variable": "AZURE_OPENAI_API_KEY",
        "jwt_as_bearer": True,
    },
    "bedrock": _BEDROCK | _BEARER,
    "bedrockruntime": _BEDROCK | {"counts_tokens": False},
    "vertex": {**_BEARER, **_REFUSES_LONG_PROMPTS, "provider": "gcp.vertex_ai"},
    "ollama": {
        **_LOCAL,
        **_STATELESS,
        "provider": "ollama",
        "schema_dialect": "ollama",
        "media_sources": ("data",),
        "image_types": ("image/jpeg", "image/png", "image/webp"),
        "counts_tokens": False,
        "tool_choices": ("auto",),
        "schema_with_tools": "disables_tools",
        "long_prompts": "cut",
    },
    "llamacpp": {
        **_TEMPLATES,
        **_STATELESS,
        **_REFUSES_LONG_PROMPTS,
        "provider": "llama.cpp",
        "schema_dialect": "llamacpp",
        "streams_logprobs_with_tools": False,
        "tool_choices": ("auto", "none", "required"),
        "schema_with_tools": "disables_tools",
        "closes_after_stream": True,
    },
    "vllm": {**_TEMPLATES, **_BEARER, **_REFUSES_LONG_PROMPTS, "provider": "vllm"},
    "sglang": {**_TEMPLATES, **_BEARER, **_REFUSES_LONG_PROMPTS, "provider": "sglang"},
    "lmstudio": {
        **_TEMPLATES,
        "provider": "lmstudio",
        "schema_dialect": "llamacpp",
        "tool_choices": ("auto", "none", "required"),
        "counts_tokens": False,
    },
    "openrouter": {
        **_REFUSES_LONG_PROMPTS,
        "provider": "openrouter",
        "cache": "5m",
        "counts_tokens": False,
        "effort_field": "reasoning.effort",
        "show_reasoning_field": "reasoning.enabled",
    },
    "groq": {
        **_FUNCTIONS_ONLY,
        **_NO_FILES,
        **_REFUSES_LONG_PROMPTS,
        **_NO_FILE_IDS,
        "provider": "groq",
        "refused_options": ("logprobs",),
        "counts_tokens": False,
        "replay_reasoning": "never",
        "show_reasoning_field": "include_reasoning",
    },
    "deepseek": {
        **_FUNCTIONS_ONLY,
        **_NO_FILES,
        **_REFUSES_LONG_PROMPTS,
        "provider": "deepseek",
        "schema_dialect": "plain",
        "media_in_results": False,
        "replay_reasoning": "always",
    },
    "mistral": {
        **_FUNCTIONS_ONLY,
        **_REFUSES_LONG_PROMPTS,
        "provider": "mistral_ai",
        "refused_options": ("logprobs",),
        "omit_fields": ("stream_options",),
        "seed_field": "random_seed",
        "cache_key_field": "prompt_cache_key",
        "file_parts": "document_url",
        "call_id_length": 9,
        "assistant_after_results": "OK.",
    },
    "gemini": {
        **_FUNCTIONS_ONLY,
        **_NO_FILES,
        **_REFUSES_LONG_PROMPTS,
        **_NO_FILE_IDS,
        "provider": "gcp.gemini",
        "schema_dialect": "gemini",
        # Its thoughts would come inside the answer's text.
        "refused_options": ("seed", "logprobs", "show_reasoning"),
        "image_types": ("image/jpeg", "image/png", "image/webp", "image/heic", "image/heif"),
        "thinking_only_in_total": True,
        "stand_in_signature": "skip_thought_signature_validator",
    },
    "xai": {
        **_FUNCTIONS_ONLY,
        **_REFUSES_LONG_PROMPTS,
        "provider": "x_ai",
        "image_types": ("image/jpeg", "image/png", "image/webp"),
        "counts_tokens": False,
    },
}

PER_API: dict[tuple[str, str], dict[str, Any]] = {
    # Only OpenAI itself is known to take a custom tool on this API.
    **{
        (name, "chat_completions"): _FUNCTIONS_ONLY
        for name in ("neutral", "openrouter", "bedrock", "bedrockruntime")
    },
    ("openai", "responses"): {"min_output_tokens": 16},
    ("azure", "responses"): {"min_output_tokens": 16},
    ("azure", "chat_completions"): _NO_FILES,
    ("azure", "messages"): {
        **_ANTHROPIC,
        **_NO_FILE_IDS,
        "provider": "azure.ai.inference",
        "key_variable": "ANTHROPIC_FOUNDRY_API_KEY",
        "key_headers": ("x-api-key", "api-key"),
    },
    ("bedrock", "messages"): _ANTHROPIC | _NO_FILE_IDS,
    ("bedrockruntime", "messages"): _ANTHROPIC | _NO_FILE_IDS,
    ("vertex", "messages"): {
        **_ANTHROPIC,
        **_NO_FILE_IDS,
        "count_path": "publishers/anthropic/models/count-tokens:rawPredict",
        "path": f"{_VERTEX_MODEL}:rawPredict",
        "stream_path": f"{_VERTEX_MODEL}:streamRawPredict",
        "headers_in_body": ("anthropic-version",),
        "omit_fields": ("model",),
    },
    ("vertex", "chat_completions"): _FUNCTIONS_ONLY | {"thinking_only_in_total": True},
    ("ollama", "responses"): {"refused_options": ("logprobs",)},
    ("ollama", "messages"): _SYSTEM_FIRST | {"structured_output": "none"},
    ("llamacpp", "responses"): {
        "structured_output": "none",
        "replay_reasoning": "always",
        "refused_options": ("logprobs",),
    },
    ("llamacpp", "messages"): {
        **_SYSTEM_FIRST,
        "structured_output": "none",
        "tool_choices": ("auto", "required", "named"),
    },
    ("vllm", "responses"): {"replay_reasoning": "always"},
    **{(name, "messages"): _SYSTEM_FIRST for name in ("vllm", "sglang", "lmstudio")},
    ("deepseek", "responses"): {"hosted_tools": ("web_search",)},
    ("deepseek", "chat_completions"): {"structured_output": "json_object"},
    ("deepseek", "messages"): _SYSTEM_FIRST | {"structured_output": "none"},
    ("xai", "responses"): {"hosted_tools": ("web_search",)},
    ("xai", "chat_completions"): _NO_FILES,
}

_SELF_HOSTED = ("ollama", "llamacpp", "vllm", "sglang", "lmstudio")

# What depends on the model too: some presets, an API or None for any, a pattern for the start of
# the model's bare name, and fields of `Profile`, `ModelFacts` or `Dialect`.
PER_MODEL: list[tuple[tuple[str, ...], str | None, str, dict[str, Any]]] = [
    (("openai", "azure"), "responses", r"gpt-[5-9]", {"root_combinators": True}),
    (("azure",), None, r"\w+tral", {"max_tokens_field": "max_tokens"}),
    (("bedrock", "bedrockruntime"), "responses", r"gpt-oss", {"tool_choices": ("auto",)}),
    # A gateway may translate a request into one that the model takes.
    (("neutral", "openrouter"), None, r"", {"chat_tools": "always"}),
    (("openrouter",), None, r"", {"takes_effort": True}),
    (("openrouter",), None, r"claude|gemini", {"late_system_messages": "as_user"}),
    (
        ("groq",),
        None,
        r"(?!gpt-oss|qwen-?3|.*qwq|deepseek-r|minimax)",
        {"show_reasoning_field": None},
    ),
    # Any name selects one of DeepSeek's own models, and all but one of those think by default.
    (("deepseek",), None, r"", {"vendor": "deepseek", "binds_thinking": False}),
    (("deepseek",), "chat_completions", r"(?!deepseek-chat)", {"forced_tools": False}),
    # A local server that has no profile can be brought down by a pattern.
    (("neutral",), None, r"(?!gpt-\d|claude|gemini)", {"may_make_grammars": True}),
    # Here reasoning is not sealed, and the limits are the operator's.
    (_SELF_HOSTED, None, r"", {"vendor": None, "caches_when_asked": False}),
    (_SELF_HOSTED, None, r"deepseek", {"max_output": None}),
]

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
    r"api\.x\.ai": "xai",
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
    # Its list of models says that they are `owned_by` this.
    owner: str | None = None
    # These paths are beside the API's root too. They say what a model can do, and load it.
    details_path: str | None = None
    details_method: str = "GET"
    load_path: str | None = None


MARKS = {
    "ollama": Marks(
        fingerprint_prefix="fp_ollama",
        id_pattern=r"resp_\d{1,6}|chatcmpl-\d{1,3}|msg_[0-9a-f]{24}",
        greeting=b"Ollama is running",
        windows_path="api/ps",
        details_path="api/show",
        details_method="POST",
        load_path="api/generate",
    ),
    "llamacpp": Marks(server_header=b"llama.cpp", owner="llamacpp", details_path="props"),
    "vllm": Marks(fingerprint_prefix="vllm-", owner="vllm"),
    "sglang": Marks(owner="sglang"),
    "lmstudio": Marks(owner="organization_owner", windows_path="api/v1/models"),
}

# Where an entry in a list of models has the window that is served, which may be less than the one
# that the model was trained for.
WINDOW_FIELDS = (
    *("meta.n_ctx", "max_model_len", "context_length", "max_input_tokens"),
    *("context_window", "max_context_length"),
)
