"""What a codec is told about the server that a request is for."""

from typing import TypeGuard

from msgspec import Struct

from turnpipe_wire.values.items import Opaque

from .profile import Profile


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
        return opaque is not None and opaque.origin == self.issuer
