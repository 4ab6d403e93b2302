"""What a codec is told about the server that a request is for."""

import hashlib
import re
from functools import lru_cache
from typing import Any, TypeGuard

from msgspec import Struct
from msgspec.structs import replace

from turnpipe_wire.schema.dialect import Dialect
from turnpipe_wire.values.items import Opaque

from .dialects import DIALECTS
from .models import ModelFacts, bare_name, family_fields, fields_of
from .presets import PER_MODEL
from .profile import Profile

_MAX_MODELS = 64
_BY = " by "  # In an origin, the vendor of the model follows this.


class Target(Struct, frozen=True):
    """`issuer` tells this API and base URL from all others, and is stamped on opaque state.

    A request's URL is `base_url`, a path, and `query`. `headers` are those that hold no secret.
    A codec gets the target that `for_model` gives, where all that is known has been applied.
    """

    issuer: str
    profile: Profile
    base_url: str
    query: str
    headers: dict[str, str]
    model: ModelFacts = ModelFacts()
    dialect: Dialect = Dialect()
    # These are caches: of `for_model`, and of the wire form of recent lists of tools.
    _by_model: dict[str, "Target"] = {}
    recent_tools: dict[bytes, Any] = {}

    def __repr__(self) -> str:
        return f"Target({self.issuer})"  # The path and the query can hold a token.

    def for_model(self, model: str) -> "Target":
        if (target := self._by_model.get(model)) is None:
            if len(self._by_model) >= _MAX_MODELS:
                self._by_model.clear()
            target = self._by_model[model] = self._applied(model)
        return target

    def _applied(self, model: str) -> "Target":
        """Take the family's facts, and then what is particular to that model on this server."""
        profile, api, name = self.profile, api_of(self.issuer), bare_name(model)
        fields = dict(family_fields(model))
        for presets, only_api, pattern, row in PER_MODEL:
            if profile.name in presets and only_api in (None, api) and re.match(pattern, name):
                fields |= row
                preset = Profile.preset(profile.name, api)
                for key, value in fields_of(Profile, row).items():
                    if getattr(profile, key) == getattr(preset, key):  # A user's change stands.
                        profile = replace(profile, **{key: value})
        facts = ModelFacts(**fields_of(ModelFacts, fields))
        rules = DIALECTS[profile.schema_dialect or facts.schema_dialect or "plain"]
        dialect = Dialect(**rules | fields_of(Dialect, fields))
        issuer = f"{self.issuer}{_BY}{facts.vendor}" if facts.vendor else self.issuer
        return Target(issuer, profile, self.base_url, self.query, self.headers, facts, dialect)

    def issued(self, opaque: Opaque | None) -> TypeGuard[Opaque]:
        return opaque is not None and (
            opaque.origin == self.issuer or _may_replay(opaque.origin, self.issuer)
        )


def api_of(origin: str) -> str:
    return origin.partition(" ")[0]


def masked_origin(origin: str) -> str:
    """Return an origin that hides its server's address, for state that leaves the application."""
    server, by, vendor = origin.partition(_BY)
    return f"{api_of(server)} {hashlib.sha256(server.encode()).hexdigest()[:16]}{by}{vendor}"


@lru_cache(maxsize=256)
def _may_replay(origin: str, issuer: str) -> bool:
    """An origin may name no vendor, and one that was read from a request names only its API."""
    (source, _, made_by), (server, _, vendor) = origin.partition(_BY), issuer.partition(_BY)
    same_server = source in (server, masked_origin(server), api_of(server))
    return same_server and (made_by == vendor or not (made_by and vendor))
