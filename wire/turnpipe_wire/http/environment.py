"""The trust store and the proxy that the environment sets for an endpoint."""

import os
import ssl
from base64 import b64encode
from functools import cache
from urllib.parse import unquote_to_bytes

from msgspec import Struct

from turnpipe_wire.errors import ConfigError

from .endpoint import Endpoint, parse_url


class Proxy(Struct, frozen=True):
    url: str
    host: str
    port: int
    is_https: bool
    tunnel_request: bytes

    def __repr__(self) -> str:
        return f"Proxy({self.host})"  # Its URL may hold a password.


def tls_for(endpoint: Endpoint) -> ssl.SSLContext | None:
    return (endpoint.tls or default_tls()) if endpoint.is_https else None


def default_tls() -> ssl.SSLContext:
    return _loaded(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))


@cache
def _loaded(file: str | None, folder: str | None) -> ssl.SSLContext:
    """This is shared, because loading a trust store blocks the event loop for milliseconds."""
    if not (file or folder):
        import certifi

        file = certifi.where()
    try:
        return ssl.create_default_context(cafile=file or None, capath=folder or None)
    except OSError as error:
        raise ConfigError(f"SSL_CERT_FILE: cannot load {file or folder}: {error}") from None


def proxy_for(endpoint: Endpoint) -> Proxy | None:
    """Only https is proxied, as a tunnel, so a proxy never sees a key."""
    address = os.environ.get("https_proxy", os.environ.get("HTTPS_PROXY", "")).strip()
    if not address or not endpoint.is_https or endpoint.is_loopback:
        return None
    from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

    if proxy_bypass_environment(f"{endpoint.host}:{endpoint.port}"):
        return None
    if (url := parse_url(address := address if "://" in address else f"http://{address}")) is None:
        del address  # A debugger that prints locals must not find its password here.
        raise ConfigError("HTTPS_PROXY must be an http(s) URL; for SOCKS, pass your own transport")
    lines = [f"CONNECT {endpoint.host_and_port} HTTP/1.1", f"host: {endpoint.host_and_port}"]
    if url.username or url.password:
        login = unquote_to_bytes(f"{url.username}:{url.password or ''}")
        lines.append(f"proxy-authorization: Basic {b64encode(login).decode()}")
    is_https = url.scheme == "https"
    request = "\r\n".join([*lines, "", ""]).encode()
    return Proxy(
        address, url.hostname or "", url.port or (443 if is_https else 80), is_https, request
    )
