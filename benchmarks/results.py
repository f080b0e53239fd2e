"""The times of a benchmark run, and the summary file that keeps them: one line for each case."""

import json
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

SUMMARY = Path(__file__).with_name("summary.jsonl")
OURS = "tensorkit"  # Further entries of ours have a suffix, as in "tensorkit (warm)".
FASTEST = "fastest peer"


@dataclass
class Case:
    suite: str
    name: str
    seconds: dict[str, float] = field(default_factory=dict)
    peers: list[str] = field(default_factory=list)  # Those that compete to be the fastest.
    flops: float | None = None

    def ratios(self, ours: str = OURS) -> dict[str, float]:
        """Each other library's time over that of `ours`."""
        if ours not in self.seconds:
            return {}
        others = {name: s for name, s in self.seconds.items() if not name.startswith(OURS)}
        if rivals := [others[name] for name in self.peers]:
            others[FASTEST] = min(rivals)
        return {name: seconds / self.seconds[ours] for name, seconds in others.items()}


def load(paths: list[Path]) -> list[Case]:
    """Read summaries and pytest-benchmark's files. Repeated cases are merged by their medians."""
    runs: dict[tuple[str, str], list[Case]] = defaultdict(list)
    for path in paths:
        for case in _from_summary(path) if path.suffix == ".jsonl" else _from_pytest(path):
            runs[case.suite, case.name].append(case)
    return [_merged(cases) for cases in runs.values()]


def save(cases: list[Case], path: Path) -> None:
    with path.open("w") as file:
        for case in cases:
            seconds = {name: float(f"{s:.3g}") for name, s in case.seconds.items()}
            record = {key: value for key, value in vars(case).items() if value}
            print(json.dumps(record | {"seconds": seconds}), file=file)


def _from_summary(path: Path) -> list[Case]:
    return [Case(**json.loads(line)) for line in path.read_text().splitlines()]


def _from_pytest(path: Path) -> list[Case]:
    cases = []
    for entry in json.loads(path.read_text())["benchmarks"]:
        info = entry["extra_info"]
        library = info["library"]
        competes = info["role"] in ("peer", "cold") and not library.startswith(OURS)
        seconds, peers = {library: entry["stats"]["median"]}, [library] if competes else []
        cases.append(Case(info["suite"], info["case"], seconds, peers, info["flops"]))
    return cases


def _merged(cases: list[Case]) -> Case:
    times = defaultdict(list)
    for case in cases:
        for library, seconds in case.seconds.items():
            times[library].append(seconds)
    return Case(
        cases[0].suite,
        cases[0].name,
        {library: median(seconds) for library, seconds in times.items()},
        sorted({peer for case in cases for peer in case.peers}),
        next((case.flops for case in cases if case.flops), None),
    )
