"""The record of every request that a call sends, so that no part of its bill is lost."""

import asyncio
import inspect
import logging
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from time import monotonic
from typing import TypeAlias

import anyio
from msgspec import Struct
from msgspec.structs import replace

from turnpipe_wire.client import WireClient
from turnpipe_wire.decode.reader import ReplyReader
from turnpipe_wire.decode.usage import UsageTally
from turnpipe_wire.errors import ProviderError
from turnpipe_wire.http.errors import redacted
from turnpipe_wire.http.messages import HttpReply
from turnpipe_wire.lenient import map_strings, replace_surrogates
from turnpipe_wire.secrets import Secrets
from turnpipe_wire.servers.profile import Profile
from turnpipe_wire.servers.recognition import judging_profile, recognise
from turnpipe_wire.values.events import unfinished
from turnpipe_wire.values.response import Attempt, LLMResponse, Outcome, Usage

log = logging.getLogger("turnpipe")

OnAttempt: TypeAlias = Callable[[Attempt], object]

_REPORTING: set[asyncio.Task[None]] = set()  # An event loop holds its tasks only weakly.


class Exchange(Struct, eq=False):
    """One request and its reply. `decode` fills it in, and `normalize_finish` ends it."""

    client: WireClient
    requested_model: str
    request_size: int
    secrets: Secrets
    account: int
    reader: ReplyReader
    tally: UsageTally
    started: float
    reply: HttpReply | None = None
    error: ProviderError | None = None
    outcome: Outcome = "cancelled"
    ended: float | None = None

    def __repr__(self) -> str:
        return f"Exchange({self.requested_model})"

    @property
    def was_accepted(self) -> bool:
        """Whether the server answered with a 2xx status. Only such a request is billed."""
        return self.reply is not None and self.reply.status < 300

    @property
    def usage(self) -> Usage:
        return self.tally.usage(self.client.target.profile.thinking_only_in_total)

    @property
    def server(self) -> Profile:
        """The profile to judge the reply by. A gateway may front several kinds of server."""
        header = self.reply.headers.get(b"server") if self.reply else None
        preset = recognise(header, self.reader.decoder.fingerprint) or self.client.greeting.preset
        return judging_profile(self.client.target.profile, preset)

    def labels(self) -> tuple[str, str | None, str | None]:
        """Return the model, the reply's id and the request id. They get logged, so hold no key."""
        decoder, secrets = self.reader.decoder, self.secrets
        model = decoder.model or self.requested_model
        reply_id, request_id = decoder.id, self.reply.request_id if self.reply else None
        text = f"{model} {reply_id} {request_id}"
        if text.isascii() and not secrets.has_key_in(text):
            return model, reply_id, request_id
        labels = replace_surrogates((model, reply_id, request_id))
        hidden, reply_id, request_id = map_strings(labels, secrets.redact_keys)
        # A header that routes by all or a part of the model's name does not make that a secret.
        is_safe = not secrets.has_key_in(model.replace(self.requested_model, " "))
        is_safe = is_safe or self.client.credentials.routes_by(model)
        return labels[0] if is_safe else hidden, reply_id, request_id

    def failed(self, error: ProviderError) -> ProviderError:
        """Add what had arrived to *error*, and take the secrets out of it."""
        endpoint = self.client.http.endpoint
        if self.was_accepted:
            so_far = unfinished(self.reader.arrived(), self.labels()[0], endpoint.origin)
            error.partial = replace(so_far, usage=self.usage, billing=self.tally.billing)
        self.error = error
        missing_key = self.client.credentials.missing_key
        return redacted(error, endpoint, self.reply, self.secrets, missing_key)

    def as_attempt(self) -> Attempt:
        model, _, request_id = self.labels()
        return Attempt(
            model,
            self.client.http.endpoint.origin,
            self.outcome,
            self.usage,
            (self.ended or monotonic()) - self.started,
            request_id or (self.error.request_id if self.error else None),
            self.reply.safe_headers(self.secrets) if self.reply else {},
            self.tally.billing,
        )

    def report_to(self, listeners: tuple[OnAttempt, ...]) -> list[Awaitable[object]]:
        """Call each `on_attempt` function, and return what the async ones gave."""
        attempt, pending = self.as_attempt(), []
        for listener in listeners:
            with _failure_logged():
                if inspect.isawaitable(result := listener(attempt)):
                    pending.append(result)
        return pending


async def finish_reports(pending: list[Awaitable[object]]) -> None:
    """Wait for async listeners. Cancelling the call does not stop them, as a bill would be lost."""

    async def finish() -> None:
        for report in pending:
            with _failure_logged():
                await report

    with anyio.CancelScope(shield=True):
        if anyio.get_cancelled_exc_class() is not asyncio.CancelledError:
            await finish()
            return
        # No scope shields from asyncio's own cancellation, but a task of their own does.
        _REPORTING.add(task := asyncio.create_task(finish()))
        task.add_done_callback(_REPORTING.discard)
        await asyncio.wait([task])


@contextmanager
def _failure_logged() -> Iterator[None]:
    try:
        yield
    except Exception:
        log.exception("on_attempt failed")


class Ledger(Struct, eq=False):
    """What all the stages of one call share. `as_stream` says whether servers are asked to stream.

    `abandoned` is set when the consumer has left while another task was still reading.
    """

    as_stream: bool
    exchanges: list[Exchange] = []
    abandoned: bool = False

    @property
    def usage(self) -> Usage:
        """The sum of what every attempt has reported. One that got no 2xx reply cost nothing."""
        billed = (e for e in self.exchanges if e.was_accepted)
        return sum((exchange.usage for exchange in billed), Usage())

    def with_discarded(self, response: LLMResponse) -> LLMResponse:
        """Return *response* with every attempt listed but the one that gave it."""
        if len(self.exchanges) < 2:
            return response
        done = [exchange for exchange in self.exchanges if exchange.outcome == "done"]
        billed = [e for e in self.exchanges if e.was_accepted]
        candidates = (done if response.raw_finish != "unfinished" else billed) or self.exchanges
        # A stage may have chosen any of them, and may have rewritten all but its id and its usage.
        source = max(
            reversed(candidates),
            key=lambda e: (e.usage == response.usage, e.labels()[1] == response.id),
        )
        others = [exchange.as_attempt() for exchange in self.exchanges if exchange is not source]
        return replace(response, discarded=tuple(others))

    def with_usage_so_far(self, partial: LLMResponse) -> LLMResponse:
        """Return a response that stopped early, with the usage of the attempt that ran last."""
        if not self.exchanges:
            return partial
        last = max(self.exchanges, key=lambda exchange: exchange.ended or monotonic())
        partial = replace(partial, usage=last.usage, billing=last.tally.billing)
        others = [exchange.as_attempt() for exchange in self.exchanges if exchange is not last]
        return replace(partial, discarded=tuple(others))

    def abandon(self) -> None:
        """Stop the replies that are being read, and let no further request go out."""
        self.abandoned = True
        for exchange in self.exchanges:
            if exchange.reply and exchange.ended is None:
                exchange.reply.body.abort()
