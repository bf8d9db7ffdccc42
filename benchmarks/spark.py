"""Windows and sorts beside Spark, if pyspark is installed."""

from functools import partial

from benchmarks import h2o
from benchmarks.harness import Bench, Section
from benchmarks.peers import SPARK_SECONDS, cutline_engine, spark_engine


def run(bench: Bench) -> list[Section]:
    tables = h2o.tables(bench)
    rows = []
    with spark_engine(tables) as spark, cutline_engine(tables) as ours:
        if spark is None:
            print("Spark is skipped: `pip install pyspark`, which needs Java, adds it")
            return []
        spark(h2o.QUERIES["window 13"])  # The JVM compiles as it runs.
        for name, sql in h2o.QUERIES.items():
            expected = len(ours(sql))
            our_seconds = bench.once(partial(ours, sql))
            answers = []
            seconds = bench.once(lambda sql=sql, answers=answers: answers.append(spark(sql)))
            assert answers[0] is None or len(answers[0]) == expected, name
            rows.append(
                (name, f"{our_seconds:.2f}", f"over {SPARK_SECONDS}" if answers[0] is None else f"{seconds:.1f}")
            )
    method = (
        "Seconds for one run of each window and sort above, with Spark as `local[2]` delivering Arrow, and stopped "
        f"after {SPARK_SECONDS} s. Only its row counts are checked. This runs where `pyspark` is installed."
    )
    return [Section("Spark", method, ("Query", "Cutline", "Spark"), rows)]
