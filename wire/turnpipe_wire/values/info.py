"""Which model an `LLM` talks to, and where."""

from .base import Value


class LLMModelInfo(Value, frozen=True):
    """`endpoint` is `scheme://host[:port]`. `provider` is whose API it is, whoever serves it."""

    provider: str
    model: str
    context_window_tokens: int
    endpoint: str
    api: str
