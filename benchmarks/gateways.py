"""Starts each gateway in front of the benchmark's server, from Chat Completions to Messages.

Each is one process. Each function gives (that process, the root of its API, its versions).
"""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from clients.tensorzero_config import config_file
from processes import running
from workload import MODELS

MODEL = MODELS["messages"]
_START_TENSORZERO = """
import sys, tensorzero
gateway = tensorzero._start_http_gateway(
    config_file=sys.argv[1], clickhouse_url=None, postgres_url=None, valkey_url=None,
    async_setup=False,
)
print("listening at", gateway.base_url, flush=True)
sys.stdin.read()
"""


@contextmanager
def turnpipe(upstream):
    key = {"ANTHROPIC_API_KEY": os.environ["KEY"]}
    command = [sys.executable, "-m", "turnpipe", "serve", "--api", "messages", "--model", MODEL]
    with _listening(*command, "--base-url", f"{upstream}/v1", variables=key) as started:
        yield *started, {}


@contextmanager
def tensorzero(upstream):
    with (
        config_file("messages", f"{upstream}/v1") as path,
        running(sys.executable, "-c", _START_TENSORZERO, path) as process,
    ):
        url = process.stdout.readline().removeprefix("listening at").strip()
        yield process, url.rpartition("/v1")[0], {}


@contextmanager
def litellm(upstream):
    """The proxy pins versions that clash with the other peers', so it gets an environment."""
    with tempfile.TemporaryDirectory() as folder:
        python, config = f"{folder}/bin/python", Path(folder, "config.yaml")
        subprocess.run(["uv", "venv", "-q", "--python", sys.executable, folder], check=True)
        install = ["uv", "pip", "install", "-q", "--python", python, "litellm[proxy]"]
        subprocess.run(install, check=True, cwd=folder)
        ask = "from importlib.metadata import version; print(version('litellm'), end='')"
        versions = {"LiteLLM's proxy": subprocess.check_output([python, "-c", ask], text=True)}
        route = {"model": f"anthropic/{MODEL}", "api_base": upstream, "api_key": "os.environ/KEY"}
        config.write_text(
            json.dumps({"model_list": [{"model_name": MODEL, "litellm_params": route}]})
        )
        command = [f"{folder}/bin/litellm", "--config", config, "--host", "127.0.0.1"]
        variables = {"LITELLM_LOG": "ERROR", "LITELLM_MASTER_KEY": os.environ["KEY"]}
        with _listening(*command, variables=variables) as started:
            yield *started, versions


@contextmanager
def _listening(*command, variables=None):
    """Run a server on a free port, with its log in a file, and wait until it is ready."""
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    with (
        tempfile.TemporaryFile("w+") as log,
        running(*command, "--port", port, variables=variables, stdout=log, stderr=log) as process,
    ):
        deadline = time.monotonic() + 300
        while not _accepts(port):
            if process.poll() is not None or time.monotonic() > deadline:
                log.seek(0)
                raise RuntimeError(f"{command} did not start:\n{log.read()[-3000:]}")
            time.sleep(0.1)
        yield process, f"http://127.0.0.1:{port}"


def _accepts(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
