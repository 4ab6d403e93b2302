"""The server and the workers, each on a core of its own where there are two."""

import json
import os
import secrets
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import trustme

HERE = Path(__file__).parent
CORES = sorted(os.sched_getaffinity(0))
# Each of these stops a peer from reporting its use, looking for updates or downloading a table.
# The other peers do such things only when they are asked to.
NO_OUTBOUND_TRAFFIC = {
    "HF_HUB_OFFLINE": "1",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_LOCAL_AUTOROUTER_PRESETS": "True",
    "LITELLM_LOCAL_BLOG_POSTS": "True",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_POLICY_TEMPLATES": "True",
    "LITELLM_MODE": "PRODUCTION",  # In its default mode, litellm reads keys from a .env file.
    "LITELLM_TELEMETRY_DISABLED": "true",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
    "TENSORZERO_DISABLE_PSEUDONYMOUS_USAGE_ANALYTICS": "1",
}
os.environ["KEY"] = f"sk-{secrets.token_hex(32)}"
_QUIET = {"PYTHONWARNINGS": "ignore", "RUST_LOG": "error"}
# A child sees no other variable, so no real key, proxy or exporter can reach a peer.
_INHERITED = ("KEY", "LANG", "LD_LIBRARY_PATH", "PATH", "SSL_CERT_FILE")


@contextmanager
def running(*command, core=-1, variables=None, **streams):
    """A process that is pinned to one core, and is killed when the block ends."""
    inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    with subprocess.Popen(
        list(map(str, command)),
        env=inherited | NO_OUTBOUND_TRAFFIC | _QUIET | (variables or {}),
        text=True,
        preexec_fn=lambda: os.sched_setaffinity(0, {CORES[core]}),
        **{"stdin": subprocess.PIPE, "stdout": subprocess.PIPE} | streams,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def spawn(script, *arguments, **options):
    return running(sys.executable, HERE / script, *arguments, **options)


@contextmanager
def serving(*certificate):
    """The server's origin."""
    with spawn("server.py", *certificate, core=0) as server:
        yield f"{'https' if certificate else 'http'}://127.0.0.1:{int(server.stdout.readline())}"


@contextmanager
def serving_tls():
    """With a certificate from an authority that this process and its children then trust."""
    with tempfile.TemporaryDirectory() as folder:
        authority, own = trustme.CA(), f"{folder}/server.pem"
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(own)
        os.environ["SSL_CERT_FILE"] = f"{folder}/authority.pem"
        authority.cert_pem.write_to_path(os.environ["SSL_CERT_FILE"])
        with serving(own) as origin:
            yield origin


@contextmanager
def working(client, origin, **options):
    """A function that runs a job of `jobs.py` in the client's process, which stays alive."""
    with spawn("worker.py", client, origin, **options) as process:

        def run(job, api, **arguments):
            print(json.dumps([job, api, arguments]), file=process.stdin, flush=True)
            result = json.loads(process.stdout.readline() or '{"error": "its process ended"}')
            if isinstance(result, dict) and "error" in result:
                raise RuntimeError(f"{client} on {api}, {job} {arguments}:\n{result['error']}")
            return result

        yield run
