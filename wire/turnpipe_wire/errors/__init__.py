"""Every error that turnpipe raises.

TurnpipeError
├── ConfigError
├── RequestError
├── MaxTurnsError
├── Pause
└── ProviderError
    ├── RetryableProviderError
    ├── ContextOverflowError
    ├── TruncatedStreamError
    └── InvalidOutputError
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from turnpipe_wire.values.request import LLMRequest
    from turnpipe_wire.values.response import LLMResponse, Usage


class TurnpipeError(Exception):
    """The base of all of turnpipe's errors.

    One that ends a run of tools has the run's `history` and `usage` so far.
    """

    history: LLMRequest
    usage: Usage


class ConfigError(TurnpipeError):
    """A setting is wrong. The message names its key."""


class RequestError(TurnpipeError):
    """A request was refused before it was sent. The message says what to change."""


class MaxTurnsError(TurnpipeError):
    """A tool loop ran out of turns. `history` can be run again to go on."""


class Pause(TurnpipeError):
    """Raise it in a tool stage to stop a run before a call, such as to wait for approval.

    The run raises it in turn, with a `history` that `run_tools(..., resume=True)` goes on from.
    """


class ProviderError(TurnpipeError):
    """The call failed at the server or on the way.

    `status` is the HTTP status: 200 for anything wrong with a 2xx reply, 0 when none came.
    `partial` is the text, reasoning and usage that had arrived. `earlier` holds the errors of the
    attempts that a stage made before this one. `should_retry` is the server's own advice, if it
    gave any.
    """

    status: int = 0
    should_retry: bool | None = None

    def __init__(
        self,
        message: str = "",
        *,
        status: int | None = None,
        code: str | None = None,
        request_id: str | None = None,
        retry_after: float | None = None,
        quota_exhausted: bool = False,
        partial: LLMResponse | None = None,
    ) -> None:
        super().__init__(message)
        if status is not None:
            self.status = status
        self.code = code
        self.request_id = request_id
        self.retry_after = retry_after
        self.quota_exhausted = quota_exhausted
        self.partial = partial
        self.earlier: tuple[ProviderError, ...] = ()


class RetryableProviderError(ProviderError):
    """A failure that may pass: 408, 429, 5xx, a timeout, a lost connection, or overload."""


class ContextOverflowError(ProviderError):
    """The prompt does not fit the model's context window. Shorten the history and ask again."""


class TruncatedStreamError(ProviderError):
    """The body ended cleanly before the reply was complete. `Retry` sends the request again."""

    status = 200


class InvalidOutputError(ProviderError):
    """The model's output cannot be used, though the reply arrived whole.

    Its tool arguments or typed output do not parse, or it disobeys the request's `tool_choice`.
    `code` says which, and `raw` is the text as it came.
    """

    status = 200

    def __init__(self, message: str = "", *, raw: str = "", **details: Any) -> None:
        super().__init__(message, **details)
        self.raw = raw


def is_transient(error: ProviderError) -> bool:
    """Whether the same request may succeed if it is sent to the same endpoint again.

    This is the test that `Retry` applies. It is false for an exhausted quota. Otherwise it follows
    the server's advice, and without any it is true of a retryable error, a cut reply and a 409.
    """
    if error.quota_exhausted:
        return False
    if error.should_retry is not None:
        return error.should_retry
    return isinstance(error, RetryableProviderError | TruncatedStreamError) or error.status == 409
