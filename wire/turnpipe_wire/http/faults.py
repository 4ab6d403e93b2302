"""What went wrong on the network, as a `ProviderError`."""

import ssl

from ..errors import ProviderError, RetryableProviderError
from .bodies import HttpReply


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
