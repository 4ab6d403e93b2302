"""The client: one endpoint, one API and a chain of stages."""

import logging
import os
from collections.abc import Mapping
from typing import Any, Self, Unpack

from turnpipe_stages.chain import Chain, Stage
from turnpipe_stages.defaults import Defaults
from turnpipe_stages.ledger import Ledger
from turnpipe_stages.output.store_artifacts import StoreArtifacts
from turnpipe_stages.reply import reply_stages
from turnpipe_stages.reply.decode_wire_names import encode_wire_names
from turnpipe_stages.telemetry import telemetry
from turnpipe_wire.apis import DEFAULT_API
from turnpipe_wire.client import Greeting, WireClient
from turnpipe_wire.errors import ConfigError
from turnpipe_wire.http.messages import HttpRequest
from turnpipe_wire.values.info import LLMModelInfo, TokenCount
from turnpipe_wire.values.request import LLMRequest, as_request
from turnpipe_wire.values.response import LLMResponse

from .artifacts import store_for
from .config.catalog import ModelCatalog
from .config.credentials import credentials_for, drop_replaced_credentials
from .config.options import ALL_KEYS, VIEW_KEYS, CheckedOptions, Options, ViewOptions, checked
from .config.server import checked_codec, http_client_for, target_for
from .stream import EventStream, response_of

log = logging.getLogger("turnpipe")

# The options that each part of an LLM depends on. A view builds only the parts that it changes.
_TARGET_KEYS = frozenset({"api", "profile", "headers"})
_CREDENTIAL_KEYS = _TARGET_KEYS | {"api_key", "api_key_env", "auth"}
_CATALOG_KEYS = frozenset({"api", "model", "models", "reasoning_effort", "context_window_tokens"})


