"""Seeded sequences of statements that change a table, beside DuckDB."""

import math
import random
from collections import Counter

import pytest

from tests.oracle import Twins
from tests.sql.changing import change

CASES_A_TEST = 25
KEYS = ["", ", PRIMARY KEY (k)", ", UNIQUE (k)", ", UNIQUE (k, p)", ", PRIMARY KEY (k), UNIQUE (w)"]


def pytest_generate_tests(metafunc):
    metafunc.parametrize("seed", range(math.ceil(metafunc.config.getoption("fuzz_cases") / CASES_A_TEST)))


@pytest.fixture(scope="module")
def cluster(nodes):
    return nodes


def source(rng, repeats):
    """Rows that share a key are alike, since DuckDB does not say which of them an update takes."""
    keys = rng.sample([*range(70), "NULL"], rng.randint(1, 6))
    rows = [
        f"({k}::INTEGER, {rng.choice([0, 1, 2, 'NULL'])}::INTEGER, {rng.choice([*range(20), 'NULL', 999])}::INTEGER, "
        f"'{rng.choice('wxyz')}' || {k})"
        for k in keys
    ]
    rows += rows[:1] * (repeats and rng.random() < 0.25)
    return f"(VALUES {', '.join(rows)}) AS s(k, p, v, w)"


def condition(rng, table="t"):
    low = rng.randrange(60)
    return rng.choice(
        [
            f"{table}.k BETWEEN {low} AND {low + rng.choice([0, 3, 20])}",
            f"{table}.p = {rng.randrange(3)} AND {table}.k > {low}",
            f"{table}.v % 7 = {rng.randrange(7)}",
            f"{table}.p IS NULL",
            f"{table}.k IN (SELECT range * 9 + {low} FROM range(3))",
        ]
    )


def assignments(rng, other=None, keys=False):
    choices = {
        "v": ["t.v + 1", "DEFAULT", "NULL", "t.v * 30", *([f"{other}.v", f"t.v + {other}.v"] * 2 if other else [])],
        "p": ["(t.p + 1) % 3", "NULL", *([f"{other}.p"] if other else [])],
        "k": ["t.k + 100", "t.k // 2", "t.k"],
    }
    names = rng.sample(["v", "p", "k"] if keys else ["v"], rng.randint(1, 1 + keys))
    return ", ".join(f"{name} = {rng.choice(choices[name])}" for name in names)


def merge(rng, keyed):
    """DuckDB tests a key clause by clause, so with keys no clause frees a key that another could take."""
    matched = [f"UPDATE SET {assignments(rng, 's', not keyed)}", "DELETE", "DO NOTHING", *["UPDATE"] * (not keyed)]
    unmatched = ["INSERT", "INSERT BY NAME", "INSERT (k, w) VALUES (s.k, w)", "INSERT (k) VALUES (k // 2 + 200)"]
    clauses = [
        f"MATCHED AND {condition(rng, rng.choice('st'))} THEN {rng.choice(matched)}",
        f"MATCHED THEN {rng.choice(matched)}",
        f"NOT MATCHED AND {condition(rng, 's')} THEN {rng.choice([*unmatched, 'DO NOTHING', 'ERROR'])}",
        f"NOT MATCHED THEN {rng.choice(unmatched)}",
        f"NOT MATCHED BY SOURCE AND {condition(rng)} THEN "
        + rng.choice([f"UPDATE SET {assignments(rng)}", *["DELETE"] * (not keyed)]),
    ]
    chosen = [clauses[at] for at in sorted(rng.sample(range(5), rng.randint(1, 4)))]
    join = rng.choice(["ON t.k = s.k", "USING (k)", "ON s.k = t.k AND t.p = s.p", "ON t.k IS NOT DISTINCT FROM s.k"])
    return f"MERGE INTO t USING {source(rng, True)} {join} WHEN {' WHEN '.join(chosen)}"


def statement(rng, keys):
    rows = f"SELECT * FROM {source(rng, True)}"
    target = "(k, p)" if "(k, p)" in keys else "(k)"
    upserts = [
        f"INSERT OR IGNORE INTO t {rows}",
        f"INSERT OR REPLACE INTO t {rows}",
        f"INSERT INTO t {rows} ON CONFLICT {target} DO UPDATE SET {assignments(rng, 'excluded')}",
        f"INSERT INTO t {rows} ON CONFLICT {target} DO UPDATE SET v = v + 1 WHERE excluded.v > 5",
    ]
    return rng.choice(
        [
            f"INSERT INTO t {rows}",
            f"INSERT INTO t (w, k) SELECT w || 'n', k + 70 FROM {source(rng, False)}",
            f"UPDATE t SET {assignments(rng, keys=True)} WHERE {condition(rng)}",
            f"UPDATE t SET {assignments(rng, 's', keys=True)} FROM {source(rng, True)} WHERE s.k = t.k",
            f"DELETE FROM t WHERE {condition(rng)}",
            f"DELETE FROM t USING {source(rng, True)} WHERE s.k = t.k",
            *(merge(rng, bool(keys)) for _ in range(4)),
            *(upserts if keys else []),
        ]
    )


def files(db, folder):
    """The live ones that have rows."""
    found = db.sql(f"SELECT DISTINCT filename FROM read_parquet('{folder}/**/*.parquet')")
    return set(found.arrow()[0].to_pylist())


def test_generated_changes_agree_with_duckdb_and_keep_untouched_files(db, data, tmp_path, seed):
    rng, keys = random.Random(seed), KEYS[seed % len(KEYS)]
    columns = f"k INTEGER, p INTEGER, v INTEGER DEFAULT 3 {rng.choice(['', 'NOT NULL'])} CHECK (v < 500), w VARCHAR"
    folder, outcomes = data / "cutline_tables" / "t", Counter()
    with Twins(db, tmp_path) as twins:
        twins.duck.execute(f"CREATE TABLE t ({columns}{keys})")
        db.sql(f"CREATE OR REPLACE TABLE t ({columns}{keys}) {'PARTITIONED BY (p)' * (seed % 2)}")
        twins.set(**rng.choice([{}, {"split_bytes": 1, "broadcast_bytes": 0, "partitions": 3}]))
        for start in range(0, 60, 20):
            twins.both(f"INSERT INTO t SELECT k, k % 3, k % 11, 'w' || k FROM range({start}, {start + 20}) AS r(k)")
        # No statement matches this row, so its file must stay.
        before = files(db, folder)
        twins.both("INSERT INTO t VALUES (-1000, -1, -1, 'bystander')")
        after = files(db, folder)
        (bystander,) = after - before
        for _ in range(CASES_A_TEST):
            sql, before = statement(rng, keys), after
            count = change(twins, sql)
            after = files(db, folder)
            assert bystander in after, sql
            assert len(before - after) <= (count or 0), sql
            assert count or after == before, sql
            outcomes[bool(count)] += 1
    assert outcomes[True] >= CASES_A_TEST / 4
