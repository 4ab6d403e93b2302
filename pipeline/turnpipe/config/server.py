"""The server that a client talks to: its connections, its profile and its target."""

import hashlib
import logging
import os
from collections.abc import Mapping
from typing import Any

from turnpipe_wire.apis import APIS, codec_for
from turnpipe_wire.codec import Codec
from turnpipe_wire.errors import ConfigError
from turnpipe_wire.http.client import HttpClient
from turnpipe_wire.http.endpoint import Endpoint
from turnpipe_wire.servers.profile import Profile
from turnpipe_wire.servers.recognition import preset_for_host, profile_at
from turnpipe_wire.servers.target import Target
from turnpipe_wire.servers.vendors import Vendor

from .credentials import public_headers

log = logging.getLogger("turnpipe")


def checked_codec(api: object) -> Codec:
    if not (isinstance(api, str) and api in APIS):
        raise ConfigError(f"api is one of {', '.join(APIS)}, not {api!r}")
    return codec_for(api)


def http_client_for(options: Mapping[str, Any], vendor: Vendor) -> HttpClient:
    if vendor.ignored_variable and os.environ.get(vendor.ignored_variable):
        log.warning("%s is ignored: set %s.base_url instead", vendor.ignored_variable, vendor.name)
    base_url = vendor.base_url if options.get("base_url") is None else options["base_url"]
    endpoint = Endpoint(base_url, vendor.name, options.get("tls"))
    return HttpClient(endpoint, options.get("transport"), vendor.name)


def target_for(options: Mapping[str, Any], codec: Codec, endpoint: Endpoint) -> Target:
    try:
        profile = _profile(options.get("profile"), codec.api, endpoint)
    except ConfigError as error:
        raise ConfigError(f"{codec.vendor.name}.{error}") from None
    # One gateway may front several providers. Its path can hold a token, so that is hashed.
    path = hashlib.sha256(endpoint.base_path.encode()).hexdigest()[:8]
    issuer = f"{codec.api} {endpoint.origin} {path}"
    headers = public_headers(options, codec.vendor, endpoint)
    return Target(issuer, profile, endpoint.base_url, endpoint.query, headers)


def _profile(given: object, api: str, endpoint: Endpoint) -> Profile:
    """Take a `Profile`, a preset's name, or a table of changes that may name a `preset`."""
    if isinstance(given, Profile):
        return given.replace()  # Its constructor does not check the values, and this does.
    if given is not None and not isinstance(given, str | Mapping):
        raise ConfigError("profile is a Profile, a preset's name or a table")
    changes = {"preset": given} if isinstance(given, str) else dict(given or {})
    preset = changes.pop("preset") if "preset" in changes else preset_for_host(endpoint.host)
    profile = profile_at(str(preset), api, endpoint.base_path)
    return profile.replace(**changes) if changes else profile
