"""Turn saved pytest-benchmark runs into tables of ratios: a peer's time over tensorkit's.

pytest benchmarks --benchmark-json=run.json
python benchmarks/report.py run.json [more.json ...] [--chart docs/speed.png]
"""

import argparse
import json
from collections import defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import geometric_mean, median

OURS = "tensorkit"
FASTEST = "fastest peer"

# The rows of the chart: a label, a suite and a column of its table.
CHARTED = [
    ("80 lane functions\nvs np.apply_along_axis", "lane functions", "NumPy"),
    ("6 lane functions on 7 layouts\nvs np.apply_along_axis", "apply", "np.apply_along_axis"),
    ("The same\nvs the fastest of JAX, Numba, torch.vmap", "apply", FASTEST),
    (
        "Reductions, scans, sorts\nvs the fastest of NumPy, PyTorch, Bottleneck",
        "named operations",
        FASTEST,
    ),
    ("Float matmul\nvs the faster of OpenBLAS, PyTorch", "gemm", FASTEST),
    ("conv2d\nvs PyTorch", "conv2d", "PyTorch"),
]


@dataclass
class Case:
    seconds: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    peers: set[str] = field(default_factory=set)
    flops: float | None = None

    def ratios(self) -> dict[str, float]:
        ours = median(self.seconds[OURS])
        ratios = {name: median(s) / ours for name, s in self.seconds.items() if name != OURS}
        if rivals := [ratios[name] for name in self.peers & ratios.keys()]:
            ratios[FASTEST] = min(rivals)
        return ratios


def load(paths: list[Path]) -> dict[str, dict[str, Case]]:
    suites: dict[str, dict[str, Case]] = defaultdict(lambda: defaultdict(Case))
    for path in paths:
        for entry in json.loads(path.read_text())["benchmarks"]:
            info = entry["extra_info"]
            case = suites[info["suite"]][info["case"]]
            case.seconds[info["library"]].append(entry["stats"]["median"])
            case.flops = info["flops"] or case.flops
            if info["role"] in ("peer", "cold"):
                case.peers.add(info["library"])
    return suites


def split_variants(suites: dict[str, dict[str, Case]]) -> dict[str, dict[str, Case]]:
    """Give a library such as "tensorkit (warm)" a suite of its own, with the same peers."""
    split: dict[str, dict[str, Case]] = defaultdict(dict)
    for suite, cases in suites.items():
        for name, case in cases.items():
            others = {k: v for k, v in case.seconds.items() if not k.startswith(OURS)}
            for ours in sorted(case.seconds.keys() - others):
                seconds = {**others, OURS: case.seconds[ours]}
                split[suite + ours.removeprefix(OURS)][name] = replace(case, seconds=seconds)
    return split


def show(ratio: float | None) -> str:
    return "" if ratio is None else f"{ratio:.0f}" if ratio >= 100 else f"{ratio:.2f}"


def table(cases: dict[str, Case], summary_only: bool) -> str:
    ratios = {name: case.ratios() for name, case in cases.items()}
    columns = sorted(
        {name for row in ratios.values() for name in row}, key=lambda n: (n == FASTEST, n)
    )
    rows = [["case", OURS, *columns], ["---"] * (len(columns) + 2)]
    for name, row in {} if summary_only else ratios.items():
        seconds, flops = median(cases[name].seconds[OURS]), cases[name].flops
        ours = f"{flops / seconds / 1e9:.1f} GFLOP/s" if flops else f"{seconds * 1e3:.3g} ms"
        rows.append([name, ours, *(show(row.get(column)) for column in columns)])
    for label, summarise in (("geometric mean", geometric_mean), ("lowest", min)):
        values = ([row[column] for row in ratios.values() if column in row] for column in columns)
        rows.append([f"**{label}**", "", *(show(summarise(v)) for v in values)])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def draw(suites: dict[str, dict[str, Case]], path: Path) -> None:
    """One dot for each case, so that the losses show beside the means."""
    import matplotlib.pyplot as plt

    rows = {
        label: [
            ratios[column] for case in suites[suite].values() if column in (ratios := case.ratios())
        ]
        for label, suite, column in CHARTED
        if suite in suites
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
            f"{mean:.{int(mean < 10)}f}x",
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
    parser.add_argument("runs", nargs="+", type=Path, help="repeated runs are merged by median")
    parser.add_argument("--summary", action="store_true", help="leave out the single cases")
    parser.add_argument("--chart", type=Path, help="draw the main suites into this image file")
    args = parser.parse_args()
    suites = split_variants(load(args.runs))
    for suite, cases in suites.items():
        print(f"## {suite}\n\n{table(cases, args.summary)}\n")
    if args.chart:
        draw(suites, args.chart)


if __name__ == "__main__":
    main()
