"""turnpipe alone, on its other paths, each at one size and at ten times that size.

uv run python benchmarks/wide.py [WORD ...]   # With words, only the rows whose names have one.
"""

import os
import sys
from itertools import chain

from paths import agents, calls, server_role, splitting, streams
from processes import serving, serving_tls


def main(origin, tls_origin, words):
    table = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # Temporal's server prints a banner, which must stay out of the table.
    print(
        "| Path | Size | CPU, ms | At ten times the size | Factor | Paced, µs/delta |", file=table
    )
    print("|---|---|--:|--:|--:|--:|", file=table)
    for path in chain(
        streams.paths(origin, tls_origin),
        splitting.paths(),
        calls.paths(origin),
        agents.paths(origin),
        server_role.paths(origin),
        streams.with_telemetry(origin),
    ):
        if not words or any(word.lower() in path.name.lower() for word in words):
            small, large = path.cpu_ms(path.size), path.cpu_ms(path.size * 10)
            per_delta = f"{path.paced():.0f}" if path.paced else ""
            figures = f"{small:,.1f} | {large:,.1f} | {large / small:.1f} | {per_delta}"
            print(f"| {path.name} | {path.size:,} {path.unit} | {figures} |", file=table)


if __name__ == "__main__":
    with serving() as origin, serving_tls() as tls_origin:
        main(origin, tls_origin, sys.argv[1:])
