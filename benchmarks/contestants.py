"""Who is measured, and what each can do."""

import io
import subprocess
import tarfile
import tempfile
from contextlib import contextmanager
from importlib.metadata import PackageNotFoundError, version
from typing import NamedTuple

from processes import HERE

RELEASE, RELEASE_COMMIT = "0.1.0", "87d8113"
SOURCE_FOLDERS = ("pipeline", "stages", "wire")


class Contestant(NamedTuple):
    label: str
    group: str | None = None  # turnpipe is compared with the best of each group.
    packages: tuple[str, ...] = ()


CLIENTS = {
    "floor": Contestant("Floor"),
    "turnpipe": Contestant("turnpipe"),
    "release": Contestant(RELEASE, "release"),
    "sdk": Contestant("SDK", "python", ("openai", "anthropic")),
    "sdk_aiohttp": Contestant("SDK, aiohttp", "python", ("openai", "anthropic")),
    "lm15": Contestant("lm15", "python", ("lm15",)),
    "pydantic_ai": Contestant("pydantic-ai", "python", ("pydantic-ai-slim",)),
    "litellm": Contestant("litellm", "python", ("litellm",)),
    "liter_llm": Contestant("liter-llm", "rust", ("liter-llm",)),
    "tensorzero": Contestant("tensorzero", "rust", ("tensorzero",)),
    "aimux": Contestant("aimux", "blocking rust", ("arcships-aimux",)),
    "f3dx": Contestant("f3dx", "blocking rust", ("f3dx",)),
}
GATEWAYS = {
    "turnpipe": Contestant("turnpipe serve"),
    "tensorzero": Contestant("TensorZero's gateway", "tensorzero", ("tensorzero",)),
    "litellm": Contestant("LiteLLM's proxy", "litellm"),
}


def can_do(client, api, row):
    if api == "responses":
        if client in ("aimux", "f3dx"):  # Neither speaks this API.
            return False
        if client == "liter_llm":  # It has no stream on this API.
            return "call" in row
        if client == "tensorzero":  # It passes reasoning text on as an unknown chunk.
            return row != "burst reasoning"
    # On Chat Completions f3dx leaves a history's tool calls out of the request.
    return (client, api, row) != ("f3dx", "chat_completions", "long call")


def versions_of(contestant):
    """The versions of its packages, or None if one of them is not installed."""
    try:
        return {package: version(package) for package in contestant.packages}
    except PackageNotFoundError:
        return None


@contextmanager
def released_source():
    """A PYTHONPATH that holds the release, checked out from this repository's history."""
    command = ["git", "-C", HERE.parent, "archive", RELEASE_COMMIT, *SOURCE_FOLDERS]
    with tempfile.TemporaryDirectory() as folder:
        with tarfile.open(fileobj=io.BytesIO(subprocess.check_output(command))) as archive:
            archive.extractall(folder, filter="data")
        yield ":".join(f"{folder}/{name}" for name in SOURCE_FOLDERS)
