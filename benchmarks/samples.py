"""A run's measurements, and the comparisons that are drawn from them."""

import json
from statistics import median, quantiles
from typing import NamedTuple

from contestants import CLIENTS, GATEWAYS
from rows import GATEWAY_ROWS


class Comparison(NamedTuple):
    """How many times turnpipe's figure a peer's is, in each round that both took part in."""

    peer: str
    ratios: list[float]

    @property
    def ratio(self):
        return median(self.ratios)

    @property
    def quartiles(self):
        return (
            quantiles(self.ratios, method="inclusive")[::2] if self.ratios[1:] else self.ratios * 2
        )


def contestants_in(row):
    return GATEWAYS if row in GATEWAY_ROWS else CLIENTS


class Samples:
    """`values[row][api][name]` has a figure for each round. `setup` names the machine and peers."""

    def __init__(self, setup, values=None):
        self.setup, self.values = setup, values or {}

    @classmethod
    def load(cls, path):
        return cls(**json.loads(path.read_text()))

    def save(self, path):
        path.write_text(json.dumps(vars(self)))

    def add(self, row, api, name, value):
        self.values.setdefault(row, {}).setdefault(api, {}).setdefault(name, []).append(value)

    def of_groups(self, row, api, *groups):
        found = self.values[row][api]
        return {name: found[name] for name in found if contestants_in(row)[name].group in groups}

    def against_best(self, row, api, *groups):
        """The comparison with the best peer of these groups, or None if none of them took part."""
        ours, peers = self.values[row][api].get("turnpipe"), self.of_groups(row, api, *groups)
        if not (ours and peers):
            return None
        rounds = max(map(len, peers.values()))
        # Capacity is the one row in which more is better.
        ratio_of = (lambda a, b: a / max(b, 1)) if row == "capacity" else (lambda a, b: b / a)
        finalists = [
            Comparison(contestants_in(row)[name].label, list(map(ratio_of, ours, theirs)))
            for name, theirs in peers.items()
            if len(theirs) == rounds
        ]
        return min(finalists, key=lambda comparison: comparison.ratio)

    def is_contender(self, row, api, name):
        """Whether it could still turn out to be the best of its group."""
        if (group := contestants_in(row)[name].group) is None:
            return name == "turnpipe"
        peers = self.of_groups(row, api, group)
        return min(peers[name]) <= 1.2 * min(map(median, peers.values()))
