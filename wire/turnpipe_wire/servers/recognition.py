"""Which preset fits a server: by its address, or by the marks in what it sends."""

import re
from functools import lru_cache

from .presets import HOSTS, MARKS, PER_PATH
from .profile import Profile

_BY_SERVER_HEADER = {m.server_header: name for name, m in MARKS.items() if m.server_header}


def preset_for_host(host: str) -> str:
    known = (name for pattern, name in HOSTS.items() if re.search(rf"(^|\.)({pattern})$", host))
    return next(known, "neutral")


@lru_cache(maxsize=64)
def profile_at(preset: str, api: str, base_path: str) -> Profile:
    """A preset's profile, with what is particular to this API and this path."""
    profile = Profile.preset(preset, api)
    for name, only_api, pattern, fields in PER_PATH:
        if name == profile.name and only_api in (None, api) and re.search(pattern, base_path):
            profile = profile.replace(**fields)
    return profile


def recognise(server_header: bytes | None, fingerprint: str | None) -> str | None:
    """The preset of the server that sends this `Server` header or `system_fingerprint`."""
    if fingerprint:
        for name, marks in MARKS.items():
            if marks.fingerprint_prefix and fingerprint.startswith(marks.fingerprint_prefix):
                return name
    return _BY_SERVER_HEADER.get(server_header) if server_header else None


def is_hinted_by(reply_id: str | None) -> bool:
    """Whether this id has the shape of a server that can be asked what it is."""
    return any(m.id_pattern and re.fullmatch(m.id_pattern, reply_id or "") for m in MARKS.values())


def greeted_by(body: bytes) -> str | None:
    """The preset of the server that answers `GET /` with this body."""
    return next((name for name, marks in MARKS.items() if marks.greeting == body.strip()), None)


def judging_profile(profile: Profile, recognised: str | None) -> Profile:
    """The profile to judge a reply by. What the user's profile states comes before recognition."""
    return profile if recognised is None else _with_recognised(profile, recognised)


@lru_cache(maxsize=64)
def _with_recognised(profile: Profile, recognised: str) -> Profile:
    server, neutral = Profile.preset(recognised), Profile()
    unstated = [
        field
        for field in ("schema_with_tools", "long_prompts", "closes_after_stream")
        if getattr(profile, field) == getattr(neutral, field)
    ]
    return profile.replace(name=recognised, **{field: getattr(server, field) for field in unstated})
