"""The benchmark's medians as a Markdown table and a chart, beside their goals."""

from workload import APIS

PEERS = {
    "sdk": "SDK",
    "sdk_aiohttp": "SDK, aiohttp",
    "lm15": "lm15",
    "pydantic_ai": "pydantic-ai",
    "litellm": "litellm",
}
# Each row's label, and its goal as a ratio to the best peer.
ROWS = {
    "paced": ("50 paced streams, CPU µs/event", 2.5),
    "paced tls": ("The same over TLS", 2.5),
    "burst text": ("Burst of text, CPU µs/event", 3),
    "burst reasoning": ("Burst of reasoning, CPU µs/event", 3),
    "burst arguments": ("Burst of arguments, CPU µs/event", 3),
    "small call": ("Small call, CPU µs", 2.5),
    "small call tls": ("The same over TLS", 2.5),
    "large call": ("201 turns and 40 tools, CPU µs", 2.5),
    **{
        f"{name} {p} at {streams}": (f"{label}, {streams} open, {p}, ms over the floor", 2)
        for streams in (1, 500)
        for name, label in (("first", "First token"), ("between", "Later tokens"))
        for p in ("p50", "p99")
    },
    "capacity": ("Streams that one core holds", 2.5),
    "start": ("Start to first answer, ms", 1),
    "memory": ("KiB per open stream", 1),
    "memory tls": ("The same over TLS", 1),
    "parser arguments": ("Partial parsing of a 200 KB string, CPU ms", 20),
    "stream arguments": ("The same with the reading of its stream", 20),
    "parser records": ("Partial parsing of 200 KB of records, CPU ms", 20),
    "stream records": ("The same with the reading of its stream", 20),
}


def table(medians):
    lines = []
    for api in APIS:
        lines += [f"### `{api}`", ""]
        lines.append(f"| | Floor | turnpipe | {' | '.join(PEERS.values())} | Ratio | Goal |")
        lines.append("|---" + "|--:" * (len(PEERS) + 4) + "|")
        lines += [_line(medians, row, api) for row in ROWS if (row, api, "turnpipe") in medians]
        lines.append("")
    return "\n".join(lines)


def _line(medians, row, api):
    label, goal = ROWS[row]
    values = {name: medians.get((row, api, name)) for name in ("floor", "turnpipe", *PEERS)}
    if " at " in row and (floor := values["floor"]):
        values |= {name: v - floor for name, v in values.items() if v and name != "floor"}
    ours, peers = values["turnpipe"], [values[name] for name in PEERS if values[name] is not None]
    verdict = "- | -"
    if peers and ours > 0 and min(peers) >= 0 < max(peers):
        ratio = ours / max(peers) if row == "capacity" else min(peers) / ours
        digits = 2 if ratio < 3 else 1 if ratio < 100 else 0
        verdict = f"**{ratio:,.{digits}f}** | {goal}{'' if ratio >= goal else ', missed'}"
    elif peers:
        verdict = f"in the noise | {goal}"
    return f"| {label} | {' | '.join(map(_number, values.values()))} | {verdict} |"


def _number(value):
    if value is None:
        return "-"
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 1 else f"{value:.3f}"


def chart(medians, path):
    from matplotlib.figure import Figure

    rows = ("paced", "burst text", "small call", "large call")
    figure = Figure(figsize=(11, 2.6), layout="constrained")
    for axes, row in zip(figure.subplots(1, len(rows), sharey=True), rows, strict=True):
        apis = [api for api in APIS if (row, api, "turnpipe") in medians]
        ours = [medians[row, api, "turnpipe"] for api in apis]
        best = [
            min((medians[row, api, p], p) for p in PEERS if (row, api, p) in medians)
            for api in apis
        ]
        places = range(len(apis))
        bars = axes.barh([n - 0.2 for n in places], ours, 0.38, color="#0b7285")
        axes.bar_label(bars, [f"{_number(v)}  turnpipe" for v in ours], padding=3, fontsize=8)
        bars = axes.barh([n + 0.2 for n in places], [v for v, _ in best], 0.38, color="#adb5bd")
        axes.bar_label(bars, [f"{_number(v)}  {PEERS[p]}" for v, p in best], padding=3, fontsize=8)
        axes.set(yticks=places, yticklabels=apis, xticks=[], xlim=(0, max(best)[0] * 1.7))
        axes.set_title(ROWS[row][0], fontsize=9, loc="left")
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    axes.invert_yaxis()
    figure.suptitle("turnpipe and the best of five peers (less is better)", fontsize=11)
    figure.savefig(path, dpi=110)
