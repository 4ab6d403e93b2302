"""The last stage: it sends the request once, and yields what the reply's bytes decode to."""

from collections.abc import AsyncIterator
from contextlib import suppress
from time import monotonic

from turnpipe_stages.chain import Send
from turnpipe_stages.ledger import Exchange
from turnpipe_wire.decode.deadline import Deadline
from turnpipe_wire.decode.decoder import OPEN
from turnpipe_wire.decode.reader import ReplyReader
from turnpipe_wire.decode.signals import WireEvent
from turnpipe_wire.errors import TurnpipeError
from turnpipe_wire.http.client import error_of, is_success
from turnpipe_wire.http.errors import FAILURES, NOT_SENT, as_provider_error
from turnpipe_wire.http.messages import HttpReply
from turnpipe_wire.values.request import LLMRequest

from .prompt_checks import refuse_oversized_prompt

# Reading to the end of the body lets the connection be used again.
_WAIT_FOR_BODY_END = 0.1
_ABANDONED = "the stream was closed before its end"


async def decode(request: LLMRequest, send: Send) -> AsyncIterator[WireEvent]:
    """Yield deltas and call fragments as they come, and then `ReplyEnd`, or raise."""
    client, ledger, model = send.chain.client, send.ledger, request.model or ""
    http_request, decoder = client.encode(request, ledger.as_stream)
    if client.window:
        refuse_oversized_prompt(request, client, client.window)
    started, timeout = monotonic(), client.timeout
    http_request, secrets, account = await client.credentials.sign(
        http_request, model, started + timeout
    )
    if ledger.abandoned:
        raise TurnpipeError(_ABANDONED)
    deadline = Deadline(started, timeout, client.idle_timeout if ledger.as_stream else timeout)
    reader = ReplyReader(decoder, send.chain.has_wire_stages)
    size = len(http_request.body)
    exchange = Exchange(client, model, size, secrets, account, reader, decoder.tally, started)
    send.exchanges.append(exchange)
    ledger.exchanges.append(exchange)

    reply, failure, reuse = None, None, True
    last_events: list[WireEvent] = []  # These are yielded once the connection is free.
    try:
        exchange.reply = reply = await client.http.send(http_request, secrets, deadline.at)
        del http_request  # A long history must not stay in memory twice while its reply streams.
        if not is_success(reply):
            raise await error_of(reply, deadline.at)
        read, is_one_read, chunk = reply.body.read, reply.arrived_whole, b""
        try:
            while decoder.state in OPEN and not ledger.abandoned:
                if not (chunk := await read(deadline.at)):
                    break
                events, progressed = reader.feed(chunk)
                for event in events:
                    yield event
                if is_one_read:
                    chunk = b""
                    break
                # The deadline moves after the yields, so that the consumer's time is not idleness.
                if progressed:
                    deadline.on_progress(decoder.state == "awaiting_usage")
                else:
                    deadline.on_no_progress()
        except OSError:
            if decoder.state == "reading":  # After a finish reason, only the usage is lost.
                raise
            chunk = b""
        last_events, failure = reader.finish(), reader.failure
        # A next request would race such a server's close, and one that lost is not sent again.
        reuse = not (b"transfer-encoding" in reply.headers and exchange.server.closes_after_stream)
        if chunk and reuse and not failure:
            await _read_to_end(reply)
    except FAILURES as error:
        failure = as_provider_error(error, reply, deadline.describe())
    finally:
        chunk = b""  # A debugger that prints locals must not find an echoed key here.
        if reply:
            await reply.body.aclose(reuse)
    if ledger.abandoned:
        raise TurnpipeError(_ABANDONED)
    for event in last_events:
        yield event
    if failure:
        last_events = events = []
        if reply is None and failure.code in NOT_SENT:
            send.exchanges.remove(exchange)
            ledger.exchanges.remove(exchange)
        raise exchange.failed(failure)


async def _read_to_end(reply: HttpReply) -> None:
    deadline = monotonic() + _WAIT_FOR_BODY_END
    with suppress(*FAILURES):
        while await reply.body.read(deadline) and monotonic() < deadline:
            pass
