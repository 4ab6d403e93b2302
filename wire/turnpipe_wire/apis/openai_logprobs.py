"""Token probabilities, which both of OpenAI's APIs report in the same form."""

from typing import Any

from turnpipe_wire.decode.decoder import member
from turnpipe_wire.errors.limits import MAX_KEPT_VALUES, over_limit
from turnpipe_wire.values.response import TokenLogprob

_IMPOSSIBLE = -9999.0  # JSON has no infinity, so OpenAI writes this, and other servers null.


class LogprobReader:
    """Keeps only tokens and their numbers, which is a small part of what a server sends."""

    def __init__(self) -> None:
        self._kept = 0

    def read(self, entries: Any) -> list[TokenLogprob]:
        return [
            self._token(entry, tuple(map(self._token, _objects(entry.get("top_logprobs")))))
            for entry in _objects(entries)
        ]

    def _token(self, entry: dict[str, Any], top: tuple[TokenLogprob, ...] = ()) -> TokenLogprob:
        self._kept += 1
        if self._kept > MAX_KEPT_VALUES:
            raise over_limit(f"{MAX_KEPT_VALUES:,} token probabilities")
        number: Any = entry.get("logprob")
        is_number = type(number) in (int, float) and _IMPOSSIBLE < number < 1
        return TokenLogprob(entry["token"], float(number) if is_number else _IMPOSSIBLE, top)


def _objects(entries: Any) -> list[dict[str, Any]]:
    if not isinstance(entries, list):
        return []
    return [entry for entry in entries if type(member(entry, "token")) is str]
