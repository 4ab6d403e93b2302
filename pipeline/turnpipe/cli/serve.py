"""`turnpipe serve`: a gateway in front of one server."""

import gc
import os
import signal
import socket
import sys
from argparse import Namespace
from collections.abc import Mapping
from hmac import compare_digest

from turnpipe_wire.errors import ConfigError
from turnpipe_wire.http.endpoint import is_loopback

from ..llm import LLM
from ..serve import Gateway, Refused
from ..serve.gateway import Route
from .options import llm_options
from .terminal import note


def main(arguments: Namespace) -> int:
    try:
        import uvicorn

        from .serve_protocol import OneWriteProtocol
    except ImportError:
        raise ConfigError("serving needs an extra: install turnpipe with [serve]") from None
    key = _client_key(arguments.client_key_env)
    llm = LLM(**llm_options(arguments))
    app = Gateway(
        _only_with(key, llm) if key else llm,
        allow=arguments.allow,
        hosts=arguments.allow_host,
        log=lambda line: sys.stderr.write(f"{line}\n"),  # A logger would cost a sixth of a call.
    )
    config = uvicorn.Config(
        app,
        loop="auto",  # This is uvloop where that is installed.
        http=OneWriteProtocol,
        ws="none",
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        date_header=False,
        timeout_keep_alive=120,  # This outlasts clients' pools, so no request races a close.
    )
    server = uvicorn.Server(config)
    # uvicorn lets the open streams finish, and then raises the signal again for this handler.
    signal.signal(signal.SIGTERM, lambda *_: setattr(server, "should_exit", True))
    with _listener(arguments.host, arguments.port, has_key=bool(key)) as listener:
        host, port = listener.getsockname()[:2]
        url = f"http://{f'[{host}]' if ':' in host else host}:{port}/v1"
        note(f"listening on {url} with {', '.join(llm.catalog.selectable)}")
        # A long history is a few thousand objects and no cycle, so it should start no collection.
        gc.set_threshold(4000, 2, 2)
        server.run([listener])
    return 0


def _client_key(variable: str | None) -> bytes | None:
    if variable is None:
        return None
    if not (key := os.environ.get(variable, "").strip()):
        # The argument is not echoed, in case it is the key itself.
        raise ConfigError("the variable that --client-key-env names is not set, or is empty")
    return os.fsencode(key)


def _only_with(key: bytes, llm: LLM) -> Route:
    def route(headers: Mapping[str, str]) -> LLM:
        scheme, _, token = headers.get("authorization", "").partition(" ")
        offered = (token if scheme.lower() == "bearer" else "", headers.get("x-api-key", ""))
        if not any(compare_digest(given.strip().encode("latin-1"), key) for given in offered):
            raise Refused(401, "The API key is missing or wrong.", code="invalid_api_key")
        return llm

    return route


def _listener(host: str, port: int, has_key: bool) -> socket.socket:
    if not (has_key or is_loopback(host)):
        raise ConfigError(
            f"anyone who can reach {host or 'this machine'} could spend your key: name the "
            "variable that holds the clients' key with --client-key-env"
        )
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        plain = socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, OverflowError) as error:
        raise ConfigError(f"cannot listen on {host} port {port}: {error}") from None
    # asyncio turns off Nagle's algorithm only on a socket that names its protocol.
    return socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP, plain.detach())
