"""Coverage-guided fuzzing of the parsers of requests.

uv run --with atheris python tests/fuzz_requests.py -max_total_time=600
"""

import json
import random
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["turnpipe_wire"]):
    from strategies import damage_request, import_outcome
    from support import APIS, load_cases

    for api in APIS:  # Each parser is imported on first use, which must be inside this block.
        import_outcome(b"[]", api)

MAX_SIZE = 16_384


def try_one(data):
    if data:
        import_outcome(data[1:], APIS[data[0] % 3])


def mutate(data, max_size, seed):
    """Mostly by fields, as most changes of bytes only break the JSON."""
    rng = random.Random(seed)
    try:
        body = json.loads(data[1:])
        damage_request(body, rng)
    except (ValueError, RecursionError):
        body = None
    if body is None or rng.random() < 0.2:
        return atheris.Mutate(data, max_size)
    return (data[:1] + json.dumps(body).encode())[:max_size]


with tempfile.TemporaryDirectory() as corpus:
    for number, case in enumerate(load_cases()):
        if (path := case.folder / "request.json").exists() and path.stat().st_size < MAX_SIZE:
            Path(corpus, str(number)).write_bytes(bytes([APIS.index(case.api)]) + path.read_bytes())
    atheris.Setup([*sys.argv, f"-max_len={MAX_SIZE}", corpus], try_one, custom_mutator=mutate)
    atheris.Fuzz()
