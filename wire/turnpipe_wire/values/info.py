"""What an `LLM` can say without calling its model."""

from .base import Value


class LLMModelInfo(Value, frozen=True):
    """`endpoint` is `scheme://host[:port]`. `provider` is whose API it is, whoever serves it."""

    provider: str
    model: str
    context_window_tokens: int
    endpoint: str
    api: str


class TokenCount(Value, frozen=True):
    """The size of a prompt. `exact` is true for the server's count, and false for an estimate."""

    tokens: int
    exact: bool
