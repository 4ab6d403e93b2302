"""The `turnpipe` command."""

import argparse
import os
import sys
from importlib import import_module

from turnpipe_wire.apis import APIS
from turnpipe_wire.errors import ConfigError, RequestError, TurnpipeError

from .terminal import note, one_line


def main(argv: list[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    command = import_module(f".{arguments.command}", __name__)
    try:
        status: int = command.main(arguments)
        sys.stdout.flush()
    except TurnpipeError as error:
        note(f"turnpipe: {one_line(error)}")
        return 2 if isinstance(error, ConfigError | RequestError) else 1
    except KeyboardInterrupt:
        return 130
    except OSError as error:
        # Python flushes stdout again as it exits, and would complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            return 141
        note(f"turnpipe: {error}")
        return 1
    return status


def _parser() -> argparse.ArgumentParser:
    server = argparse.ArgumentParser(add_help=False)
    server.add_argument("--config", metavar="FILE", help="TOML with [openai] or [anthropic]")
    server.add_argument("--base-url", metavar="URL", help="such as http://localhost:11434/v1")
    server.add_argument("--api", choices=APIS)
    server.add_argument("--model")

    parser = argparse.ArgumentParser(prog="turnpipe", description="Talk to a model server.")
    commands = parser.add_subparsers(dest="command", required=True)

    ask = commands.add_parser("ask", parents=[server], help="stream an answer")
    ask.add_argument("prompt", nargs="?", help="standard input, if piped, is added to it")
    ask.add_argument("--effort", help="reasoning effort, such as low, medium or high")
    ask.add_argument("--instructions", metavar="TEXT")
    ask.add_argument("--schema", metavar="FILE", help="a JSON Schema: a file, or the JSON itself")
    ask.add_argument("--image", action="append", default=[], metavar="PATH_OR_URL")
    ask.add_argument("--file", action="append", default=[], metavar="PATH_OR_URL")
    ask.add_argument("--json", action="store_true", help="print one event a line")
    ask.add_argument("--trace", action="store_true", help="print the span (needs the otel extra)")

    commands.add_parser("demo", parents=[server], help="show a tool conversation; needs no key")
    commands.add_parser("doctor", parents=[server], help="find out what an endpoint can do")

    serve = commands.add_parser("serve", parents=[server], help="serve all APIs from a server")
    serve.add_argument("--host", default="127.0.0.1", help="the address to listen on")
    serve.add_argument("--port", type=int, default=8000)
    serve.add_argument(
        "--client-key-env",
        metavar="VARIABLE",
        help="the variable that holds the key for clients; needed on any address but loopback",
    )
    for option, meaning in (
        ("--allow", "a field or a hosted tool that clients may pass upstream"),
        ("--allow-host", "a host name by which a proxy on this machine reaches the gateway"),
    ):
        serve.add_argument(option, action="append", default=[], metavar="NAME", help=meaning)

    inspect = commands.add_parser("inspect", help="decode a cassette or a captured reply")
    inspect.add_argument("file", help="a cassette, the output of `curl -N`, or - for stdin")
    inspect.add_argument("--api", choices=APIS, help="when it cannot be told from the bytes")
    return parser
