"""What every benchmark shares: its options, its clock, and the table that it reports."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Section:
    """One table of docs/benchmarks.md. A new run replaces the section with the same title."""

    title: str
    method: str
    header: Sequence[str]
    rows: Sequence[Sequence[object]]

    def markdown(self) -> str:
        lines = [self.header, ["---"] * len(self.header), *self.rows]
        table = "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)
        return f"## {self.title}\n\n{self.method}\n\n{table}\n"


@dataclass(frozen=True)
class Bench:
    data: Path  # Generated files are kept here between runs.
    queries: Path | None  # The folder that holds tpch/ and tpcds/.
    rounds: int
    quick: bool  # Small sizes, only to see that it runs.

    def race(
        self, contenders: Mapping[str, Callable[[], object]], rounds: int | None = None, *, warm: bool = False
    ) -> dict[str, float]:
        """Each one's median seconds. They take turns, so noise falls on all alike. `warm` skips the warm-up."""
        for run in () if warm else contenders.values():
            run()
        turns = [{name: self.once(run) for name, run in contenders.items()} for _ in range(rounds or self.rounds)]
        return {name: statistics.median(turn[name] for turn in turns) for name in contenders}

    @staticmethod
    def once(run: Callable[[], object]) -> float:
        started = time.perf_counter()
        run()
        return time.perf_counter() - started

    def tpc(self, suite: str, scale: float) -> Path:
        """A folder with one Parquet file for each table of "tpch" or "tpcds"."""
        return generate_tpc(suite, scale, self.data / f"{suite}-{scale:g}")


def generate_tpc(suite: str, scale: float, folder: Path) -> Path:
    if not folder.exists():
        unfinished = folder.with_name(f"{folder.name}.unfinished")
        tool = Path(sys.executable).with_name("tpcgen-cli")
        command = [str(tool), suite, "parquet", "-s", str(scale), "--output-dir", str(unfinished)]
        subprocess.run(command, check=True, capture_output=True)
        unfinished.rename(folder)
    return folder


def at_least(value: float, target: float, unit: str = "x") -> str:
    """A figure with its verdict, as in "2.70x (target 2.5x or more: met)"."""
    return f"{value:,.2f}{unit} (target {target:,g}{unit} or more: {'met' if value >= target else '**missed**'})"


def at_most(value: float, target: float, unit: str = "x") -> str:
    return f"{value:,.2f}{unit} (target {target:,g}{unit} or less: {'met' if value <= target else '**missed**'})"
