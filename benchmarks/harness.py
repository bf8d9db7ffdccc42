"""What every benchmark shares: its options, its clock, and the table that it reports."""

import argparse
import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in (header, ["---"] * len(header), *rows))


def hardware() -> str:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    memory = psutil.virtual_memory().total / 2**30
    return f"{os.cpu_count()} cores{f' ({model[1]})' if model else ''} and {memory:.0f} GiB"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    data = Path(__file__).parent.parent / "data"
    parser.add_argument("--queries", type=Path, help="folder that holds the tpch/ and tpcds/ queries")
    parser.add_argument("--data", type=Path, default=data, help="where generated files are kept")
    parser.add_argument("--rounds", type=int, default=3, help="timed runs of each contender (default: 3)")
    parser.add_argument("--quick", action="store_true", help="use small sizes, and write nothing")


@dataclass(frozen=True)
class Section:
    """One table of figures. A new run replaces the section with the same title."""

    title: str
    method: str
    header: Sequence[str]
    rows: Sequence[Sequence[object]]

    def markdown(self) -> str:
        return f"## {self.title}\n\n{self.method}\n\n{table(self.header, self.rows)}"


@dataclass(frozen=True)
class Bench:
    data: Path  # Generated files are kept here between runs.
    queries: Path | None  # The folder that holds tpch/ and tpcds/.
    rounds: int
    quick: bool  # Small sizes, only to see that it runs.

    @classmethod
    def from_options(cls, options: argparse.Namespace) -> "Bench":
        options.data.mkdir(parents=True, exist_ok=True)
        return cls(options.data.resolve(), options.queries, options.rounds, options.quick)

    def race_for_answers(
        self, contenders: Mapping[str, Callable[[], Any]], rounds: int | None = None
    ) -> tuple[dict[str, float], dict[str, Any]]:
        """A race with no warm-up, and each one's first answer, so that checking them takes no further run."""
        answers: dict[str, Any] = {}
        keeping = {name: lambda name=name: answers.setdefault(name, contenders[name]()) for name in contenders}
        return self.race(keeping, rounds, warm=True), answers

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
