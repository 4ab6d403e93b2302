"""Adds a reply's usage to its end, and notices a reply that the token limit cut."""

from collections.abc import AsyncIterator

from msgspec.structs import replace

from turnpipe_stages.chain import Send
from turnpipe_stages.ledger import Exchange
from turnpipe_wire.decode.signals import ReplyEnd, WireEvent
from turnpipe_wire.values.items import HostedToolCall
from turnpipe_wire.values.request import LLMRequest


async def account_usage(request: LLMRequest, send: Send) -> AsyncIterator[WireEvent]:
    """The counts come from the exchange, so that they outlive a stream that is cut or left."""
    async for event in send(request):
        if type(event) is ReplyEnd:
            event = _with_usage(event, send.exchanges[-1], request.max_output_tokens)
        yield event


def _with_usage(end: ReplyEnd, exchange: Exchange, token_limit: int | None) -> ReplyEnd:
    tally, reason = exchange.tally, end.reason
    # Some servers say that a reply is complete when the limit has cut it.
    if token_limit and reason == "stop" and tally.generated >= token_limit:
        # With hosted tools the count spans several generations, each with the limit to itself.
        hosted = any(isinstance(item, HostedToolCall) for item in end.output)
        reason = "length" if tally.generated == token_limit or not hosted else reason
    return replace(end, reason=reason, usage=exchange.usage, billing=tally.billing)
