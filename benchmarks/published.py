"""Measures every table of docs/benchmarks.md in one run, and writes them, the chart and the README's headline."""

from collections.abc import Mapping
from dataclasses import replace

from benchmarks import everyday, memory, ordered, overhead, pages, reading, scaling, tpc, writing
from benchmarks.chart import bar_chart
from benchmarks.everyday import timing
from benchmarks.harness import Bench, Section, hardware, table
from benchmarks.peers import BY_SOCKET

SCALED = ("window 7", "window 8", "sort by a double", "sort by a string and a double")


def run(bench: Bench) -> list[Section]:
    if bench.queries is None:
        raise SystemExit("The published tables include TPC-H and TPC-DS: pass QUERIES=folder")
    windows, suites, daily = ordered.measure(bench), tpc.measure(bench), everyday.measure(bench)
    sections = [
        ordered.times(windows),
        ordered.targets(windows),
        everyday.summary(daily),
        tpc.times(suites),
        reading.csv_scan(bench),
        *writing.run(bench),
        speed_ups(scaling.measure(bench, SCALED)),
        *memory.run(bench),
        *overhead.run(bench),
    ]
    if not bench.quick:
        rounds = "one timed run" if bench.rounds == 1 else f"the median of {bench.rounds} timed runs"
        origin = f"Each table is from one run on {hardware()}. A time is {rounds}, unless its table says otherwise.\n"
        write(origin, sections, windows)
        pages.replace_section(pages.SCORECARD, everyday.by_query(daily))
        pages.replace_measured(pages.README, headline(windows, suites, daily))
    return sections


def speed_ups(section: Section) -> Section:
    """The times themselves would repeat those of the first table."""
    kept = [section.header.index(name) for name in ("Query", "Speed-up", "Ceiling")]
    header, *rows = ([line[place] for place in kept] for line in (section.header, *section.rows))
    return replace(section, header=header, rows=rows)


def write(origin: str, sections: list[Section], windows: ordered.Seconds) -> None:
    pages.replace_measured(pages.MANUAL, "\n".join([origin, *(section.markdown() for section in sections)]))
    engines = ordered.engines(windows)
    pages.CHART.write_text(bar_chart(windows, engines, "Seconds for 10 million rows on two cores (shorter is better)"))


def headline(windows: ordered.Seconds, suites: Mapping[str, tpc.Seconds], daily: everyday.Results) -> str:
    def ratios(ours: str, in_tpc: str) -> dict[str, float]:
        return {
            "Eleven h2o windows over 10 million rows, geometric mean": ordered.mean_ratio(windows, "DuckDB", ours=ours),
            "`ORDER BY` a string and a double": ordered.ratio(windows["sort by a string and a double"], ours),
            "`ORDER BY` a double": ordered.ratio(windows["sort by a double"], ours),
            **{
                f"{len(seconds)} {name} everyday queries over 10 million rows, geometric mean": timing.mean_ratio(
                    seconds, ours, "DuckDB"
                )
                for (name, rows), seconds in daily.items()
                if rows == everyday.LARGE
            },
            **{name: tpc.total(seconds, in_tpc) / tpc.total(seconds, "duck") for name, seconds in suites.items()},
        }

    shared, sockets = ratios("Cutline", "ours"), ratios(BY_SOCKET, BY_SOCKET)
    rows = [(name, f"{shared[name]:.2f}x", f"{sockets[name]:.2f}x") for name in shared]
    return table(("Work", "Of DuckDB's time", f"{BY_SOCKET}, as between hosts"), rows)
