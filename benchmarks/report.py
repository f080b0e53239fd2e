"""Turn saved pytest-benchmark runs into tables of ratios: a peer's time over tensorkit's.

pytest benchmarks --benchmark-json=run.json
python benchmarks/report.py run.json [more.json ...]
"""

import argparse
import json
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from statistics import geometric_mean, median

OURS = "tensorkit"
FASTEST = "fastest peer"


@dataclass
class Case:
    seconds: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    peers: set[str] = field(default_factory=set)
    flops: float | None = None

    def ratios(self) -> dict[str, float]:
        ours = median(self.seconds[OURS])
        ratios = {name: median(s) / ours for name, s in self.seconds.items() if name != OURS}
        if rivals := [ratios[name] for name in self.peers - {OURS}]:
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


def show(ratio: float | None) -> str:
    return "" if ratio is None else f"{ratio:.0f}" if ratio >= 100 else f"{ratio:.2f}"


def table(cases: dict[str, Case], summary_only: bool) -> str:
    ratios = {name: case.ratios() for name, case in cases.items() if OURS in case.seconds}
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("runs", nargs="+", type=Path, help="repeated runs are merged by median")
    parser.add_argument("--summary", action="store_true", help="leave out the single cases")
    args = parser.parse_args()
    for suite, cases in load(args.runs).items():
        print(f"## {suite}\n\n{table(cases, args.summary)}\n")


if __name__ == "__main__":
    main()
