"""System One: typed questions about a state, answered with probabilities and no generated text."""

from collections.abc import Mapping
from datetime import timedelta
from time import monotonic
from typing import TYPE_CHECKING, Any, Literal, Protocol, Self

from turnpipe_wire.apis.system_one import Answer, Question, decode_answers, encode_questions
from turnpipe_wire.errors import ProviderError, RequestError
from turnpipe_wire.errors.limits import MAX_EVENT, MIB, over_limit
from turnpipe_wire.http.client import HttpClient
from turnpipe_wire.http.endpoint import Endpoint
from turnpipe_wire.http.faults import explain, sealed

from .config.settings import validated

if TYPE_CHECKING:
    import httpx


class SystemOne(Protocol):
    async def decide(
        self, state: Any, questions: Mapping[str, Question], *, timeout: float | timedelta
    ) -> Mapping[str, Answer]:
        """One answer of its own kind for each question. *state* is text, or any JSON data."""


class Jev:
    """TypeSafe's hosted System One, or any server of the same format."""

    def __init__(
        self,
        model: str = "jev-latest",
        *,
        base_url: str | None = None,
        api_key_env: str | Literal[False] | None = None,
        headers: Mapping[str, str] | None = None,
        transport: "httpx.AsyncBaseTransport | None" = None,
    ) -> None:
        options = {"model": model, "base_url": base_url, "api_key_env": api_key_env}
        settings = validated({**options, "headers": headers}, "typesafe")
        endpoint = Endpoint(
            "https://api.typesafe.ai/v1" if base_url is None else base_url, "systemone", "typesafe"
        )
        endpoint.authorize(
            "TYPESAFE_API_KEY" if api_key_env is None else api_key_env,
            required=base_url is None,
            header="authorization",
            prefix="Bearer ",
            private_headers=settings.headers or {},
        )
        self.model = model
        self._http = HttpClient(endpoint, transport)

    async def decide(
        self, state: Any, questions: Mapping[str, Question], *, timeout: float | timedelta = 10
    ) -> Mapping[str, Answer]:
        seconds = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
        if not seconds > 0:
            raise RequestError("timeout must be positive")
        content = encode_questions(self.model, state, questions)
        deadline = monotonic() + seconds
        reply, body = None, bytearray()
        try:
            reply = await self._http.post(content, deadline)
            while chunk := await reply.body.read(deadline):
                body += chunk
                if len(body) > MAX_EVENT:
                    raise over_limit(f"{MAX_EVENT // MIB} MiB for one decision")
            return decode_answers(bytes(body), questions)
        except (ProviderError, OSError) as error:
            running = f"not finished in {seconds:g} s"
            failure = sealed(explain(error, reply, running), self._http.endpoint)
        finally:
            if reply:
                await reply.body.aclose()
        raise failure

    async def aclose(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()
