"""What a codec is told about the server that a request is for."""

import hashlib
from functools import lru_cache
from typing import TypeGuard

from msgspec import Struct

from turnpipe_wire.values.items import Opaque

from .profile import Profile

_BY = " by "  # In an origin, the vendor of the model follows this.


class Target(Struct, frozen=True):
    """`issuer` tells this API and base URL from all others, and is stamped on opaque state.

    A request's URL is `base_url`, a path, and `query`. `headers` are those that hold no secret.
    """

    issuer: str
    profile: Profile
    base_url: str
    query: str
    headers: dict[str, str]

    def __repr__(self) -> str:
        return f"Target({self.issuer})"  # The path and the query can hold a token.

    def issued(self, opaque: Opaque | None) -> TypeGuard[Opaque]:
        return opaque is not None and (
            opaque.origin == self.issuer or _may_replay(opaque.origin, self.issuer)
        )


def masked_origin(origin: str) -> str:
    """Return an origin that hides its server's address, for state that leaves the application."""
    server, by, vendor = origin.partition(_BY)
    return f"{server.split(' ')[0]} {hashlib.sha256(server.encode()).hexdigest()[:16]}{by}{vendor}"


@lru_cache(maxsize=256)
def _may_replay(origin: str, issuer: str) -> bool:
    """An origin may name no vendor, and one that was read from a request names only its API."""
    (source, _, made_by), (server, _, vendor) = origin.partition(_BY), issuer.partition(_BY)
    same_server = source in (server, masked_origin(server), server.split(" ")[0])
    return same_server and (made_by == vendor or not (made_by and vendor))
