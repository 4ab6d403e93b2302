"""Turns a server's running totals into one `Usage`, which means the same on every API."""

from msgspec.structs import astuple

from turnpipe_wire.items import HostedToolCall
from turnpipe_wire.response import Usage
from turnpipe_wire.signals import End, UsageReport

_MAX_COUNT = 2**53


def account_usage(end: End, token_limit: int | None) -> None:
    if not (totals := _totals(end.reports)):
        return
    prompt, output, cached, written, reasoning, total = totals
    if token_limit and output >= token_limit:
        # With hosted tools the count spans several generations, each with the limit to itself.
        hosted = any(isinstance(item, HostedToolCall) for item in end.output)
        end.limit_reached = output == token_limit or not hosted
    if end.reports[-1].input_excludes_cache:
        prompt += cached + written
    if reasoning and total == prompt + output + reasoning:  # This server counts reasoning apart.
        output += reasoning
    end.usage = Usage(prompt, output, cached, written, reasoning)


def _totals(reports: list[UsageReport]) -> list[int] | None:
    """Totals are restated, never added, and a missing one erases nothing."""
    totals = None
    for report in reports:
        for position, count in enumerate(astuple(report)[:6]):
            if (type(count) is int or type(count) is float) and 0 <= count < _MAX_COUNT:
                totals = totals or [0] * 6
                totals[position] = int(count)
    return totals
