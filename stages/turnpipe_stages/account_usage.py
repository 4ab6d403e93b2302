"""Turns a server's running totals into one `Usage`, which means the same on every API."""

from collections.abc import AsyncIterator

from msgspec.structs import astuple

from turnpipe_wire.items import HostedToolCall
from turnpipe_wire.request import LLMRequest
from turnpipe_wire.response import Usage
from turnpipe_wire.signals import End, Signal, UsageReport

from .chain import SendSignals

_MAX_COUNT = 2**53
_NUMBERS = (int, float)


async def account_usage(request: LLMRequest, send: SendSignals) -> AsyncIterator[Signal]:
    totals = None
    excludes_cache = False
    async for event in send(request):
        if type(event) is UsageReport:
            *counts, excludes_cache = astuple(event)
            for position, count in enumerate(counts):
                # Totals are restated, never added, and a missing one erases nothing.
                if count is not None and type(count) in _NUMBERS and 0 <= count < _MAX_COUNT:
                    totals = totals or [0] * len(counts)
                    totals[position] = int(count)
            continue
        if totals and type(event) is End:
            _settle(event, totals, excludes_cache, request)
        yield event


def _settle(end: End, counts: list[int], excludes_cache: bool, request: LLMRequest) -> None:
    prompt, output, cached, written, reasoning, total = counts
    if (limit := request.max_output_tokens) and output >= limit:
        # With hosted tools the count spans several generations, each with the limit to itself.
        hosted = any(isinstance(item, HostedToolCall) for item in end.output)
        end.limit_reached = output == limit or not hosted
    if excludes_cache:
        prompt += cached + written
    if reasoning and total == prompt + output + reasoning:  # This server counts reasoning apart.
        output += reasoning
    end.usage = Usage(prompt, output, cached, written, reasoning)
