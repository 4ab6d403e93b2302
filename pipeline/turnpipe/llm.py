"""The client: one endpoint, one API and a chain of stages."""

import logging
import os
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Self

from turnpipe_stages.chain import Chain, Send, Stage
from turnpipe_stages.output.store_artifacts import ArtifactStore, StoreArtifacts
from turnpipe_stages.reply.decode import CallModel
from turnpipe_stages.telemetry import Telemetry
from turnpipe_wire.client import WireClient
from turnpipe_wire.codec import APIS, codec_for
from turnpipe_wire.errors import ConfigError, RequestError
from turnpipe_wire.http.client import HttpClient
from turnpipe_wire.servers.profile import Profile
from turnpipe_wire.values.events import Event
from turnpipe_wire.values.info import LLMModelInfo
from turnpipe_wire.values.request import LLMRequest, as_request, with_defaults
from turnpipe_wire.values.response import LLMResponse
from turnpipe_wire.values.tools import ImageGeneration

from .config.catalog import ModelCatalog
from .config.file import options_from_file
from .config.settings import checked_stages, endpoint_for, profile_for, store_for, validated
from .stream import EventStream, drain

if TYPE_CHECKING:
    import httpx

log = logging.getLogger("turnpipe")


class LLM:
    """Makes one attempt at each request: add a `Retry` stage for more.

    The first of `stages` is outermost. docs/servers.md explains every option.
    """

    def __init__(
        self,
        model: str | None = None,
        *,
        api: str = "responses",
        base_url: str | None = None,
        api_key_env: str | Literal[False] | None = None,
        stages: Sequence[Stage] = (),
        profile: Profile | str | Mapping[str, Any] | None = None,
        models: Sequence[str] = (),
        reasoning_effort: str | None = None,
        max_output_tokens: int | None = None,
        context_window_tokens: int | None = None,
        timeout: float = 3600,
        idle_timeout: float = 600,
        headers: Mapping[str, str] | None = None,
        artifacts: ArtifactStore | str | os.PathLike[str] | None = None,
        transport: "httpx.AsyncBaseTransport | None" = None,
    ) -> None:
        if api not in APIS:
            raise ConfigError(f"openai.api is one of {', '.join(APIS)}, not {api!r}")
        codec = codec_for(api)
        vendor = codec.vendor
        self._settings = settings = validated(
            {
                "model": model,
                "base_url": base_url,
                "api_key_env": api_key_env,
                "models": models,
                "reasoning_effort": reasoning_effort,
                "max_output_tokens": max_output_tokens,
                "context_window_tokens": context_window_tokens,
                "timeout": timeout,
                "idle_timeout": idle_timeout,
                "headers": headers,
            },
            vendor.name,
        )
        endpoint = endpoint_for(codec, settings)
        model = model or next(iter(settings.models), vendor.default_model)
        self.profile = profile_for(profile, endpoint.host, api, vendor.name)
        self.artifacts = store_for(artifacts, vendor.name)
        self.catalog = ModelCatalog(
            default=model,
            selectable=settings.models or (model,),
            default_effort=reasoning_effort,
            configured_window=context_window_tokens,
            guessed_window=vendor.default_window,
        )
        window = self.catalog.context_window()
        self.info = LLMModelInfo(vendor.name, model, window, endpoint.origin, api)
        self._http = HttpClient(endpoint, transport)
        wire = WireClient(codec, self._http, self.profile, timeout, idle_timeout)
        self.chain = Chain(
            (
                *checked_stages(stages),
                self._with_defaults,
                *([StoreArtifacts(self.artifacts)] if self.artifacts is not None else []),
                Telemetry(self.profile.provider or vendor.name, endpoint.host, endpoint.port),
                CallModel(wire),
            ),
            self.info,
        )
        log.info("model endpoint %s api=%s model=%s", endpoint.origin, api, model)

    @classmethod
    def from_config(
        cls,
        path: str | os.PathLike[str],
        *,
        table: str | None = None,
        stages: Sequence[Stage] = (),
        **overrides: Any,
    ) -> Self:
        """From the `[openai]` or `[anthropic]` table of a TOML file, and any other keywords."""
        return cls(**options_from_file(path, table) | overrides, stages=stages)

    def stream(self, request: LLMRequest | str) -> EventStream:
        """Use with `async with`, which sends the request and waits for the first event."""
        return EventStream(self.chain, as_request(request))

    async def invoke(self, request: LLMRequest | str) -> LLMResponse:
        """Ask for a plain reply, and run it through the same stages."""
        return await drain(self.chain.start(as_request(request), streaming=False))

    async def aclose(self) -> None:
        """Close this event loop's connections. The LLM can still be used afterwards."""
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    def __repr__(self) -> str:
        info = self.info
        return f"{type(self).__name__}({info.model!r}, api={info.api!r}, at {info.endpoint})"

    def _with_defaults(self, request: LLMRequest, send: Send) -> AsyncIterator[Event]:
        if (
            request.tools
            and self.artifacts is None
            and ImageGeneration in set(map(type, request.tools))
        ):
            raise RequestError("ImageGeneration needs a store for its images: set `artifacts=`")
        effort, limit = self._settings.reasoning_effort, self._settings.max_output_tokens
        return send(with_defaults(request, self.info.model, effort, limit))
