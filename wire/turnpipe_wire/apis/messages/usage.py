"""The `usage` object of a Messages reply, with all in it that changes the price."""

from turnpipe_wire.decode.decoder import Raw, member, text_or_none
from turnpipe_wire.decode.usage import UsageTally, count_or_none
from turnpipe_wire.errors.limits import MAX_CALLS
from turnpipe_wire.values.response import SideRun

_BILLING_FIELDS = frozenset({"speed", "cache_creation", "server_tool_use", "iterations"})


def report_usage(usage: Raw, tally: UsageTally) -> None:
    _report_counts(usage, tally)
    if tier := usage.get("service_tier"):
        tally.note_service_tier(tier)
    if not _BILLING_FIELDS.isdisjoint(usage):
        tally.bill(
            speed=text_or_none(usage.get("speed")),
            hour_cache_write_tokens=_hour_cache_writes(usage),
            web_searches=count_or_none(member(usage.get("server_tool_use"), "web_search_requests")),
            side_runs=_side_runs(usage.get("iterations")),
        )


def _report_counts(usage: Raw, tally: UsageTally) -> None:
    tally.report(
        input=usage.get("input_tokens"),
        output=usage.get("output_tokens"),
        cached=usage.get("cache_read_input_tokens"),
        cache_write=usage.get("cache_creation_input_tokens"),
        reasoning=member(usage.get("output_tokens_details"), "thinking_tokens"),
        total=None,
    )


def _hour_cache_writes(usage: Raw) -> int:
    return count_or_none(member(usage.get("cache_creation"), "ephemeral_1h_input_tokens")) or 0


def _side_runs(iterations: object) -> tuple[SideRun, ...]:
    """The top-level counts sum the runs that wrote the message, and leave out the others."""
    runs = []
    for run in iterations[:MAX_CALLS] if isinstance(iterations, list) else ():
        if isinstance(run, dict) and run.get("type") not in ("message", "fallback_message"):
            _report_counts(run, tally := UsageTally(input_excludes_cache=True))
            model = text_or_none(run.get("model"))
            runs.append(SideRun(tally.usage(), model, _hour_cache_writes(run)))
    return tuple(runs)
