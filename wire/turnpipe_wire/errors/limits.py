"""What a reply may cost. Sizes count after decompression.

Together, the limits keep the reading of any reply within a few seconds of CPU and 1 GiB.
"""

from . import ProviderError

MIB = 1 << 20

# These apply to each JSON document: an event, a plain body, or a call's arguments.
MAX_DEPTH = 128
MAX_DOCUMENT = 64 * MIB
MAX_DOCUMENT_VALUES = 1_000_000

# These apply to a whole reply.
MAX_REPLY = 256 * MIB
MAX_TEXT = 100 * MIB  # Text beyond ASCII counts fourfold, as Python may store it that way.
MAX_EVENTS = 1_000_000
MAX_LINES = 20_000_000
MAX_VALUES = 16_000_000
MAX_KEPT_VALUES = 2_000_000  # These stay in memory with the reply, as a citation's fields do.
MAX_ITEMS = 16_384
MAX_CALLS = 1024
MAX_ERROR_BODY = MIB


def over_limit(limit: str) -> ProviderError:
    return ProviderError(f"the reply is over the limit of {limit}", status=200, code="over_limit")
