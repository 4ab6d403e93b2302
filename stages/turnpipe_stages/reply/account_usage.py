"""Turns a server's running totals into one `Usage`, which means the same on every API."""

from msgspec.structs import astuple

from turnpipe_wire.decode.signals import End, UsageReport
from turnpipe_wire.values.items import HostedToolCall
from turnpipe_wire.values.response import Usage

_MAX_COUNT = 2**53
_NUMBERS = (int, float)


def account_usage(end: End, token_limit: int | None) -> None:
    if not (totals := _totals(end.reports)):
        return
    prompt, output, cached, written, reasoning, total = totals
    if token_limit and output >= token_limit:
        # With hosted tools the count spans several generations, each with the limit to itself.
        hosted = any(isinstance(item, HostedToolCall) for item in end.output)
        end.limit_reached = output == token_limit or not hosted
    if end.input_excludes_cache:
        prompt += cached + written
    if reasoning and total == prompt + output + reasoning:  # This server counts reasoning apart.
        output += reasoning
    end.usage = Usage(prompt, output, cached, written, reasoning)


def _totals(reports: list[UsageReport]) -> list[int] | None:
    """Totals are restated, never added, and a missing one erases nothing."""
    totals, reported = [0] * 6, False
    for report in reports:
        for position, count in enumerate(astuple(report)):
            if count is not None and type(count) in _NUMBERS and 0 <= count < _MAX_COUNT:
                totals[position], reported = int(count), True
    return totals if reported else None
