"""The trust store and the proxy that the environment sets for an endpoint."""

import os
import ssl
from functools import cache

from ..errors import ConfigError
from .endpoint import Endpoint, parse_url


def tls_for(endpoint: Endpoint) -> ssl.SSLContext | None:
    if not endpoint.is_https:
        return None
    return _tls_context(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))


@cache
def _tls_context(file: str | None, folder: str | None) -> ssl.SSLContext:
    """Shared, because loading a trust store blocks the event loop for milliseconds."""
    if not (file or folder):
        import certifi

        file = certifi.where()
    try:
        return ssl.create_default_context(cafile=file or None, capath=folder or None)
    except OSError as error:
        raise ConfigError(f"SSL_CERT_FILE: cannot load {file or folder}: {error}") from None


def proxy_for(endpoint: Endpoint) -> str | None:
    """Only https is proxied, as a tunnel, so a proxy never sees a key."""
    address = os.environ.get("https_proxy", os.environ.get("HTTPS_PROXY", "")).strip()
    if not address or not endpoint.is_https or endpoint.is_loopback:
        return None
    from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

    if proxy_bypass_environment(f"{endpoint.host}:{endpoint.port}"):
        return None
    if parse_url(address := address if "://" in address else f"http://{address}") is None:
        raise ConfigError("HTTPS_PROXY must be an http(s) URL; for SOCKS, pass your own transport")
    return address
