"""What went wrong in an exchange, as a `ProviderError` that is fit to show."""

import re
import ssl

from turnpipe_wire.errors import InvalidOutputError, ProviderError, RetryableProviderError
from turnpipe_wire.lenient import map_strings, replace_surrogates
from turnpipe_wire.secrets import Secrets

from .endpoint import Endpoint
from .messages import ConnectError, HttpReply

# What sending a request or reading its reply can raise.
FAILURES = (ProviderError, MemoryError, OSError)
# The codes of the errors that come before a server has taken the request.
NOT_SENT = ("connect", "tls", "proxy")

_MAX_MESSAGE = 800
_PLAIN_HTTP = "the server does not speak it (should base_url start with http://?)"
_CLIENT_CERTIFICATE = "the server wants a client certificate that it trusts (pass one in `tls=`)"
# OpenSSL's reasons for the failures that trying again cannot help.
_TLS_PROBLEMS = {
    "WRONG_VERSION_NUMBER": _PLAIN_HTTP,
    "RECORD_LAYER_FAILURE": _PLAIN_HTTP,
    "ALERT_CERTIFICATE_REQUIRED": _CLIENT_CERTIFICATE,
    "ALERT_BAD_CERTIFICATE": _CLIENT_CERTIFICATE,
    "ALERT_CERTIFICATE_EXPIRED": _CLIENT_CERTIFICATE,
    "ALERT_CERTIFICATE_UNKNOWN": _CLIENT_CERTIFICATE,
    "ALERT_UNKNOWN_CA": _CLIENT_CERTIFICATE,
    "ALERT_HANDSHAKE_FAILURE": f"the handshake was refused; perhaps {_CLIENT_CERTIFICATE}",
}


def as_provider_error(error: Exception, reply: HttpReply | None, limit: str) -> ProviderError:
    """Return the error to raise for a failure. *limit* names the timeout that was running."""
    status = 200 if reply else 0
    detail = str(error) or type(error).__name__
    if isinstance(error, ProviderError):
        return error
    if isinstance(error, MemoryError):
        return ProviderError("the reply does not fit in memory", status=status)
    if reply is None and (tls := _tls_problem(error)):
        return ProviderError(f"TLS failed: {tls}", code="tls")
    if isinstance(error, ConnectError):
        problem = f"cannot connect ({detail}). Is a server listening there?"
        return RetryableProviderError(problem, code="connect")
    if isinstance(error, TimeoutError):
        return RetryableProviderError(f"timed out: {limit}", status=status, code="timeout")
    problem = f"the connection failed: {detail}"
    return RetryableProviderError(problem, status=status, code="connection")


def proxy_refusal(status: int) -> Exception:
    """Return the error for a proxy that answered a request for a tunnel with this status."""
    if status == 407:
        problem = "HTTPS_PROXY wants a login (HTTP 407): put the right user and password in its URL"
        return ProviderError(problem, code="proxy")
    if 300 <= status < 500 and status not in (408, 429):
        return ProviderError(f"HTTPS_PROXY refused the tunnel (HTTP {status})", code="proxy")
    return ConnectError(f"it answered HTTP {status}")


def redacted(
    error: ProviderError,
    endpoint: Endpoint,
    reply: HttpReply | None,
    secrets: Secrets,
    missing_key: str,
) -> ProviderError:
    """Make an error short, printable and free of secrets. Raise it outside any `except`."""
    # Secrets go before the message is shortened, since that could split one.
    words = secrets.redact(replace_surrogates(str(error)))
    if len(words) > _MAX_MESSAGE:
        words = words[:_MAX_MESSAGE] + "…"
    words = re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", " ", words)
    status = f"HTTP {error.status} from " if error.status > 200 else ""
    hint = missing_key if error.status in (401, 403) else _hint(endpoint, error.status, words)
    error.args = (f"{status}{endpoint.origin}: {words}{hint and f' ({hint})'}",)
    error.code, error.request_id = (
        text and secrets.redact(replace_surrogates(text))[:200]
        for text in (error.code, (reply and reply.request_id) or error.request_id)
    )
    redact_output(error, secrets)
    error.__cause__ = error.__context__ = None
    return error.with_traceback(None)


def redact_output(error: ProviderError, secrets: Secrets) -> None:
    """Take the keys out of the model's own words that an error carries."""
    if error.partial and secrets:
        error.partial = map_strings(error.partial, secrets.redact_keys)
    if isinstance(error, InvalidOutputError):
        error.raw = secrets.redact_keys(replace_surrogates(error.raw))


def _hint(endpoint: Endpoint, status: int, words: str) -> str:
    if 300 <= status < 400:
        return "Redirects are refused: set base_url to the final address."
    if status not in (404, 405, 501) or re.search("(?i)model|deployment|item", words):
        return ""
    if path := re.search(r"/(chat/completions|responses|messages)/?$", endpoint.base_path):
        return f"base_url must not end in {path[0]}, which turnpipe adds."
    if not re.search(r"/v\d|/openai", endpoint.base_path):
        return "base_url usually ends in /v1."
    return "The server may lack this API: choose another with `api`."


def _tls_problem(error: BaseException | None) -> str | None:
    while error:
        if isinstance(error, ssl.SSLCertVerificationError):
            return f"{error.verify_message} (for a private authority, set SSL_CERT_FILE)"
        reason = (getattr(error, "reason", "") or "") if isinstance(error, ssl.SSLError) else ""
        for known, problem in _TLS_PROBLEMS.items():
            if reason.endswith(known):
                return problem
        error = error.__cause__ or error.__context__
    return None
