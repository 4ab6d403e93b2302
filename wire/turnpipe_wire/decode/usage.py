"""A server's running token counts, as one `Usage` that means the same on every API."""

from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from turnpipe_wire.values.response import NO_USAGE, Billing, Usage

_MAX_COUNT = 2**53
_NUMBERS = (int, float)
_NO_BILLING = Billing()
_STANDARD_TIERS = ("default", "auto", "standard", "")


def count_or_none(value: Any) -> int | None:
    return int(value) if type(value) in _NUMBERS and 0 <= value < _MAX_COUNT else None


class UsageTally(Struct, gc=False):
    """What a reply has reported so far. It is up to date at any moment, so a cut loses nothing."""

    input_excludes_cache: bool
    _counts: list[int] | None = None
    billing: Billing | None = None

    def report(
        self, input: Any, output: Any, cached: Any, cache_write: Any, reasoning: Any, total: Any
    ) -> None:
        """Counts are restated, never added, and a missing or nonsensical one erases nothing."""
        counts = self._counts or [0, 0, 0, 0, 0, 0]
        for position, count in enumerate((input, output, cached, cache_write, reasoning, total)):
            if count is None or (count == counts[position] and self._counts):
                continue
            is_plain = type(count) is int and 0 <= count < _MAX_COUNT
            if is_plain or (count := count_or_none(count)) is not None:
                counts[position], self._counts = count, counts

    def bill(self, **facts: Any) -> None:
        """Note those fields of `Billing` that have a value."""
        if known := {field: value for field, value in facts.items() if value}:
            self.billing = replace(self.billing or _NO_BILLING, **known)

    def note_service_tier(self, tier: Any) -> None:
        """The last tier that a reply names is the one that was used."""
        named = None if tier in _STANDARD_TIERS or not isinstance(tier, str) else tier
        if named or self.billing:
            self.billing = replace(self.billing or _NO_BILLING, service_tier=named)

    @property
    def generated(self) -> int:
        """The output count as the server gave it, which is the one that its limit applies to."""
        return self._counts[1] if self._counts else 0

    def usage(self, thinking_only_in_total: bool = False) -> Usage:
        if self._counts is None:
            return NO_USAGE
        prompt, output, cached, written, reasoning, total = self._counts
        if self.input_excludes_cache:
            prompt += cached + written
        if thinking_only_in_total and not reasoning:
            reasoning = max(0, total - prompt - output)
        if reasoning and total == prompt + output + reasoning:  # This server counts it apart.
            output += reasoning
        return Usage(prompt, output, cached, written, reasoning)
