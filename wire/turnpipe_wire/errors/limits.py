"""What a reply may cost. Sizes count after decompression."""

from . import ProviderError

MIB = 1 << 20

MAX_DEPTH = 128
MAX_EVENT = 64 * MIB
MAX_REPLY = 256 * MIB
MAX_EVENTS = 2_000_000  # A flood of tiny events would take minutes to reach MAX_REPLY.
MAX_CALLS = 1024
MAX_ERROR_BODY = MIB


def over_limit(limit: str) -> ProviderError:
    return ProviderError(f"the reply is over the limit of {limit}", status=200, code="over_limit")
