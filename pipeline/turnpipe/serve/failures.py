"""What a client is told of an error. It keeps its meaning, and says nothing of the upstream."""

import math
import re
from urllib.parse import urlsplit

from turnpipe_wire.errors import (
    ContextOverflowError,
    InvalidOutputError,
    ProviderError,
    RequestError,
    TurnpipeError,
    is_transient,
)
from turnpipe_wire.serve.renderer import Failure

_PREFIX = re.compile(r"(?:HTTP \d+ from )?(https?://\S+): ")
# A server's own words may name a URL, a host with its port, an IP address, a key or an account.
_PRIVATE = re.compile(
    r"\b[a-z]{2,8}://[^\s\"'<>]+|\b\d{1,3}(\.\d{1,3}){3}(:\d+)?|\[[\da-f:]*:[\da-f:]+\](:\d+)?"
    r"|\b(localhost|[a-z][\w-]*(\.[\w-]+)*):\d{2,5}\b|\b(sk|org|proj)[-_][\w*-]{8,}"
    r"|\b[\w.-]+\.(internal|local|lan|corp|svc)\b|\b[\da-f]{1,4}(:[\da-f]{1,4})*::[\da-f:]*\b"
    r"|(?<![\w/])(/[\w.~%-]+){2,}",
    re.IGNORECASE,
)
# turnpipe's own refusals name the upstream's profile, and tell the operator how to change it.
_PROFILE = re.compile(r"\bthe \S+ profile\b|(?<=^on )\S+(?=,)")
_ADVICE = re.compile(r"(,? try another `api`|,? or\b[^:]{0,40}profile\.|: use run_tools).*")
_HIDDEN = "[hidden]"
_MAX_WORDS = 1000
# The message of each of these errors has advice for the operator, so the client gets other words.
_BY_STATUS = {
    401: "The upstream server did not accept this gateway's credentials.",
    403: "The upstream server forbids this request.",
    404: "The upstream server does not have this model or route.",
    405: "The upstream server does not have this route.",
    501: "The upstream server does not support this request.",
}
_BY_CODE = {
    "timeout": "The upstream server timed out.",
    "connection": "The connection to the upstream server failed.",
    "truncated_stream": "The upstream server's reply ended before it was complete.",
    "malformed_reply": "The upstream server's reply is malformed.",
}
# An error inside a 2xx reply has no status of its own, so its code has to say what it means.
_STATUS_BY_CODE = {r"rate.?limit|too_many|^429$": 429, r"overload|^5(03|29)$": 503, "timeout": 504}


class Refused(TurnpipeError):
    """Raise it in a gateway's routing function, or in a stage, to answer a client with an error.

    The client gets `status` and the message as they are, in its API's error shape.
    """

    def __init__(
        self,
        status: int,
        message: str,
        *,
        code: str | None = None,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(status, message)
        if not (isinstance(status, int) and 400 <= status <= 599):
            raise ValueError(f"a refusal's status is from 400 to 599, not {status!r}")
        self.status, self.code, self.retry_after = status, code, retry_after

    def __str__(self) -> str:
        return str(self.args[1])


def failure_for(error: Exception) -> Failure:
    if isinstance(error, Refused):
        return Failure(error.status, str(error), error.code, _retry_after(error.retry_after))
    if isinstance(error, RequestError):
        return Failure(400, _without_advice(str(error)))
    if not isinstance(error, ProviderError):
        return Failure(500, "The gateway failed. Its log says why.")
    status, words = _status(error), _words(error)
    code = error.code if re.fullmatch(r"[a-z_]{1,64}", error.code or "") else None
    if isinstance(error, ContextOverflowError):
        # Clients of each vendor look for their own wording.
        meaning = "prompt is too long: it exceeds the model's context window"
        status, code = 400, "context_length_exceeded"
        words = f"{meaning} ({words})" if error.status > 200 else meaning
    elif error.quota_exhausted:
        status, code = status if status < 500 else 429, "insufficient_quota"
        words = "The upstream account has used up its quota."
    elif error.status == 401:
        code = "upstream_authentication"
    headers = _retry_after(error.retry_after)
    if error.should_retry is not None or not is_transient(error):  # The official SDKs obey this.
        headers["x-should-retry"] = "true" if is_transient(error) else "false"
    return Failure(status, words, code, headers)


def _status(error: ProviderError) -> int:
    if 400 <= error.status <= 599:
        return 502 if error.status in (401, 407) else error.status
    code = error.code or ""
    if re.match("invalid_(request|prompt)", code):
        return 400
    return next((n for pattern, n in _STATUS_BY_CODE.items() if re.search(pattern, code)), 502)


def _words(error: ProviderError) -> str:
    if isinstance(error, InvalidOutputError):
        return "The model's output cannot be used."
    if known := _BY_STATUS.get(error.status) or _BY_CODE.get(error.code or ""):
        return known
    words = str(error)
    if error.code == "backup_refused":
        return "The upstream server is unavailable, and its backup cannot take this request."
    if prefix := _PREFIX.match(words):
        if error.status == 0 or 200 < error.status < 400:
            return "The upstream server cannot be reached."
        host = re.escape(urlsplit(prefix[1]).hostname or prefix[1])
        words = re.sub(rf"(?i)(?<![\w-]){host}(:\d+)?(?![\w-])", _HIDDEN, words[prefix.end() :])
    return _PRIVATE.sub(_HIDDEN, words[:_MAX_WORDS])


def _without_advice(words: str) -> str:
    return _PROFILE.sub("the upstream server", _ADVICE.sub("", words[:_MAX_WORDS]))


def _retry_after(seconds: float | None) -> dict[str, str]:
    if seconds is None or not 0 <= seconds < math.inf:
        return {}
    return {"retry-after": str(math.ceil(seconds)), "retry-after-ms": str(round(seconds * 1000))}
