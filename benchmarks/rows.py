"""The rows of the tables: the job that each runs, and its share of a run's time."""

from typing import NamedTuple


class Row(NamedTuple):
    label: str
    job: str  # A function of jobs.py.
    arguments: dict
    seconds: float  # Rounds go on for this long in a ten-minute run.
    tls: bool = False
    new_process: bool = False  # Each turn has a process of its own.


CLIENT_ROWS = {
    "paced": Row("Paced streams, µs/delta", "paced", {}, 180),
    "burst text": Row("Burst of text, µs/delta", "bursts", {"kind": "text"}, 35),
    "burst reasoning": Row("Burst of reasoning, µs/delta", "bursts", {"kind": "reasoning"}, 25),
    "burst arguments": Row("Burst of arguments, µs/delta", "bursts", {"kind": "arguments"}, 25),
    "small call": Row("Small call, µs", "calls", {"long": False}, 45),
    "long call": Row("Long call, µs", "calls", {"long": True}, 30),
}
_PLAIN = Row("Tool conversation, ms", "conversation", {"images": 0}, 25, tls=True)
_WITH_IMAGES = Row("With images, ms", "conversation", {"images": 4}, 30, tls=True)
_FIRST = {"label": "The same in a new process, ms", "seconds": 40, "new_process": True}
CONVERSATION_ROWS = {
    "conversation": _PLAIN,
    "first conversation": _PLAIN._replace(**_FIRST),
    "with images": _WITH_IMAGES,
    "first with images": _WITH_IMAGES._replace(**_FIRST),
}
GATEWAY_ROWS = {
    "gateway paced": CLIENT_ROWS["paced"]._replace(seconds=45),
    "gateway burst": CLIENT_ROWS["burst text"]._replace(seconds=25),
    "gateway small call": CLIENT_ROWS["small call"]._replace(seconds=15),
    "gateway long call": CLIENT_ROWS["long call"]._replace(seconds=15),
}
TLS_ROWS = {
    "paced tls": Row("Paced streams over TLS, µs/delta", "paced", {}, 150, tls=True),
    "small call tls": Row("Small call over TLS, µs", "calls", {"long": False}, 25, tls=True),
}
# The rows of extras.py, which are not measured by CPU in timed rounds.
_EXTRA_LABELS = {
    **{
        f"{name} {p} at {streams}": f"{label}, {streams} open, {p}, ms"
        for streams in (1, 500)
        for name, label in (("first", "First token"), ("between", "Later tokens"))
        for p in ("p50", "p99")
    },
    "capacity": "Streams that one core holds",
    "start": "Start to first answer, ms",
    "memory": "KiB per open stream",
    "memory tls": "KiB per open stream over TLS",
    "parser arguments": "Partial parsing of a 200 KB string, ms",
    "stream arguments": "The same with the reading of its stream, ms",
    "parser records": "Partial parsing of 200 KB of records, ms",
    "stream records": "The same with the reading of its stream, ms",
}
_ROWS = CLIENT_ROWS | CONVERSATION_ROWS | GATEWAY_ROWS | TLS_ROWS
LABELS = {name: row.label for name, row in _ROWS.items()} | _EXTRA_LABELS
