"""All that one attempt needs to reach its server: a codec, a target, credentials and HTTP."""

import math
from time import monotonic
from typing import Any

import msgspec
from msgspec import Struct

from .codec import Codec
from .decode.decoder import Decoder
from .encode.prepare import prepare
from .http.auth import Credentials
from .http.client import HttpClient
from .http.messages import HttpRequest
from .servers.presets import MARKS
from .servers.recognition import greeted_by
from .servers.target import Target
from .values.request import LLMRequest

_QUESTION_TIMEOUT = 3.0
_WAIT_AFTER_NO_ANSWER = 30.0


class _Settings(Struct):
    context_length: int | None = None


class _Instance(Struct):
    config: _Settings


class _LoadedModel(_Settings):
    """Ollama lists the loaded models by `name`, and LM Studio all of its models by `key`."""

    name: str | None = None
    key: str | None = None
    loaded_instances: tuple[_Instance, ...] = ()


class _LoadedModels(Struct):
    models: list[_LoadedModel]


class Greeting(Struct):
    """Which server answered `GET /`, once that has been asked. An LLM and its views share one."""

    preset: str | None = None
    next_question: float = 0.0

    @property
    def is_unknown(self) -> bool:
        """Whether it is worth asking now."""
        return monotonic() >= self.next_question


class WireClient(Struct, frozen=True):
    """`window` is the context window that the user configured, if there is one."""

    codec: Codec
    target: Target
    http: HttpClient
    credentials: Credentials
    greeting: Greeting
    timeout: float
    idle_timeout: float
    window: int | None

    def encode(self, request: LLMRequest, as_stream: bool) -> tuple[HttpRequest, Decoder[Any]]:
        return prepare(request, self.codec, self.target, as_stream)

    async def ask_what_it_is(self) -> None:
        """Ask a server that has not shown what it is. One answer, of any kind, settles that."""
        if not self.greeting.is_unknown:
            return
        if (body := await self._ask("")) is None:
            self.greeting.next_question = monotonic() + _WAIT_AFTER_NO_ANSWER
        else:
            self.greeting.preset, self.greeting.next_question = greeted_by(body), math.inf

    async def served_window(self, preset: str, model: str) -> int | None:
        """Ask the server for the context window that it has loaded *model* with."""
        if preset not in MARKS or not (path := MARKS[preset].windows_path):
            return None
        try:
            loaded = msgspec.json.decode(await self._ask(path) or b"", type=_LoadedModels).models
        except (ValueError, RecursionError):
            return None
        for entry in loaded:
            if (entry.name or entry.key) in (model, f"{model}:latest"):
                instances = entry.loaded_instances
                return (instances[0].config if instances else entry).context_length
        return None

    async def _ask(self, path: str) -> bytes | None:
        """GET one of the server's own routes. Return b"" if it has none, or None for no answer."""
        endpoint = self.http.endpoint
        url = f"{endpoint.root_url}/{path}{endpoint.query}"
        request = HttpRequest("GET", url, self.target.headers, b"")
        try:
            return await self.http.fetch(request, self.credentials, _QUESTION_TIMEOUT, bytes)
        except Exception as error:  # Not even a mock transport's own error may cost a good reply.
            status = getattr(error, "status", 404)
            return b"" if 200 < status < 500 else None
