"""The ASGI app: it routes a client, reads its request, and has it answered."""

import inspect
import logging
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from time import monotonic
from typing import TypeAlias

from msgspec import Struct

from turnpipe_wire.apis import APIS, DEFAULT_API, codec_for
from turnpipe_wire.apis.server_roles import find_role, import_request, role_for
from turnpipe_wire.errors import ConfigError, ProviderError, RequestError
from turnpipe_wire.jsonio import encode
from turnpipe_wire.values.response import Usage

from ..llm import LLM
from .admission import check_allowed, check_body_headers, check_caller
from .answer import StreamedAnswer
from .client import Client, Receive, Scope, Send
from .failures import Refused, failure_for
from .rendering import new_renderer, plain_body
from .tasks import ClientLeftError, while_client_stays

_logger = logging.getLogger("turnpipe.serve")

Upstreams: TypeAlias = LLM | Sequence[LLM]
Route: TypeAlias = Callable[[Mapping[str, str]], Upstreams | Awaitable[Upstreams]]

_MODELS = "/v1/models"


class _Record(Struct):
    """What the log says of one request."""

    model: str = "-"
    usage: Usage = Usage()
    outcome: str = "left"


class Gateway:
    """An ASGI app that serves Responses, Chat Completions and Messages from any models.

    *upstreams* is an `LLM`, a list of them, or a function, sync or async, that is given a client's
    headers in lower case and returns either or raises `Refused`. The request's model picks the
    first `LLM` whose `models` has it. The LLMs stay yours to close.

    `allow` names the fields and hosted tools that clients may pass upstream, beyond those that are
    known to be harmless. `hosts` are the names, other than loopback's, by which a proxy on this
    machine reaches it. A stream that is silent for `keep_alive` seconds gets a keep-alive.
    `log` is given one line for each request, which by default goes to the logger `turnpipe.serve`.
    """

    def __init__(
        self,
        upstreams: Upstreams | Route,
        *,
        allow: Collection[str] = (),
        hosts: Collection[str] = (),
        keep_alive: float = 5.0,
        log: Callable[[str], object] = _logger.info,
    ) -> None:
        for name, names in ("allow", allow), ("hosts", hosts):
            if isinstance(names, str) or not all(isinstance(entry, str) for entry in names):
                raise ConfigError(f"Gateway: `{name}` is a list of names")
        if not (isinstance(keep_alive, int | float) and keep_alive > 0):
            raise ConfigError("Gateway: `keep_alive` is a positive number of seconds")
        self._route = upstreams if callable(upstreams) else None
        self._models = {} if callable(upstreams) else _by_model(upstreams)
        self._allow, self._hosts = frozenset(allow), frozenset(map(str.lower, hosts))
        self._keep_alive, self._log = keep_alive, log
        self._apis = {f"/v1/{codec_for(api).path}": api for api in APIS if find_role(api)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            for _ in "startup", "shutdown":
                await send({"type": f"{(await receive())['type']}.complete"})
        elif scope["type"] != "http":
            await send({"type": "websocket.close"})
        else:
            client, record, started = Client(receive, send), _Record(), monotonic()
            path = scope["path"].removeprefix(scope.get("root_path", "").rstrip("/"))
            try:
                await self._serve(scope, path, client, record)
            except ClientLeftError:
                pass
            finally:
                usage, seconds = record.usage, monotonic() - started
                self._log(
                    f"{scope['method']} {_printable(path)} {client.status or '-'} {record.outcome} "
                    f"model={_printable(record.model)} input={usage.input_tokens} "
                    f"cached={usage.cached_tokens} output={usage.output_tokens} {seconds:.2f}s"
                )

    async def _serve(self, scope: Scope, path: str, client: Client, record: _Record) -> None:
        api = self._apis.get(path)
        try:
            headers = {
                k.decode("latin-1").lower(): v.decode("latin-1") for k, v in scope["headers"]
            }
            check_caller(headers, (scope.get("server") or ("",))[0], self._hosts)
            if not (api or f"{path}/".startswith(f"{_MODELS}/")):
                raise Refused(404, f"This gateway serves {', '.join([*self._apis, _MODELS])}.")
            if scope["method"] != (method := "POST" if api else "GET"):
                raise Refused(405, f"This path takes only {method}.")
            models = await self._models_for(headers)
            if api:
                check_body_headers(headers)
                await self._answer(api, models, client, record)
            else:
                listing = _listing(models, path[len(_MODELS) + 1 :])
                await client.send_json(200, encode(listing), {})
                record.outcome = "done"
        except ClientLeftError:
            raise
        except Exception as error:
            _note(error, record)
            failure = failure_for(error)
            body = role_for(api or DEFAULT_API).renderer.error_body(failure)
            await client.send_json(failure.status, encode(body), failure.headers)

    async def _models_for(self, headers: Mapping[str, str]) -> dict[str, LLM]:
        if self._route is None:
            return self._models
        upstreams = self._route(headers)
        return _by_model(await upstreams if inspect.isawaitable(upstreams) else upstreams)

    async def _answer(
        self, api: str, models: dict[str, LLM], client: Client, record: _Record
    ) -> None:
        imported = import_request(await client.read_body(), api)
        request = imported.request
        if not request.model:
            raise RequestError("the request must name a `model`")
        llm, record.model = _chosen(models, request.model), request.model
        if imported.guarded or imported.hosted_work:
            check_allowed(imported, self._allow)
        renderer = new_renderer(api, request.model, imported.stream, imported.with_usage)
        if not imported.stream:
            response = await while_client_stays(llm.invoke(request), client.wait_until_gone)
            record.usage = sum((attempt.usage for attempt in response.discarded), response.usage)
            record.outcome = response.finish
            await client.send_json(200, plain_body(renderer, response), {})
            return
        stream = llm.stream(request)
        answer = StreamedAnswer(stream, renderer, client, self._keep_alive)
        try:
            await answer.run()
            record.outcome = stream.partial.finish
        except Exception as error:
            if isinstance(error, ClientLeftError) or not answer.has_started:
                raise
            _note(error, record)
            renderer.fail(failure_for(error))
        finally:
            record.usage = answer.source.usage
        await client.send_events(renderer.frames, more=False)


def _by_model(upstreams: object) -> dict[str, LLM]:
    llms = upstreams if isinstance(upstreams, list | tuple) else [upstreams]
    models: dict[str, LLM] = {}
    for llm in llms:
        if not isinstance(llm, LLM):
            raise ConfigError(f"Gateway: an upstream is an LLM, not a {type(llm).__name__}")
        for name in (*llm.catalog.selectable, llm.catalog.default):
            models.setdefault(name, llm)
    return models


def _chosen(models: dict[str, LLM], name: str) -> LLM:
    if name not in models:
        problem = f"The model {name[:200]!r} is not served here. Use one of: {', '.join(models)}."
        raise Refused(404, problem, code="model_not_found")
    return models[name]


def _listing(models: dict[str, LLM], wanted: str) -> dict[str, object]:
    """Both vendors use this path, so the body has the fields of both."""

    def entry(name: str) -> dict[str, object]:
        openai = {"object": "model", "created": 0, "owned_by": "turnpipe"}
        anthropic = {"type": "model", "display_name": name, "created_at": "1970-01-01T00:00:00Z"}
        return {"id": name, **openai, **anthropic}

    if wanted:
        _chosen(models, wanted)
        return entry(wanted)
    ends = {"first_id": next(iter(models), None), "last_id": next(reversed(models), None)}
    return {"object": "list", "data": [entry(name) for name in models], "has_more": False, **ends}


def _note(error: Exception, record: _Record) -> None:
    """A server's words may quote the prompt, so they are logged only if it never read that."""
    record.outcome = type(error).__name__
    if isinstance(error, ProviderError):
        if error.partial:
            record.usage = error.partial.usage
        is_setup = error.status in (0, 401, 404, 405) or 300 <= error.status < 400
        detail = str(error) if is_setup else f"{error.status} {error.code or ''}".strip()
        record.outcome += f"({_printable(detail, 1000)})"
    elif not isinstance(error, Refused | RequestError):
        _logger.error("the gateway failed", exc_info=error)


def _printable(text: str, limit: int = 200) -> str:
    text = text[:limit]
    return text if text.isprintable() else ascii(text)
