"""Runs benchmarks, and rewrites their sections of docs/benchmarks.md."""

import argparse
import importlib
import os
import re
from dataclasses import replace
from pathlib import Path

import psutil

from benchmarks.harness import Bench, Section

ROOT = Path(__file__).parent.parent
PAGE = ROOT / "docs" / "benchmarks.md"


def suites() -> list[str]:
    return sorted(path.stem for path in Path(__file__).parent.glob("*.py") if "\ndef run(bench" in path.read_text())


def hardware() -> str:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    memory = psutil.virtual_memory().total / 2**30
    return f"{os.cpu_count()} cores{f' ({model[1]})' if model else ''} and {memory:.0f} GiB"


def publish(section: Section) -> None:
    page = PAGE.read_text()
    old = re.search(rf"^## {re.escape(section.title)}\n.*?(?=^## |\Z)", page, re.MULTILINE | re.DOTALL)
    start, stop = old.span() if old else (len(page), len(page))
    PAGE.write_text(f"{page[:start].rstrip()}\n\n{section.markdown()}\n{page[stop:]}".rstrip() + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of: {', '.join(suites())} (default: all)")
    parser.add_argument("--queries", type=Path, help="folder that holds the tpch/ and tpcds/ queries")
    parser.add_argument("--data", type=Path, default=ROOT / "data", help="where generated files are kept")
    parser.add_argument("--rounds", type=int, default=3, help="timed runs of each contender")
    parser.add_argument("--quick", action="store_true", help="use small sizes, and write nothing")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(suites()):
        parser.error(f"no such benchmark: {', '.join(sorted(unknown))}")
    options.data.mkdir(parents=True, exist_ok=True)
    bench = Bench(options.data.resolve(), options.queries, options.rounds, options.quick)
    for name in options.suites or suites():
        for section in importlib.import_module(f"benchmarks.{name}").run(bench):
            section = replace(section, method=f"{section.method}\n\n`make bench SUITES={name}` on {hardware()}:")
            print(section.markdown(), flush=True)
            if not options.quick:
                publish(section)


if __name__ == "__main__":
    main()
