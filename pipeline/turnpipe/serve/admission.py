"""The checks that a request passes before it may go upstream."""

import re
from collections.abc import Collection, Mapping

from turnpipe_wire.apis.server_roles import ImportedRequest
from turnpipe_wire.errors.limits import MAX_DOCUMENT, MIB
from turnpipe_wire.http.endpoint import is_loopback

from .failures import Refused

_VERSION = re.compile(r"(_preview)?(_\d{8}|_\d{4}_\d\d_\d\d)?$")
_PORT = re.compile(r":\d+$")


def check_caller(headers: Mapping[str, str], address: str, hosts: Collection[str]) -> None:
    """Refuse a web page. Its browser states its origin, or else its own host name as the host."""
    host, origin = headers.get("host", "").lower(), headers.get("origin")
    if origin is not None and origin.lower().partition("://")[2] != (host or None):
        raise Refused(403, "This gateway does not take requests from another origin.")
    if host and is_loopback(address):
        name = _PORT.sub("", host)
        if not (is_loopback(name.strip("[]")) or name in hosts):
            raise Refused(403, "This gateway is on loopback, and does not answer to that Host.")


def check_body_headers(headers: Mapping[str, str]) -> None:
    """A page can post a form or plain text to any address without asking, but not JSON."""
    if headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise Refused(415, "The Content-Type must be application/json.")
    if headers.get("content-encoding", "identity").lower() != "identity":
        raise Refused(415, "The body must not be compressed.")
    if (length := headers.get("content-length", "")).isdecimal():
        check_size(int(length[:20]))


def check_size(size: int) -> None:
    if size > MAX_DOCUMENT:
        raise Refused(413, f"The body is over the limit of {MAX_DOCUMENT // MIB} MiB.")


def check_allowed(imported: ImportedRequest, allow: Collection[str]) -> None:
    """A tool is allowed with or without its version, and its earlier work is allowed with it."""
    refused = [
        name
        for name in imported.guarded
        if not {name, _VERSION.sub("", name, 1), name.rpartition(".")[2]} & {*allow}
    ]
    refused += [
        work
        for work in imported.hosted_work
        if not any(f"_{_VERSION.sub('', name, 1)}_" in f"_{work}_" for name in allow)
    ]
    if refused:
        names = ", ".join(f"`{name[:80]}`" for name in refused[:20])
        problem = f"This gateway does not pass on {names}. Its operator can list that in `allow`."
        raise Refused(400, problem, code="unsupported_parameter")
