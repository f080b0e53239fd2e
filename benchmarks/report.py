"""Turn benchmark runs into ratios: a peer's time over tensorkit's.

python benchmarks/report.py                        The tables of docs/performance.md.
python benchmarks/report.py run.json --cases       Every case of a run of your own.
python benchmarks/report.py *.json* --publish      Rewrite the summary, the tables and the chart.
"""

import argparse
import re
from itertools import groupby
from pathlib import Path
from statistics import geometric_mean

import results
from results import FASTEST, OURS, Case
from tables import CHART, TABLES, Row, Table

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "docs/performance.md"]


def show(ratio: float) -> str:
    """Two significant digits, since the next run will not agree on more."""
    if ratio < 9.95:
        return f"{ratio:.2f}" if ratio < 1 else f"{ratio:.1f}"
    return f"{float(f'{ratio:.2g}'):.0f}"


def markdown(heading: list[str], rows: list[list[str]]) -> str:
    lines = [heading, ["---"] * len(heading), *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def ratios_of(row: Row, cases: list[Case], ours: str) -> list[float]:
    chosen = (c for c in cases if c.suite == row.suite and re.search(row.cases, c.name))
    return [ratios[row.peer] for case in chosen if row.peer in (ratios := case.ratios(ours))]


def summary_table(table: Table, cases: list[Case]) -> str:
    heading, rows = ["Workload", "Against", "Cases"], []
    for call in table.calls:
        heading += [call or "Mean", "Lowest"]
    for row in table.rows:
        columns = [ratios_of(row, cases, ours) for ours in table.calls.values()]
        if any(columns):
            rows.append([row.workload, row.against or row.peer, str(max(map(len, columns)))])
            for ratios in columns:
                rows[-1] += (
                    [show(geometric_mean(ratios)), show(min(ratios))] if ratios else ["", ""]
                )
    return markdown(heading, rows) if rows else ""


def every_case(cases: list[Case], ours: str) -> str:
    ratios = [(case, case.ratios(ours)) for case in cases if ours in case.seconds]
    peers = sorted({name for _, row in ratios for name in row}, key=lambda n: (n == FASTEST, n))
    rows = []
    for case, row in ratios:
        seconds = case.seconds[ours]
        speed = (
            f"{case.flops / seconds / 1e9:.1f} GFLOP/s" if case.flops else f"{seconds * 1e3:.3g} ms"
        )
        rows.append([case.name, speed, *(show(row[p]) if p in row else "" for p in peers)])
    for label, summarise in (("geometric mean", geometric_mean), ("lowest", min)):
        columns = ([row[peer] for _, row in ratios if peer in row] for peer in peers)
        rows.append([f"**{label}**", "", *(show(summarise(column)) for column in columns)])
    return markdown(["case", ours, *peers], rows)


def with_tables(page: str, cases: list[Case]) -> str:
    """`page`, with a fresh table after each line ``<!-- table: name -->``."""
    return re.sub(
        r"(<!-- table: (.+) -->\n)(?:\|.*\n)*",
        lambda match: match[1] + summary_table(TABLES[match[2]], cases),
        page,
    )


def draw(cases: list[Case], path: Path) -> None:
    """One dot for each case, so that the losses show beside the means."""
    import matplotlib.pyplot as plt

    rows = {
        f"{row.workload}\nvs {row.against or row.peer}": ratios_of(row, cases, ours)
        for row, ours in CHART
    }
    figure, axes = plt.subplots(figsize=(9, 0.8 + 0.55 * len(rows)), layout="constrained")
    for y, ratios in enumerate(rows.values()):
        spread = [y + (i % 11 - 5) / 25 for i in range(len(ratios))]
        axes.plot(ratios, spread, ".", color="tab:blue", alpha=0.4, markeredgewidth=0)
        mean = geometric_mean(ratios)
        axes.vlines(mean, y - 0.3, y + 0.3, color="black", linewidth=2)
        axes.text(
            1.01,
            y,
            f"{show(mean)}x",
            va="center",
            transform=axes.get_yaxis_transform(),
        )
    axes.axvline(1, color="grey", linewidth=1)
    axes.set(xscale="log", xlabel="Times faster. Dots are cases, and bars geometric means.")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_yticks(range(len(rows)), rows, fontsize=9)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("runs", nargs="*", type=Path, default=[results.SUMMARY])
    parser.add_argument("--cases", action="store_true", help="print every case")
    parser.add_argument("--publish", action="store_true", help="write the summary and the docs")
    args = parser.parse_args()
    cases = results.load(args.runs)
    if args.publish:
        results.save(cases, results.SUMMARY)
        cases = results.load([results.SUMMARY])  # As rounded there.
        for page in PAGES:
            page.write_text(with_tables(page.read_text(), cases))
        draw(cases, ROOT / "docs/speed.png")
    elif args.cases:
        for suite, group in groupby(sorted(cases, key=lambda c: c.suite), lambda c: c.suite):
            members = list(group)
            for ours in sorted({n for c in members for n in c.seconds if n.startswith(OURS)}):
                print(f"## {suite}\n\n{every_case(members, ours)}")
    else:
        for name, table in TABLES.items():
            if text := summary_table(table, cases):
                print(f"## {name}\n\n{text}")


if __name__ == "__main__":
    main()
