"""Which key a client sends, and whether it may send it."""

import os
import re
from collections.abc import Mapping
from typing import Any

from turnpipe_wire.errors import ConfigError
from turnpipe_wire.http.auth import Credentials, checked_headers, checked_key
from turnpipe_wire.http.endpoint import Endpoint
from turnpipe_wire.servers.header_names import KEY_HEADERS, PUBLIC
from turnpipe_wire.servers.profile import Profile
from turnpipe_wire.servers.vendors import Vendor


def public_headers(
    options: Mapping[str, Any], vendor: Vendor, endpoint: Endpoint
) -> dict[str, str]:
    """Return the headers of every request that hold no secret."""
    given = checked_headers(options.get("headers") or {}, f"{vendor.name}.headers")
    return {**endpoint.headers, **vendor.headers} | {n: v for n, v in given.items() if n in PUBLIC}


def credentials_for(
    options: Mapping[str, Any], vendor: Vendor, endpoint: Endpoint, profile: Profile
) -> Credentials:
    table, key, auth = vendor.name, options.get("api_key"), options.get("auth")
    headers = _secret_headers(options, vendor, endpoint)
    key_headers = profile.key_headers or (vendor.key_header,)
    missing_key = ""
    if key is not None or auth is not None:
        _check_encryption("auth" if key is None else "api_key", options, table, endpoint)
    if key is not None:
        key = key if callable(key) else checked_key(key, f"{table}.api_key")
    elif auth is None or options.get("api_key_env"):
        key, missing_key = _key_from_environment(options, vendor, endpoint, profile)
        if headers and not headers.keys().isdisjoint(("authorization", *key_headers)):
            missing_key = ""
        # A header that the user wrote out comes before a key that the environment happens to hold.
        key_headers = [name for name in key_headers if name not in headers]
    return Credentials(
        key, auth, headers, key_headers, profile.jwt_as_bearer, missing_key, endpoint.query
    )


def drop_replaced_credentials(inherited: dict[str, Any], changes: Mapping[str, Any]) -> None:
    """Take out of a view's *inherited* options whatever would go out beside its own credentials.

    An LLM that has `auth` or a key header beside its key uses those for something else, such as a
    gateway on the way, so they stay.
    """
    has_key = "api_key" in changes or "api_key_env" in changes
    has_auth = changes.get("auth") is not None
    has_header = not KEY_HEADERS.isdisjoint(map(str.lower, changes.get("headers") or ()))
    if not (has_key or has_auth or has_header):
        return
    had_key = inherited.get("api_key") or inherited.get("api_key_env")
    uses_both = had_key and inherited.get("auth")
    if has_key or has_header or not uses_both:
        inherited.update(api_key=None, api_key_env=False)
    if not uses_both:
        inherited["auth"] = None
    if not had_key and (headers := inherited.get("headers")):
        inherited["headers"] = {n: v for n, v in headers.items() if n.lower() not in KEY_HEADERS}


def _secret_headers(
    options: Mapping[str, Any], vendor: Vendor, endpoint: Endpoint
) -> dict[str, str]:
    given = options.get("headers") or {}
    if vendor.base_url.startswith(f"{endpoint.origin}/"):
        own = vendor.own_headers_from_environment.items()
        given = {name: value for name, var in own if (value := os.environ.get(var))} | dict(given)
    if not given:
        return {}
    headers = checked_headers(given, f"{vendor.name}.headers")
    return {name: value for name, value in headers.items() if name not in PUBLIC}


def _key_from_environment(
    options: Mapping[str, Any], vendor: Vendor, endpoint: Endpoint, profile: Profile
) -> tuple[str | None, str]:
    """Return the key, or else None and what to tell a user who gets a 401."""
    named = options.get("api_key_env")
    variables = [named] if named else []
    if named is None:
        is_vendors = vendor.base_url.startswith(f"{endpoint.origin}/")
        usual = vendor.key_variable if is_vendors or vendor.key_goes_to_any_host else None
        variables = [variable for variable in (profile.key_variable, usual) if variable]
    for variable in variables:
        if key := os.environ.get(variable, "").strip():
            _check_encryption(variable, options, vendor.name, endpoint)
            if not named and _must_be_withheld(key, vendor, endpoint):
                return None, (
                    f"No key was sent: {variable} holds a key that {vendor.name} issued, so it was "
                    f'withheld from this host. To send it, set api_key_env="{variable}".'
                )
            return checked_key(key, f"{vendor.name}.api_key_env: {variable}"), ""
    if not variables:
        return None, "No key was sent: pass api_key, or name its variable in api_key_env."
    if options.get("base_url") is None:
        raise ConfigError(
            f"{variables[0]} is not set: export it, pass api_key, or set {vendor.name}.base_url "
            "to a server that needs no key"
        )
    return None, f"No key was sent: {variables[0]} is not set."


def _must_be_withheld(key: str, vendor: Vendor, endpoint: Endpoint) -> bool:
    own_host = vendor.base_url.split("/")[2]
    is_trusted = endpoint.is_loopback or f".{endpoint.host}".endswith(f".{own_host}")
    return bool(vendor.issued_key and not is_trusted and re.search(vendor.issued_key, key))


def _check_encryption(
    source: str, options: Mapping[str, Any], table: str, endpoint: Endpoint
) -> None:
    if not (endpoint.is_https or endpoint.is_loopback or options.get("insecure_http")):
        raise ConfigError(
            f"{table}.base_url: {source} is set, and plain http would expose it to the network. "
            f"Use https, set {table}.api_key_env to false to send no key, or pass "
            "insecure_http=True inside a network that you trust"
        )
