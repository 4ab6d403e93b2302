"""Where requests go, and the credentials that go with them."""

import ipaddress
import os
import re
from collections.abc import Mapping
from typing import Literal
from urllib.parse import SplitResult, quote, urlsplit

from turnpipe_wire.errors import ConfigError
from turnpipe_wire.secrets import Secrets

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
        base = _checked(base_url, table)  # Never echoed, since it may hold a credential.
        self.host = (base.hostname or "").encode("idna").decode()
        self.is_https = base.scheme == "https"
        self.is_loopback = _is_loopback(self.host)
        usual_port = 443 if self.is_https else 80
        self.port = base.port or usual_port
        name = f"[{self.host}]" if ":" in self.host else self.host
        self.host_and_port = f"{name}:{self.port}"
        authority = name if self.port == usual_port else self.host_and_port
        self.origin = f"{base.scheme}://{authority}"
        self.base_path = base.path.rstrip("/")
        query = f"?{base.query}" if base.query else ""
        self.target = quote(f"{self.base_path}/{path}{query}", safe="/?%:@!$&'()*+,;=")
        self.headers = {"host": authority, **_FIXED_HEADERS}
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
            if not (self.is_https or self.is_loopback):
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
        self.headers[name.lower()] = value
        return value


def parse_url(text: str) -> SplitResult | None:
    """None unless it is an absolute http(s) URL."""
    try:
        url = urlsplit(text.strip())
        valid = re.fullmatch(rb"[\w.:-]+", (url.hostname or "").encode("idna")) and url.port != 0
    except ValueError:
        return None
    return url if valid and url.scheme in ("http", "https") else None


def _checked(base_url: str, table: str) -> SplitResult:
    if (url := parse_url(base_url)) is None:
        raise ConfigError(
            f"{table}.base_url must be an absolute http(s) URL, such as http://localhost:11434/v1"
        )
    if "@" in url.netloc:
        raise ConfigError(
            f"{table}.base_url has user information: pass credentials by api_key_env or headers"
        )
    return url


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
