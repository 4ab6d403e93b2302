"""Where requests go, and the credentials that go with them."""

import ipaddress
import os
import re
from collections.abc import Mapping
from typing import Literal

import httpx

from ..errors import ConfigError
from ..secrets import Secrets

_FIXED_HEADERS = {
    "content-type": "application/json",
    "accept-encoding": "identity",  # A proxy that compresses a stream also delays it.
    "user-agent": "turnpipe",
}
_FRAMING_HEADERS = ("content-length", "transfer-encoding", "connection", "upgrade")


class Endpoint:
    """*table* is the prefix of the keys that a `ConfigError` names."""

    def __init__(self, base_url: str, path: str, table: str) -> None:
        self._table = table
        self.path = path
        base = _parsed(base_url, table)
        self.base_path = base.path.rstrip("/")
        raw_path, mark, query = base.raw_path.partition(b"?")
        raw_path = raw_path.rstrip(b"/") + b"/" + path.encode()
        self.url = base.copy_with(raw_path=raw_path + mark + query, fragment=None)
        self.origin = f"{base.scheme}://{base.netloc.decode()}"
        self.host = base.host
        self.port = base.port or (443 if base.scheme == "https" else 80)
        self.is_loopback = _is_loopback(base.host)
        self.headers = httpx.Headers({"host": base.netloc.decode(), **_FIXED_HEADERS})
        self.secrets = Secrets(())
        self.missing_key_variable: str | None = None

    def __repr__(self) -> str:
        return f"Endpoint({self.origin})"

    def authorize(
        self,
        key_variable: str | Literal[False],
        *,
        required: bool,
        header: str,
        prefix: str,
        private_headers: Mapping[str, str],
    ) -> None:
        """Add the key from the environment, and the application's own headers."""
        values = [
            self._set(name, value, f"headers.{name}") for name, value in private_headers.items()
        ]
        if key_variable and os.environ.get(key_variable, "").strip():
            if self.url.scheme == "http" and not self.is_loopback:
                raise ConfigError(
                    f"{self._table}.base_url: {key_variable} is set, and plain http would expose "
                    f"it to the network; use https, or set {self._table}.api_key_env to false"
                )
            values.append(os.environ[key_variable].strip())
            if header not in self.headers:
                self._set(header, prefix + values[-1], f"api_key_env: {key_variable}")
        elif key_variable and required:
            raise ConfigError(
                f"{key_variable} is not set: export it, or set {self._table}.base_url "
                "to a server that needs no key"
            )
        elif key_variable:
            self.missing_key_variable = key_variable
        self.secrets = Secrets(values)

    def _set(self, name: str, value: str, key: str) -> str:
        if not re.fullmatch(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+", name):
            raise ConfigError(f"{self._table}.headers: a name is not a valid header name")
        if name.lower() in _FRAMING_HEADERS:
            raise ConfigError(f"{self._table}.{key}: turnpipe sets this header itself")
        if not re.fullmatch(r"[\t\x20-\x7e]*", value := value.strip()):
            raise ConfigError(f"{self._table}.{key} holds a line break or a non-ASCII character")
        self.headers[name] = value
        return value


def _parsed(base_url: str, table: str) -> httpx.URL:
    """The URL is never echoed, since it may hold a credential."""
    try:
        url = httpx.URL(base_url.strip())
        valid_host = re.fullmatch(rb"[\w.:-]+", url.raw_host) and url.host.encode("idna")
    except (httpx.InvalidURL, ValueError):
        url, valid_host = httpx.URL(), None
    if url.userinfo:
        raise ConfigError(
            f"{table}.base_url has user information: pass credentials by api_key_env or headers"
        )
    valid_port = url.port is None or 0 < url.port < 65536
    if url.scheme not in ("http", "https") or not valid_host or not valid_port:
        raise ConfigError(
            f"{table}.base_url must be an absolute http(s) URL, such as http://localhost:11434/v1"
        )
    return url


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
