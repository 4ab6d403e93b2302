"""The project's goals for speed, and which of them a run meets."""

from report import markdown, times
from rows import LABELS

_BURSTS = ("burst text", "burst reasoning", "burst arguments")
_CALLS = ("small call", "long call")
# For each set of groups: the least ratio of its best peer's figure to turnpipe's, row by row.
GOALS = {
    ("python",): {
        **dict.fromkeys(("paced", *_CALLS, "paced tls", "small call tls", "capacity"), 2.5),
        **dict.fromkeys(_BURSTS, 5),
        **dict.fromkeys(("start", "memory", "memory tls"), 1),
        **dict.fromkeys(("parser arguments", "parser records"), 20),
        **dict.fromkeys(("stream arguments", "stream records"), 20),
    },
    ("rust", "blocking rust"): {
        "paced": 2,
        **dict.fromkeys(_BURSTS, 3),
        "small call": 1,
        "long call": 2,
    },
    ("release",): {
        **dict.fromkeys(("paced", "small call"), round(1 / 1.1, 3)),
        **dict.fromkeys(("conversation", "first conversation"), 1.25),
        **dict.fromkeys(("with images", "first with images"), 2),
    },
    ("tensorzero",): {
        "gateway paced": 0.8,
        "gateway burst": 2,
        "gateway small call": 0.8,
        "gateway long call": 2,
    },
    ("litellm",): {"gateway small call": 30, "gateway long call": 30},
}


def table(samples):
    lines = []
    for groups, goals in GOALS.items():
        for row in (row for row in LABELS if row in goals):
            for api in samples.values.get(row, ()):
                if best := samples.against_best(row, api, *groups):
                    spread = " to ".join(map(times, best.quartiles))
                    verdict = "met" if best.ratio >= goals[row] else "**missed**"
                    figures = [times(best.ratio), spread, len(best.ratios), goals[row], verdict]
                    lines.append([row, api, best.peer, *figures])
    head = ["Row", "API", "Against", "Ratio", "Middle half", "Rounds", "Goal", ""]
    return markdown(head, lines, labels=3)
