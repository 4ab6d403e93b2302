"""What went wrong on the network, as a `ProviderError` that is fit to show."""

import re
import ssl

from turnpipe_wire.errors import InvalidOutputError, ProviderError, RetryableProviderError
from turnpipe_wire.lenient import map_strings, mend

from .bodies import HttpReply
from .endpoint import Endpoint

_MAX_MESSAGE = 800


class ConnectError(ConnectionError):
    """No connection was made. Transports raise this, TimeoutError, or any other OSError."""


def explain(error: Exception, reply: HttpReply | None, limit: str) -> ProviderError:
    """The error to raise for a failure. *limit* names the timeout that was running."""
    status = 200 if reply else 0
    detail = str(error) or type(error).__name__
    if isinstance(error, ProviderError):
        failure = error
    elif isinstance(error, MemoryError):
        failure = ProviderError("the reply does not fit in memory", status=status)
    elif reply is None and (tls := _handshake_failure(error)):
        failure = ProviderError(f"TLS failed: {tls}", code="tls")
    elif isinstance(error, ConnectError):
        problem = f"cannot connect ({detail}). Is a server listening there?"
        failure = RetryableProviderError(problem, code="connect")
    elif isinstance(error, TimeoutError):
        failure = RetryableProviderError(f"timed out: {limit}", status=status, code="timeout")
    else:
        problem = f"the connection failed: {detail}"
        failure = RetryableProviderError(problem, status=status, code="connection")
    failure.request_id = failure.request_id or (reply.request_id if reply else None)
    return failure


def sealed(error: ProviderError, endpoint: Endpoint) -> ProviderError:
    """Make an error short, printable and free of secrets. Raise it outside any `except`."""
    redact, keys = endpoint.secrets.redact, endpoint.secrets.keys
    words = redact(mend(str(error)))  # Before it is shortened, which could split a secret.
    if len(words) > _MAX_MESSAGE:
        words = words[:_MAX_MESSAGE] + "…"
    words = re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", " ", words)
    status = f"HTTP {error.status} from " if error.status > 200 else ""
    error.args = (f"{status}{endpoint.origin}: {words}{_hint(endpoint, error.status, words)}",)
    error.code, error.request_id = (
        text and redact(mend(text))[:200] for text in (error.code, error.request_id)
    )
    if error.partial:
        error.partial = map_strings(error.partial, keys.redact)
    if isinstance(error, InvalidOutputError):
        error.raw = keys.redact(mend(error.raw))
    error.__cause__ = error.__context__ = None
    return error.with_traceback(None)


def _hint(endpoint: Endpoint, status: int, words: str) -> str:
    if 300 <= status < 400:
        return " (Redirects are refused: set base_url to the final address.)"
    if status in (401, 403) and endpoint.missing_key_variable:
        return f" (No key was sent: {endpoint.missing_key_variable} is not set.)"
    if status in (401, 403) and not endpoint.secrets:
        return " (No key was sent: name its variable in api_key_env.)"
    if status not in (404, 405, 501) or re.search("(?i)model|deployment|item", words):
        return ""
    if not re.search(r"/v\d+\w*(/openai)?$", endpoint.base_path):
        return " (base_url usually ends in /v1.)"
    return " (The server may lack this API: choose another with `api`.)"


def _handshake_failure(error: BaseException | None) -> str | None:
    """A bad certificate, or a server that speaks no TLS. Trying again cannot help."""
    while error:
        if isinstance(error, ssl.SSLCertVerificationError):
            return f"{error.verify_message} (for a private authority, set SSL_CERT_FILE)"
        if isinstance(error, ssl.SSLError) and getattr(error, "reason", "") in (
            "WRONG_VERSION_NUMBER",
            "RECORD_LAYER_FAILURE",
        ):
            return "the server does not speak it (should base_url start with http://?)"
        error = error.__cause__ or error.__context__
    return None
