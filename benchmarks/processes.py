"""The server and the workers, each on a core of its own where there are two."""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import trustme

HERE = Path(__file__).parent
CORES = sorted(os.sched_getaffinity(0))
os.environ["KEY"] = "benchmark-key"


def spawn(script, *arguments, core=-1):
    return subprocess.Popen(
        [sys.executable, HERE / script, *map(str, arguments)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: os.sched_setaffinity(0, {CORES[core]}),
    )


@contextmanager
def serving(*certificate):
    with spawn("server.py", *certificate, core=0) as server:
        try:
            yield int(server.stdout.readline())
        finally:
            server.kill()


@contextmanager
def serving_tls():
    """With a certificate from an authority that this process and its children then trust."""
    with tempfile.TemporaryDirectory() as folder:
        authority, own = trustme.CA(), f"{folder}/server.pem"
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(own)
        os.environ["SSL_CERT_FILE"] = f"{folder}/authority.pem"
        authority.cert_pem.write_to_path(os.environ["SSL_CERT_FILE"])
        with serving(own) as port:
            yield port


class Worker:
    def __init__(self, name, port, scheme="http"):
        self.name, self.process = name, spawn("worker.py", name, f"{scheme}://127.0.0.1:{port}")

    def run(self, job, api, **options):
        print(json.dumps([job, api, options]), file=self.process.stdin, flush=True)
        result = json.loads(self.process.stdout.readline())
        if isinstance(result, dict) and "error" in result:
            raise RuntimeError(f"{self.name} on {api}, {job} {options}:\n{result['error']}")
        return result

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self.process.kill()
        self.process.communicate()
