"""Tables, JSON and charts."""

import json
import statistics
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tabulate import tabulate

if TYPE_CHECKING:
    from attention import AttentionRow
    from latency import Latency
    from throughput import Row

RESULTS = Path(__file__).parents[2] / "build" / "results"
SUMMARY = "Speed over each row's best peer:"


def write_json(path: Path, content: dict[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content, indent=1) + "\n")
    print(f"Wrote {path}")


def contenders_in(rows: list["Row"]) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row.microseconds))


def markdown(headers: list[str], lines: list[list[str]]) -> str:
    alignment = ["left"] + ["right"] * (len(headers) - 1)
    return str(tabulate(lines, headers, "pipe", disable_numparse=True, colalign=alignment))


def throughput_table(rows: list["Row"]) -> str:
    """A peer's column is its time over fusewise's, so above 1 means that fusewise is faster."""
    peers = contenders_in(rows)[1:]
    has_targets = any(row.target for row in rows)
    lines, over_best = [], []
    for row in rows:
        ours = row.microseconds["fusewise"]
        share = row.floor_us / ours
        ratios = {peer: row.microseconds[peer] / ours for peer in peers if peer in row.microseconds}
        line = [row.name, f"{row.floor_us:.1f}", f"{ours:.1f}", f"{share:.1%}"]
        if has_targets:
            line.append(
                f"{row.target:.0%} {'met' if share >= row.target else 'MISSED'}"
                if row.target
                else ""
            )
        lines.append(line + [f"{ratios[peer]:.2f}x" if peer in ratios else "" for peer in peers])
        if ratios:
            over_best.append(min(ratios.values()))

    headers = ["", "floor µs", "fusewise µs", "of floor", *["target"] * has_targets, *peers]
    notes = [f"WRONG RESULT: {name} on {row.name}" for row in rows for name in row.wrong]
    if over_best:
        notes.append(
            f"{SUMMARY} geometric mean "
            f"{statistics.geometric_mean(over_best):.2f}x, least {min(over_best):.2f}x."
        )
    return "\n".join([markdown(headers, lines), *notes])


def speed_over_best(row: "Row") -> float:
    ours, *peers = row.microseconds.values()
    return min(peers, default=ours) / ours


def worst_table(rows: list["Row"]) -> str:
    """The ten rows that do worst against their best peer, and a summary of all."""
    ratios = sorted(map(speed_over_best, rows))
    lines = throughput_table(
        sorted(rows, key=lambda row: (not row.wrong, speed_over_best(row)))[:10]
    )
    return (
        f"{lines.partition(SUMMARY)[0]}{SUMMARY} "
        f"geometric mean {statistics.geometric_mean(ratios):.2f}x "
        f"over {len(rows)} cases, of which {sum(ratio < 0.95 for ratio in ratios)} are below 0.95x "
        f"and {sum(ratio < 1 for ratio in ratios)} below 1x."
    )


def sweep_table(rows: list["Row"]) -> str:
    """Rows named "column: line" make a grid."""
    cells: dict[str, dict[str, str]] = {}
    ratios = [row.microseconds["eager"] / row.microseconds["fusewise"] for row in rows]
    for row, ratio in zip(rows, ratios, strict=True):
        column, line = row.name.split(": ")
        cells.setdefault(line, {})[column] = f"{row.microseconds['fusewise']:.1f}, {ratio:.2f}x"
    headers = ["M x N x K", *next(iter(cells.values()))]
    table = markdown(headers, [[line, *each.values()] for line, each in cells.items()])
    notes = [f"WRONG RESULT: {name} on {row.name}" for row in rows for name in row.wrong]
    summary = (
        f"Speed over eager: geometric mean {statistics.geometric_mean(ratios):.2f}x, least "
        f"{min(ratios):.2f}x; {sum(ratio < 1 / 1.05 for ratio in ratios)} of {len(ratios)} cases "
        "are more than 5% slower."
    )
    return "\n".join([table, *notes, summary])


def attention_table(rows: list["AttentionRow"]) -> str:
    """Each further column, portable's too, is that contender's time over fusewise's."""
    others = [name for name in contenders_in(list(rows)) if name != "fusewise"]
    lines, notes = [], []
    for row in rows:
        notes += [f"WRONG RESULT: {name} on {row.name}" for name in row.wrong]
        notes += [f"FAILED: {name} on {row.name}: {why}" for name, why in row.failures.items()]
        if ours := row.microseconds.get("fusewise"):
            times = map(row.microseconds.get, others)
            lines.append(
                [
                    row.name,
                    f"{ours:.1f}",
                    f"{row.operations / ours / 1e6:.3g}",
                    f"{row.floor_us / ours:.1%}",
                    f"{row.scratch_bytes / 2**20:.1f}",
                    *(f"{time / ours:.2f}x" if time else "" for time in times),
                ]
            )
    headers = ["", "fusewise µs", "TFLOP/s", "of floor", "scratch MiB", *others]
    return "\n".join([markdown(headers, lines), *notes] if lines else notes)


def small_call_table(rows: list["Latency"]) -> str:
    eager = next(row.microseconds for row in rows if row.name == "eager")
    lines = [
        [row.name, f"{row.microseconds:.2f}", f"{eager / row.microseconds:.2f}x"] for row in rows
    ]
    return markdown(["", "µs", "speed over eager"], lines)


def growth_table(rows: list["Latency"]) -> str:
    return markdown(["", "µs"], [[row.name, f"{row.microseconds:,.1f}"] for row in rows])


def first_call_table(rows: list["Latency"]) -> str:
    return markdown(["", "ms"], [[row.name, f"{row.microseconds / 1e3:.1f}"] for row in rows])


def draw_chart(path: Path, title: str, rows: list["Row"]) -> None:
    from matplotlib.figure import Figure

    contenders = contenders_in(rows)
    width = 0.8 / len(contenders)
    figure = Figure(figsize=(11, 4), layout="constrained")
    axes = figure.subplots()
    for index, name in enumerate(contenders):
        bars = [
            (place - 0.4 + (index + 0.5) * width, 100 * row.floor_us / row.microseconds[name])
            for place, row in enumerate(rows)
            if name in row.microseconds
        ]
        places, heights = zip(*bars, strict=True)
        axes.bar(places, heights, width, label=name)
    axes.axhline(100, color="black", linewidth=0.8)
    axes.set_xticks(range(len(rows)), [row.name for row in rows])
    axes.set(title=title, ylabel="% of copy bandwidth")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=len(contenders), frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path)
    print(f"Wrote {path}")
