"""A run's samples as Markdown tables and a chart, and their places in docs/benchmarks.md."""

import re
from statistics import median

from contestants import CLIENTS, GATEWAYS, RELEASE
from processes import HERE
from rows import CLIENT_ROWS, CONVERSATION_ROWS, GATEWAY_ROWS, LABELS
from samples import contestants_in

DOCS = HERE.parent / "docs"
PEER_GROUPS = {
    "python": "Python",
    "rust": "Rust core, async",
    "blocking rust": "Rust core, blocking",
}


def markdown(head, lines, labels):
    """A table whose first *labels* columns are words, and whose others are figures."""
    rule = "|---" * labels + "|--:" * (len(head) - labels) + "|"
    first, *rest = (f"| {' | '.join(map(str, cells))} |" for cells in (head, *lines))
    return "\n".join([first, rule, *rest])


def number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 1 else f"{value:.2f}"


def times(ratio):
    return f"{ratio:,.{2 if ratio < 3 else 1 if ratio < 30 else 0}f}\N{MULTIPLICATION SIGN}"


def _measured(samples, rows):
    """(the row's label if this is its first line, row, api, each contestant's samples)"""
    for row in rows:
        for place, (api, found) in enumerate(samples.values.get(row, {}).items()):
            yield "" if place else LABELS[row], row, api, found


def _median(found, name):
    return number(median(found[name])) if name in found else ""


def clients_table(samples):
    lines = []
    for label, row, api, found in _measured(samples, CLIENT_ROWS | CONVERSATION_ROWS):
        *peers, release = (samples.against_best(row, api, g) for g in (*PEER_GROUPS, "release"))
        cells = [f"{times(best.ratio)} {best.peer}" if best else "" for best in peers]
        cells.append(times(release.ratio) if release else "")
        lines.append([label, f"`{api}`", _median(found, "turnpipe"), *cells])
    head = ["CPU for", "API", "turnpipe", *PEER_GROUPS.values(), f"turnpipe {RELEASE}"]
    return markdown(head, lines, labels=2)


def gateways_table(samples):
    lines = []
    for label, row, api, found in _measured(samples, GATEWAY_ROWS):
        lines.append([label])
        for name, gateway in GATEWAYS.items():
            best = gateway.group and samples.against_best(row, api, gateway.group)
            lines[-1].append(_median(found, name) + (f" ({times(best.ratio)})" if best else ""))
    return markdown(["CPU for", *(gateway.label for gateway in GATEWAYS.values())], lines, labels=1)


def every_client_table(samples):
    lines = [
        [label, f"`{api}`", *(_median(found, name) for name in CLIENTS)]
        for label, _, api, found in _measured(samples, [r for r in LABELS if r not in GATEWAY_ROWS])
    ]
    return markdown(["", "API", *(client.label for client in CLIENTS.values())], lines, labels=2)


def setup_text(samples):
    versions = ", ".join(f"{name} {number}" for name, number in samples.setup["versions"].items())
    return (
        f"These figures are from one run on {samples.setup['machine']}. The peers were {versions}."
    )


def blocks(samples):
    """The text for each marked place in the docs."""
    tables = {"clients": clients_table(samples), "gateways": gateways_table(samples)}
    return {"setup": setup_text(samples), **tables}


def fill_docs(samples):
    path = DOCS / "benchmarks.md"
    text = path.read_text()
    for name, block in blocks(samples).items():
        place = re.search(f"<!-- {name} -->(.*)<!-- /{name} -->", text, re.DOTALL)
        text = f"{text[: place.start(1)]}\n\n{block}\n\n{text[place.end(1) :]}"
    path.write_text(text)
    chart(samples, DOCS / "benchmark.png")


def chart(samples, path):
    """Draw the clients on Chat Completions, which they all speak, above the gateways."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 4.2), layout="constrained")
    upper, lower = figure.subfigures(2, 1, height_ratios=(4.6, 4))
    upper.suptitle("CPU of turnpipe and of the best peer of each kind, on Chat Completions")
    lower.suptitle("CPU of a gateway from Chat Completions to Messages")
    rows = ("paced", "burst text", "small call", "long call")
    for axes, row in zip(upper.subplots(1, 4), rows, strict=True):
        _draw_bars(axes, samples, row, "chat_completions", PEER_GROUPS)
    for axes, row in zip(lower.subplots(1, 4), GATEWAY_ROWS, strict=True):
        _draw_bars(axes, samples, row, "messages", {"tensorzero": "", "litellm": ""})
    figure.savefig(path, dpi=110)


def _draw_bars(axes, samples, row, api, groups):
    axes.set_axis_off()
    if "turnpipe" not in (found := samples.values.get(row, {}).get(api, {})):
        return
    ours = median(found["turnpipe"])
    bars = {f"{contestants_in(row)['turnpipe'].label}: {number(ours)}": 1}
    for group, kind in groups.items():
        if best := samples.against_best(row, api, group):
            bars[f"{best.peer}{kind and f' ({kind})'}: {times(best.ratio)}"] = best.ratio
    colours = ["#0b7285", *["#adb5bd"] * (len(bars) - 1)]
    axes.barh(range(len(bars)), bars.values(), 0.36, color=colours)
    for place, label in enumerate(bars):
        axes.text(0, place - 0.27, label, fontsize=8.5)
    axes.set(ylim=(len(bars) - 0.6, -0.8), xlim=(0, max(bars.values()) * 1.1))
    axes.set_title(LABELS[row], fontsize=9.5, loc="left", fontweight="bold")