class LLM:
    """A model on one server, behind one API. Call `stream` or `invoke`, or give it to `run_tools`.

    With no options it is OpenAI's Responses API, with the key in `OPENAI_API_KEY`. `api` and
    `base_url` choose another server, and `api_key` or `api_key_env` another key. It makes one
    attempt at each request, so add `stages=[Retry()]` for more. docs/servers.md has every option.

    `info` says which model and endpoint it uses, `profile` what that server can do, and `catalog`
    how much each model can take.
    """

    def __init__(self, model: str | None = None, **options: Unpack[Options]) -> None:
        self._codec = checked_codec(options.get("api", DEFAULT_API))
        self._options = checked({**options, "model": model}, ALL_KEYS, self._codec.vendor.name)
        self._http = http_client_for(self._options, self._codec.vendor)
        self._greeting = Greeting()
        self._is_view = False
        self._build(ALL_KEYS)
        info = self.info
        log.info("model endpoint %s api=%s model=%s", info.endpoint, info.api, info.model)

    @classmethod
    def from_config(
        cls, path: str | os.PathLike[str], *, table: str | None = None, **overrides: Any
    ) -> Self:
        """Make an LLM from the `[openai]` or `[anthropic]` table of a TOML file.

        Other keywords, such as `stages`, are added to the file's options, and override them.
        """
        from .config.file import options_from_file

        return cls(**options_from_file(path, table) | overrides)

    def with_options(self, model: str | None = None, **options: Unpack[ViewOptions]) -> Self:
        """Return a view of this LLM with some options changed, such as a tenant's `api_key`.

        A view is cheap, and shares this LLM's connections, so it cannot change `base_url`,
        `transport`, `tls` or `insecure_http`. Closing it does nothing. Credentials that it is
        given take the place of this LLM's.
        """
        changes: Mapping[str, Any] = options if model is None else {**options, "model": model}
        table = self._codec.vendor.name
        for key in changes.keys() & ALL_KEYS - VIEW_KEYS:
            raise ConfigError(f"{table}.{key} decides the connection, so it needs a new LLM")
        for key in "api_key", "api_key_env":
            if changes.get(key, "") is None:  # A tenant with no key must not get the operator's.
                raise ConfigError(f"{table}.{key} is None: to send no key, pass api_key_env=False")
        view = object.__new__(type(self))
        view.__dict__.update(self.__dict__, _is_view=True, _options=CheckedOptions(self._options))
        changes = checked(changes, VIEW_KEYS, table)
        drop_replaced_credentials(view._options, changes)
        view._options.update(changes)
        if "api" in changes:
            view._codec = checked_codec(changes["api"])
        view._build(frozenset(changes))
        return view

    def stream(self, request: LLMRequest | str) -> EventStream:
        """Return the events of a reply, to be read inside `async with`.

        Entering the block sends the request and waits for the first event. The last one is `Done`.
        """
        return EventStream(self.chain, as_request(request))

    async def invoke(self, request: LLMRequest | str) -> LLMResponse:
        """Return the whole reply. It is asked for unstreamed, and passes the same stages."""
        return await response_of(self.chain, as_request(request), Ledger(as_stream=False))

    def preview(self, request: LLMRequest | str, stream: bool = False) -> HttpRequest:
        """Return the HTTP request that would go out, with its secrets masked. Nothing is sent.

        Your stages do not run, and neither does an `api_key` or `auth` function.
        """
        request, _ = encode_wire_names(self._defaults.applied_to(as_request(request)))
        http_request, _ = self.chain.client.encode(request, stream)
        return self._credentials.masked(http_request)

    async def count_tokens(self, request: LLMRequest | str) -> TokenCount:
        """Return the size of a request's prompt, without calling the model or your stages.

        The server counts it if it has a route for that. Otherwise this is an estimate, and the
        result's `exact` is false.
        """
        from turnpipe_wire.token_count import count_tokens

        request, _ = encode_wire_names(self._defaults.applied_to(as_request(request)))
        if self.artifacts is not None:
            request = await StoreArtifacts(self.artifacts).loaded(request)
        return await count_tokens(request, self.chain.client)

    async def discover(self) -> Self:
        """Ask the server about itself, and return an LLM with its profile, models and window.

        What you configured stands, except a window that is larger than the real one. The window
        is that of this LLM's model, which Ollama is made to load. The two LLMs share their
        connections, so close either.
        """
        from .config.discovered import discovered_options

        changes = await discovered_options(self._options, self.chain.client, self.info.model)
        found = self.with_options(**changes)
        found._is_view = self._is_view
        return found

    async def aclose(self) -> None:
        """Close this event loop's connections: idle ones now, and the rest as their calls end.

        The LLM can still be used afterwards.
        """
        if not self._is_view:
            await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    def __repr__(self) -> str:
        info = self.info
        return f"{type(self).__name__}({info.model!r}, api={info.api!r}, at {info.endpoint})"

    def _user_stages(self) -> tuple[Stage, ...]:
        stages: tuple[Stage, ...] = self._options.get("stages", ())
        return stages

    def _build(self, changed: frozenset[str]) -> None:
        options, codec, endpoint = self._options, self._codec, self._http.endpoint
        vendor, window = codec.vendor, options.get("context_window_tokens")
        if not changed.isdisjoint(_TARGET_KEYS):
            self._target = target_for(options, codec, endpoint)
            self.profile = self._target.profile
        if not changed.isdisjoint(_CREDENTIAL_KEYS):
            self._credentials = credentials_for(options, vendor, endpoint, self.profile)
        if not changed.isdisjoint(_CATALOG_KEYS):
            models = tuple(options.get("models", ()))
            model = options["model"] or next(iter(models), vendor.default_model)
            self.catalog = ModelCatalog(
                default=model,
                selectable=models or (model,),
                default_effort=options.get("reasoning_effort"),
                configured_window=window,
                guessed_window=vendor.default_window,
            )
            tokens = self.catalog.context_window()
            self.info = LLMModelInfo(vendor.name, model, tokens, endpoint.origin, codec.api)
        if "artifacts" in changed:
            self.artifacts = store_for(options.get("artifacts"), vendor.name)

        self._defaults = Defaults(
            self.info.model,
            options.get("reasoning_effort"),
            options.get("max_output_tokens"),
            self.artifacts is not None,
        )
        client = WireClient(
            codec,
            self._target,
            self._http,
            self._credentials,
            self._greeting,
            options.get("timeout", 3600),
            options.get("idle_timeout", 600),
            window,
        )
        wire_stages, on_attempt = options.get("wire_stages", ()), options.get("on_attempt")
        user_stages = self._user_stages()
        stages: tuple[Any, ...] = (
            *user_stages,
            *(() if self.artifacts is None else (StoreArtifacts(self.artifacts),)),
            self._defaults.before(telemetry),
            *reply_stages(wire_stages),
        )
        listeners = () if on_attempt is None else (on_attempt,)
        has_user_stages = bool(user_stages or wire_stages)
        self.chain = Chain(stages, self.info, client, has_user_stages, bool(wire_stages), listeners)
