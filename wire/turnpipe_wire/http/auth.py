"""A client's credentials, and how each attempt gets its secret headers from them."""

import inspect
import math
import re
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from time import monotonic
from typing import Any, NoReturn, TypeAlias

import anyio

from turnpipe_wire.errors import ConfigError, ProviderError, RetryableProviderError
from turnpipe_wire.secrets import REDACTED, Secrets, tokens_in, unprefixed
from turnpipe_wire.servers.header_names import PUBLIC

from .messages import HttpRequest

ApiKey: TypeAlias = str | Callable[[], str | Awaitable[str]]
Auth: TypeAlias = Callable[[HttpRequest], Mapping[str, str] | Awaitable[Mapping[str, str]]]

_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_VALUE = re.compile(r"[\t\x20-\x7e]*")
_JWT = re.compile(r"eyJ[\w-]*\.[\w-]*\.[\w-]*")
_CREDENTIAL_NAME = re.compile("auth|key|token|secret")
_FRAMING_HEADERS = ("content-length", "transfer-encoding", "connection", "upgrade")


def checked_headers(headers: Mapping[str, str], option: str) -> dict[str, str]:
    """Return the headers with lower-case names. An error names *option*, and never a value."""
    checked = {}
    for name, value in headers.items():
        if not (isinstance(name, str) and _NAME.fullmatch(name)):
            raise ConfigError(f"{option}: a name is not a valid header name")
        if name.lower() in _FRAMING_HEADERS:
            raise ConfigError(f"{option}.{name}: turnpipe sets this header itself")
        checked[name.lower()] = _checked_value(value, f"{option}.{name}")
    return checked


def checked_key(key: object, option: str) -> str:
    if not (checked := _checked_value(key, option)):
        raise ConfigError(f"{option} is empty")
    return checked


