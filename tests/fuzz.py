"""Coverage-guided fuzzing of the decoders.

uv run --with atheris python tests/fuzz.py -max_total_time=600
"""

import asyncio
import random
import re
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["turnpipe_wire", "turnpipe_stages"]):
    import turnpipe_wire.apis.chat_completions
    import turnpipe_wire.apis.messages
    import turnpipe_wire.apis.responses  # noqa: F401
    from strategies import outcome
    from support import APIS, split
    from test_properties import REAL, damage


def try_one(data):
    if data:
        chunks = split(data[1:], data[0]) if data[0] > 250 else data[1:]
        runner.run(outcome(APIS[data[0] % 3], chunks, streaming=True))


def mutate(data, max_size, seed):
    """Half of the time by fields and events, as most changes of bytes only break the JSON."""
    rng = random.Random(seed)
    frames = [frame for frame in re.split(rb"(?<=\n\n)", data[1:]) if frame]
    if not frames or rng.random() < 0.5:
        return atheris.Mutate(data, max_size)
    damage(frames, rng)
    return (data[:1] + b"".join(frames))[:max_size]


with tempfile.TemporaryDirectory() as corpus, asyncio.Runner() as runner:
    for number, case in enumerate(REAL):
        Path(corpus, str(number)).write_bytes(bytes([APIS.index(case.api)]) + case.body)
    atheris.Setup([*sys.argv, corpus], try_one, custom_mutator=mutate)
    atheris.Fuzz()
