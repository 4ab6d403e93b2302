"""The one origin that a client's requests go to."""

import ipaddress
import re
import ssl
from functools import lru_cache
from urllib.parse import SplitResult, quote, urlsplit

from turnpipe_wire.errors import ConfigError

_URL_MARKS = "/?%:@!$&'()*+,;="


class Endpoint:
    """A checked `base_url`. *table* is the prefix of the keys that a `ConfigError` names."""

    def __init__(self, base_url: str, table: str, tls: ssl.SSLContext | None = None) -> None:
        base = _checked(base_url, table)  # It is never echoed, since it may hold a credential.
        self.host = (base.hostname or "").encode("idna").decode()
        self.is_https = base.scheme == "https"
        self.is_loopback = is_loopback(self.host)
        usual_port = 443 if self.is_https else 80
        self.port = base.port or usual_port
        name = f"[{self.host}]" if ":" in self.host else self.host
        self.host_and_port = f"{name}:{self.port}"
        authority = name if self.port == usual_port else self.host_and_port
        self.origin = f"{base.scheme}://{authority}"
        self.base_path = base.path.rstrip("/")
        self.base_url = self.origin + quote(self.base_path, safe=_URL_MARKS)
        self.query = quote(f"?{base.query}", safe=_URL_MARKS) if base.query else ""
        self.headers = {
            "host": authority,
            "content-type": "application/json",
            "accept-encoding": "identity",  # A proxy that compresses a stream also delays it.
            "user-agent": "turnpipe",
        }
        if tls is not None and not (isinstance(tls, ssl.SSLContext) and self.is_https):
            raise ConfigError(f"{table}.tls is an ssl.SSLContext, for an https base_url")
        self.tls = tls

    def __repr__(self) -> str:
        return f"Endpoint({self.origin})"

    @property
    def root_url(self) -> str:
        """The server's own routes are here: beside the API's `/v1`, not under it."""
        return self.base_url.removesuffix("/v1")

    def relative_path(self, url: str) -> str:
        """The part of *url* that can hold no token: what follows the base, without the query."""
        path = url.partition("?")[0]
        if path.startswith(f"{self.base_url}/"):
            return path[len(self.base_url) + 1 :]
        return path.removeprefix(self.root_url)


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


@lru_cache(maxsize=64)
def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.removeprefix("::ffff:")).is_loopback
    except ValueError:
        return host == "localhost"