class Credentials:
    """The key, the `auth` function and the secret headers of a client.

    The key goes in each of *key_headers*. *missing_key* tells a user why there is none. The
    *query* of the base URL can hold a key too.
    """

    def __init__(
        self,
        key: ApiKey | None,
        auth: Auth | None,
        headers: dict[str, str],
        key_headers: Sequence[str],
        jwt_as_bearer: bool,
        missing_key: str,
        query: str,
    ) -> None:
        self._key, self._auth, self._headers = key, auth, headers
        self._key_headers, self._jwt_as_bearer = key_headers, jwt_as_bearer
        self.missing_key = missing_key
        self._in_query = tokens_in(query) if query else []
        self._header_keys = [v for name, v in headers.items() if _CREDENTIAL_NAME.search(name)]
        self.are_static = auth is None and not callable(key)
        self._static = self._with_key(key if isinstance(key, str) else None)
        self._recent: deque[str] | None = None if self.are_static else deque(maxlen=8)

    def __reduce__(self) -> NoReturn:
        raise TypeError("this object holds credentials, so it cannot be pickled")

    async def sign(
        self, request: HttpRequest, model: str, deadline: float
    ) -> tuple[HttpRequest, Secrets, int]:
        """Return the request with its secret headers, those secrets, and its `account`."""
        key = await self._current_key(deadline) if callable(self._key) else self._key
        headers, secrets, account = self._static if key is self._key else self._with_key(key)
        signed = HttpRequest(request.method, request.url, request.headers | headers, request.body)
        if self.are_static and not (self._headers and model in self._headers.values()):
            return signed, secrets, account
        # A header that routes by the model's name must not make a secret of that name.
        values = [key or "", *self._in_query, *(v for v in self._headers.values() if v != model)]
        supplied = [key] if key and callable(self._key) else []
        if self._auth:
            added = await self._auth_headers(self._auth, signed, deadline, values)
            signed.headers.update(added)
            supplied += [v for name, v in added.items() if name not in PUBLIC and v != model]
        if self._recent is not None:
            self._recent.extend([value for value in supplied if value not in self._recent])
        return signed, Secrets([*values, *supplied]), account

    async def account(self, deadline: float) -> int:
        """Return a number that is the same for callers whose credentials are the same."""
        if callable(self._key):
            return self._with_key(await self._current_key(deadline))[2]
        return self._static[2]

    def masked(self, request: HttpRequest) -> HttpRequest:
        """Return the request as it would be signed, with no secret in it. No function is asked."""
        headers = self._with_key(REDACTED)[0] if callable(self._key) else self._static[0]
        url = re.sub(r"(?<=[?&])(?!api-version=)([^=&]*=)?[^&]+", rf"\1{REDACTED}", request.url)
        shown = request.headers | dict.fromkeys(headers, REDACTED)
        return HttpRequest(request.method, url, shown, request.body)

    def known_keys(self) -> set[str]:
        """Return the key, the credentials among the headers, and what functions gave of late."""
        key = [self._key] if isinstance(self._key, str) else []
        return {unprefixed(value) for value in (*key, *self._header_keys, *(self._recent or ()))}

    def routes_by(self, model: str) -> bool:
        """Whether *model* is the value of a header that is no credential."""
        return any(v == model and not _CREDENTIAL_NAME.search(n) for n, v in self._headers.items())

    def _with_key(self, key: str | None) -> tuple[dict[str, str], Secrets, int]:
        headers = self._headers.copy()
        if key:
            is_token = self._jwt_as_bearer and _JWT.fullmatch(key)
            for name in ("authorization",) if is_token else self._key_headers:
                headers[name] = f"Bearer {key}" if name == "authorization" else key
        # A bound method is made anew each time that it is named, but the object behind it is not.
        signer = id(getattr(self._auth, "__self__", self._auth))
        secrets = Secrets([key or "", *self._in_query, *self._headers.values()])
        return headers, secrets, hash((key, signer, *self._header_keys))

    def _given(self, secrets: Iterable[str]) -> list[str]:
        """Add what the functions gave of late, which an error of theirs may quote."""
        return [*secrets, *(self._recent or ())]

    async def _current_key(self, deadline: float) -> str:
        key = await _ask("api_key", self._key, (), deadline, self._given(self._headers.values()))
        return checked_key(key, "what the api_key function returned")

    async def _auth_headers(
        self, auth: Auth, request: HttpRequest, deadline: float, secrets: list[str]
    ) -> dict[str, str]:
        copy = HttpRequest(request.method, request.url, request.headers.copy(), request.body)
        given = await _ask("auth", auth, (copy,), deadline, self._given(secrets))
        if not hasattr(given, "items"):
            raise ConfigError("auth must return a mapping of the headers to add")
        # Signers tend to return all of the request's headers, and not only their own.
        length = ("content-length", str(len(request.body)))
        own = {n: v for n, v in given.items() if (str(n).lower(), v) != length}
        return {
            n: v for n, v in checked_headers(own, "auth").items() if request.headers.get(n) != v
        }


async def _ask(
    option: str, function: Any, arguments: tuple[Any, ...], deadline: float, secrets: list[str]
) -> Any:
    """Call one of the application's functions. A sync one runs in a thread."""
    with anyio.move_on_after(deadline - monotonic()):
        try:
            if inspect.iscoroutinefunction(function):
                return await function(*arguments)
            value = await anyio.to_thread.run_sync(
                function,
                *arguments,
                abandon_on_cancel=True,
                limiter=anyio.CapacityLimiter(math.inf),
            )
            return await value if inspect.isawaitable(value) else value
        except Exception as error:
            problem = Secrets(secrets).redact(f"{type(error).__name__}: {error}")
        # This is raised outside the `except`, so that the unredacted error is not its context.
        raise ProviderError(f"not sent: the {option} function raised {problem}", code="credentials")
    problem = f"not sent: the {option} function did not return in time (timeout)"
    raise RetryableProviderError(problem, code="timeout")


def _checked_value(value: object, option: str) -> str:
    if not isinstance(value, str):
        raise ConfigError(f"{option} must be a str, not {type(value).__name__}")
    if not _VALUE.fullmatch(value := str.strip(value)):
        raise ConfigError(f"{option} holds a line break or a non-ASCII character")
    return value
