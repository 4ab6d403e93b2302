"""System One: typed questions about a state, answered with probabilities and no generated text."""

from collections.abc import Mapping
from datetime import timedelta
from functools import partial
from typing import Any, Protocol, Self, Unpack

from turnpipe_wire.apis.system_one import PATH, Answer, Question, decode_answers, encode_questions
from turnpipe_wire.errors import RequestError
from turnpipe_wire.http.messages import HttpRequest
from turnpipe_wire.servers.profile import Profile
from turnpipe_wire.servers.vendors import TYPESAFE

from .config.credentials import credentials_for, public_headers
from .config.options import CLIENT_KEYS, ClientOptions, checked
from .config.server import http_client_for


class SystemOne(Protocol):
    """Anything that answers typed questions about a state, such as `Jev` or a fake of it."""

    async def decide(
        self, state: Any, questions: Mapping[str, Question], *, timeout: float | timedelta
    ) -> Mapping[str, Answer]:
        """Return an answer of its own kind for each question. *state* is text, or JSON data."""


class Jev:
    """TypeSafe's hosted System One, or any server of the same format.

    Its key is in `TYPESAFE_API_KEY`. It takes the options for keys and connections that `LLM` does.
    """

    def __init__(
        self, model: str = TYPESAFE.default_model, **options: Unpack[ClientOptions]
    ) -> None:
        given = checked({**options, "model": model}, CLIENT_KEYS, TYPESAFE.name)
        self.model = model
        self._http = http_client_for(given, TYPESAFE)
        self._headers = public_headers(given, TYPESAFE, self._http.endpoint)
        self._credentials = credentials_for(given, TYPESAFE, self._http.endpoint, Profile())

    async def decide(
        self, state: Any, questions: Mapping[str, Question], *, timeout: float | timedelta = 10
    ) -> Mapping[str, Answer]:
        """Return an answer of its own kind for each question. *state* is text, or JSON data."""
        seconds = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
        if not seconds > 0:
            raise RequestError("timeout must be positive")
        endpoint = self._http.endpoint
        url = f"{endpoint.base_url}/{PATH}{endpoint.query}"
        body = encode_questions(self.model, state, questions)
        request = HttpRequest("POST", url, self._headers, body)
        parse = partial(decode_answers, questions=questions)
        return await self._http.fetch(request, self._credentials, seconds, parse, self.model)

    async def aclose(self) -> None:
        """Close this event loop's connections: idle ones now, and the rest as their calls end."""
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()
