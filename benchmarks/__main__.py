"""Runs benchmarks, prints their tables with their targets, and rewrites the pages that hold them."""

import argparse
import importlib
from dataclasses import replace
from pathlib import Path

from benchmarks import pages
from benchmarks.harness import Bench, add_arguments, hardware

PUBLISHED = "published"  # It writes its own pages.
KERNEL_SUITES = ("kernels", "key_rows", "sketches")


def suites() -> list[str]:
    folder = Path(__file__).parent
    sources = {path.stem: path for path in folder.glob("*.py")}
    sources |= {path.parent.name: path for path in folder.glob("*/__init__.py")}
    return sorted(name for name, path in sources.items() if "\ndef run(bench" in path.read_text())


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of: {', '.join(suites())} (default: all but {PUBLISHED})")
    add_arguments(parser)
    options = parser.parse_args()
    if unknown := set(options.suites) - set(suites()):
        parser.error(f"no such benchmark: {', '.join(sorted(unknown))}")
    for name in options.suites or [each for each in suites() if each != PUBLISHED]:
        bench = Bench.from_options(options)
        for section in importlib.import_module(f"benchmarks.{name}").run(bench):
            section = replace(section, method=f"{section.method}\n\n`make bench SUITES={name}` on {hardware()}:")
            print(section.markdown(), flush=True)
            if not options.quick and name != PUBLISHED:
                pages.replace_section(pages.KERNELS if name in KERNEL_SUITES else pages.SCORECARD, section)


if __name__ == "__main__":
    main()
