"""Iceberg tables through SQL: Cutline reads what pyiceberg wrote, and pyiceberg reads what Cutline wrote."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.types import DecimalType, DoubleType, LongType, StringType

import cutline
from cutline import QueryError
from tests import delta_logs
from tests.iceberg import configured, data_files, delete_by_vectors, delete_positions
from tests.oracle import Twins, outputs

NUMBERS = itertools.count()


class Lake:
    """A new namespace of the catalog `lake`, which DuckDB has as a schema of a database of that name."""

    def __init__(self, theirs, twins):
        self.theirs, self.twins, self.db, self.duck = theirs, twins, twins.db, twins.duck
        self.namespace = f"ns{next(NUMBERS)}"
        self.t = f"lake.{self.namespace}.t"
        self.duck.execute("ATTACH ':memory:' AS lake")
        twins.both(f"CREATE SCHEMA lake.{self.namespace}")

    @property
    def table(self):
        return self.theirs.load_table((self.namespace, "t"))

    def write(self, *batches, **options):
        table = self.theirs.create_table((self.namespace, "t"), pa.table(batches[0]).schema, **options)
        for rows in batches:
            table.append(pa.table(rows))
        return table

    def rows(self, sql):
        return [tuple(row.values()) for row in self.db.sql(sql.format(t=self.t)).arrow().to_pylist()]

    def run(self, *statements):
        """On both. After each, Cutline and pyiceberg read DuckDB's rows."""
        for statement in statements:
            self.twins.both(statement.format(t=self.t))
            self.check()

    def check(self):
        self.twins.check(f"FROM {self.t}", distributed=False)
        self.duck.register("theirs", self.table.scan().to_arrow())
        self.duck.execute(f"CREATE OR REPLACE TABLE read AS FROM {self.t} LIMIT 0; INSERT INTO read FROM theirs")
        assert self.duck.table("theirs").columns == self.duck.table("read").columns
        differing = f"(FROM read EXCEPT ALL FROM {self.t}) UNION ALL (FROM {self.t} EXCEPT ALL FROM read)"
        assert self.duck.sql(differing).fetchall() == []


@pytest.fixture(scope="module", params=["sqlite-disk", "rest-s3"])
def place(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("iceberg")
    s3 = request.getfixturevalue("s3") if request.param.endswith("s3") else None
    (folder / "data").mkdir()
    data = s3.url(folder.name) if s3 else f"file://{folder}/data"
    with (
        configured("lake", folder, data, rest=request.param.startswith("rest"), s3=s3) as theirs,
        cutline.local(2, memory="1GB", data=[data], scheduler_options={"catalog": ["lake"]}) as cluster,
    ):
        yield theirs, cluster


@pytest.fixture
def lake(place, tmp_path):
    theirs, cluster = place
    with cutline.connect(cluster.address, token=cluster.token) as db, Twins(db, tmp_path) as twins:
        yield Lake(theirs, twins)


once = pytest.mark.parametrize("place", ["sqlite-disk"], indirect=True)


def test_pyiceberg_reads_what_each_statement_writes(lake):
    columns = "(id BIGINT NOT NULL, day DATE, name VARCHAR, price DECIMAL(9,2))"
    lake.duck.execute(f"CREATE TABLE {lake.t} {columns}")
    lake.db.sql(f"CREATE TABLE {lake.t} {columns} PARTITIONED BY (year(day), bucket(2, id)) SORTED BY (name)")
    lake.run(
        "INSERT INTO {t} SELECT i, DATE '1969-06-01' + i::INT, 'n' || i % 7, i / 4 FROM range(400) r(i)",
        "INSERT INTO {t} (id) VALUES (1000)",
        "UPDATE {t} SET price = -price, day = day + 365 WHERE id % 50 = 0",
        "DELETE FROM {t} WHERE name = 'n3'",
        "MERGE INTO {t} t USING range(390, 410) s(id) ON t.id = s.id "
        "WHEN MATCHED THEN UPDATE SET name = 'merged' WHEN NOT MATCHED THEN INSERT (id, name) VALUES (s.id, 'new')",
    )
    before = len(data_files(lake.table))
    lake.db.sql(f"INSERT INTO {lake.t} (id) VALUES (1000); OPTIMIZE {lake.t}")
    lake.duck.execute(f"INSERT INTO {lake.t} (id) VALUES (1000)")
    lake.check()
    assert len(data_files(lake.table)) <= before
    for condition in "id = 77", "day < '1970-01-01'", "price < 0", "name IS NULL":  # pyiceberg prunes by these.
        assert [(len(lake.table.scan(condition).to_arrow()),)] == lake.rows(
            f"SELECT count(*) FROM {{t}} WHERE {condition}"
        )
    first = lake.table.snapshots()[0].snapshot_id
    lake.run("TRUNCATE {t}", "CREATE OR REPLACE TABLE {t} AS SELECT 'x' AS id, [1, 2] AS day")
    assert lake.rows(f"SELECT count(*), sum(id) FROM {{t}} AT (VERSION => {first})") == [(400, 79800)]
    lake.db.sql(f"ALTER TABLE {lake.t} RENAME TO u")
    assert lake.theirs.list_tables(lake.namespace) == [(lake.namespace, "u")]
    lake.db.sql(f"DROP TABLE lake.{lake.namespace}.u; DROP SCHEMA lake.{lake.namespace}")
    assert (lake.namespace,) not in lake.theirs.list_namespaces()


def test_evolved_tables_are_read_at_each_snapshot(lake):
    nested = pa.struct({"x": pa.float32(), "y": pa.string()})
    table = lake.write({"a": pa.array([1], pa.int32()), "b": ["old"], "s": pa.array([{"x": 0.5, "y": "y"}], nested)})
    first = table.current_snapshot()
    with table.update_schema() as schema:
        schema.update_column("a", LongType()).rename_column("a", "k").delete_column("b")
        schema.update_column(("s", "x"), DoubleType()).rename_column(("s", "y"), "z")
    table.update_schema().add_column("b", StringType()).add_column(("s", "y"), LongType()).commit()
    table.update_spec().add_identity("b").commit()
    table.append(pa.table({"k": [2**40], "s": [{"x": 0.1, "z": "z", "y": 7}], "b": ["new"]}))
    expected = [(1, {"x": 0.5, "z": "y", "y": None}, None), (2**40, {"x": 0.1, "z": "z", "y": 7}, "new")]
    scan = f"iceberg_scan('{table.metadata_location}'"
    assert lake.rows("FROM {t} ORDER BY k") == lake.rows(f"FROM {scan}) ORDER BY k") == expected
    assert lake.rows("SELECT k FROM {t} WHERE b IS NULL") == lake.rows("SELECT k FROM {t} WHERE k < 5") == [(1,)]
    then = f"TIMESTAMPTZ '{datetime.fromtimestamp(first.timestamp_ms / 1000 + 0.0005, UTC)}'"
    for source in (
        f"{{t}} AT (VERSION => {first.snapshot_id})",
        f"{{t}} AT (TIMESTAMP => {then})",
        f"{scan}, snapshot_from_id = {first.snapshot_id})",
        f"{scan}, snapshot_from_timestamp = {then})",
    ):
        assert lake.rows(f"SELECT a, b, s.y FROM {source}") == [(1, "old", "y")]


@once
def test_fields_evolve_inside_lists_and_maps(lake):
    point = pa.struct({"x": pa.int32(), "d": pa.decimal128(4, 1)})
    value = {"x": 1, "d": Decimal("1.5")}
    table = lake.write(
        {"l": pa.array([[value, None]], pa.list_(point)), "m": pa.array([[(1, value)]], pa.map_(pa.int32(), point))}
    )
    with table.update_schema() as schema:
        for path in ("l", "element"), ("m", "value"):
            schema.update_column((*path, "x"), LongType()).rename_column((*path, "x"), "y")
            schema.update_column((*path, "d"), DecimalType(20, 1)).add_column(
                (path[0], "n"), LongType(), default_value=7
            )
    value = {"y": 1, "d": Decimal("1.5"), "n": 7}
    assert lake.rows("FROM {t}") == [([value, None], [(1, value)])]
    lake.db.sql(f"INSERT INTO {lake.t} FROM {lake.t}")
    assert lake.table.scan().to_arrow().to_pylist() == [{"l": [value, None], "m": [(1, value)]}] * 2


@once
def test_files_of_several_partitionings_are_changed_and_compacted(lake):
    lake.run("CREATE TABLE {t} AS SELECT i AS a, i % 2 AS b FROM range(10) r(i)")
    for partitions in "b", "truncate(5, a)":
        lake.db.sql(f"ALTER TABLE {lake.t} SET PARTITIONED BY ({partitions})")
        lake.run("INSERT INTO {t} SELECT i, i % 2 FROM range(10) r(i)")
    lake.run("UPDATE {t} SET b = 5 WHERE a = 1", "ALTER TABLE {t} RENAME a TO c", "ALTER TABLE {t} DROP b")
    lake.db.sql(f"OPTIMIZE {lake.t}")
    lake.check()
    assert sorted(file.partition[0] for file in data_files(lake.table)) == [0, 5]


@once
def test_writers_beside_another_engine_lose_no_row(lake):
    lake.write({"a": [0]}, properties={"commit.retry.num-retries": "50", "commit.retry.max-wait-ms": "200"})

    def write(number):
        if number % 3 == 0:
            return lake.table.append(pa.table({"a": [number]}))
        with cutline.connect(lake.db.address, token=lake.db.token) as db:
            db.sql(f"INSERT INTO {lake.t} VALUES ({number})" + f"; OPTIMIZE {lake.t}" * (number % 4 == 0))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(1, 13)))
    assert lake.rows("SELECT list(a ORDER BY a) FROM {t}") == [(list(range(13)),)]


def test_deleted_rows_stay_deleted_through_a_rewrite(lake):
    table = lake.write({"a": range(5)}, {"a": range(10, 15)})
    one, two = data_files(table)
    delete_positions(table, {one: [0, 3], two: [1]})
    lake.duck.execute(f"CREATE TABLE {lake.t} AS SELECT unnest([1, 2, 4, 10, 12, 13, 14])::BIGINT AS a")
    lake.run("UPDATE {t} SET a = 20 WHERE a IN (2, 3)", "INSERT INTO {t} VALUES (0)", "DELETE FROM {t} WHERE a = 1")
    delete_by_vectors(lake.table, {two: [1, 4]})
    assert lake.rows("SELECT list(a ORDER BY a), count(*) FROM {t}") == [([0, 4, 10, 12, 13, 20], 6)]


@once
def test_a_paired_join_of_iceberg_and_delta_leaves_out_deleted_rows(lake):
    batches = ({"o": [n // 2 for n in range(at, at + 600)], "a": range(at, at + 600)} for at in (0, 600))
    table = lake.write(*batches, properties={"write.parquet.row-group-limit": "100"})
    one, two = data_files(table)
    delete_positions(table, {one: range(0, 600, 7)})
    delete_by_vectors(table, {two: range(90, 310)})  # Two whole row groups, and the ends of their neighbours.
    kept = "if(a < 600, a % 7 > 0, a NOT BETWEEN 690 AND 909)"
    lake.duck.execute(f"CREATE TABLE {lake.t} AS SELECT a // 2 AS o, a FROM range(1200) AS r(a) WHERE {kept}")

    folder = Path(table.location().removeprefix("file://")).with_name("lines")
    files = [
        delta_logs.data(folder, f"{at}.parquet", rows, statistics=bounds, deleted=range(0, 200, 2))
        for at in range(0, 2000, 200)
        for rows in [pa.table({"l": [n // 3 for n in range(at, at + 200)]})]
        for bounds in [{"minValues": {"l": at // 3}, "maxValues": {"l": (at + 199) // 3}}]
    ]
    features = delta_logs.protocol(["deletionVectors"], ["deletionVectors"])
    delta_logs.log(folder, features, delta_logs.metadata(delta_logs.field("l", "long")), *files)
    lake.db.sql(f"CREATE TEMP VIEW lines AS FROM '{folder}'")
    lake.duck.execute("CREATE VIEW lines AS SELECT range // 3 AS l FROM range(1, 2000, 2)")

    lake.twins.set(partitions=3, split_bytes=2500, broadcast_bytes=100)
    for join in "lines JOIN {t}", "lines LEFT JOIN {t}", "{t} LEFT JOIN lines", "{t} ANTI JOIN lines":
        sql = f"FROM {join.format(t=lake.t)} ON l = o"
        assert "by each task's range of" in lake.twins.explain(sql)
        assert set(outputs(lake.twins.check(sql))) <= {"planner", "result"}


@once
def test_files_without_ids_are_read_by_the_name_mapping(lake):
    rows = pa.table({"a": [1], "b": [2], "c": [3], "s": [{"x": 4}]})
    table = lake.theirs.create_table((lake.namespace, "t"), rows.schema)
    with table.io.new_output(path := f"{table.location()}/imported.parquet").create() as file:
        pq.write_table(rows, file)
    table.add_files([path])
    table.update_schema().rename_column("s.x", "y").commit()
    for alteration in "RENAME a TO d", "RENAME b TO a", "DROP c", "ADD c BIGINT":
        lake.db.sql(f"ALTER TABLE {lake.t} {alteration}")
    assert lake.rows("SELECT d, a, c, s.y FROM {t}") == [(1, 2, None, 4)]
    assert [file.file_path for file in data_files(lake.table)] == [path]


@once
def test_alterations_rewrite_rows_only_where_iceberg_cannot_do_without(lake):
    lake.run("CREATE TABLE {t} AS SELECT i::INT AS a, i::FLOAT AS b, 'x' AS c FROM range(3) r(i)")
    files = data_files(lake.table)
    alterations = "RENAME a TO k", "ALTER k TYPE BIGINT", "ALTER b TYPE DOUBLE", "DROP c", "ADD c INTEGER"
    lake.run(*(f"ALTER TABLE {{t}} {each}" for each in alterations))
    assert data_files(lake.table) == files
    alterations = "ADD d INTEGER DEFAULT 5", "ALTER k TYPE VARCHAR", "ALTER b TYPE DOUBLE USING b + 1"
    lake.run(*(f"ALTER TABLE {{t}} {each}" for each in alterations), "INSERT INTO {t} (k) VALUES ('new')")


@once
def test_declared_types_and_constraints_hold(lake):
    lake.run(
        """CREATE TABLE {t} (id UTINYINT PRIMARY KEY, big HUGEINT CHECK (big > 0),
        mood ENUM('sad', 'glad') DEFAULT 'glad',
        u UUID, tm TIME, ms TIMESTAMP_MS, tz TIMESTAMPTZ, b BLOB, j JSON, f DOUBLE, ok BOOLEAN,
        deep STRUCT(l SMALLINT[2], m MAP(VARCHAR, DATE)))""",
        """INSERT INTO {t} VALUES (255, 12345678901234567890123, 'sad',
        'f79c3e09-677c-4bbd-a479-3f349cb785e7', '01:02:03',
        '2020-01-01 01:02:03.004', '2020-01-01 00:00:00+05', '\\xFF', '[1]', 'nan', true,
        {{l: [1, 2], m: MAP {{'k': '2020-01-01'}}}})""",
        "INSERT INTO {t} (id, f) VALUES (1, 1)",
    )
    for condition in "mood > 'sad'", "f > 5", "big > 5", "ms > '2020-01-01 01:02:03'":
        lake.twins.check(f"SELECT id FROM {lake.t} WHERE {condition}", distributed=False)
    for values, message in ("1, 1", "(?i)duplicate key"), ("2, 0", "CHECK"), ("NULL, 1", "NOT NULL"):
        with pytest.raises(QueryError, match=message):
            lake.db.sql(f"INSERT INTO {lake.t} (id, big) VALUES ({values})")
    with pytest.raises(QueryError, match="cannot hold the type INTERVAL"):
        lake.db.sql(f"ALTER TABLE {lake.t} ADD i INTERVAL")


@once
@pytest.mark.parametrize(
    ("value", "transforms"),
    [
        ("'a/b=%?# é'", "x, truncate(2, x), bucket(5, x)"),
        ("''", "x"),
        ("-1.25::DECIMAL(9,2)", "x, truncate(10, x), bucket(5, x)"),
        ("TIMESTAMPTZ '1969-12-31 23:30:00+00'", "x, hour(x), bucket(5, x)"),
        ("TIMESTAMP '2020-02-29 23:30:00.5'", "x, day(x)"),
        ("DATE '2020-02-29'", "x, month(x)"),
        ("TIME '01:02:03'", "x, bucket(5, x)"),
        ("UUID 'f79c3e09-677c-4bbd-a479-3f349cb785e7'", "x, bucket(5, x)"),
        ("BLOB '\\xFF\\x00a'", "x, truncate(2, x)"),
        ("true", "x"),
        ("0.1::FLOAT", "x"),
    ],
)
def test_partitions_of_each_type(lake, value, transforms):
    rows = f"FROM (VALUES (1, {value}), (2, NULL), (3, {value})) v(id, x)"
    lake.duck.execute(f"CREATE TABLE {lake.t} AS {rows}")
    lake.db.sql(f"SET TimeZone = 'Asia/Tokyo'; CREATE TABLE {lake.t} PARTITIONED BY ({transforms}) AS {rows}")
    lake.db.sql("SET TimeZone = 'UTC'")
    lake.run("DELETE FROM {t} WHERE id = 3")
    assert lake.rows(f"SELECT id FROM {{t}} WHERE x = {value}") == [(1,)]
    assert lake.rows("SELECT id FROM {t} WHERE x IS NULL") == [(2,)]


@once
def test_a_transaction_is_one_snapshot(lake):
    lake.run("CREATE TABLE {t} AS FROM range(3) r(a)")
    changes = f"BEGIN; INSERT INTO {lake.t} VALUES (7), (8); DELETE FROM {lake.t} WHERE a IN (1, 7); "
    lake.run(changes + "ROLLBACK", changes + "COMMIT")
    assert len(lake.table.snapshots()) == 2
    with pytest.raises(QueryError, match="transaction"):
        lake.db.sql(f"BEGIN; ALTER TABLE {lake.t} RENAME a TO b")


def test_files_in_the_order_of_a_key_are_grouped_with_no_shuffle(lake):
    table = lake.write(*({"k": [n // 10 for n in range(at, at + 1000)]} for at in range(0, 8000, 1000)))
    delete_positions(table, {data_files(table)[1]: [0, 1, 500]})
    lake.duck.execute(
        f"CREATE TABLE {lake.t} AS SELECT n // 10 AS k FROM range(8000) r(n) WHERE n NOT IN (1000, 1001, 1500)"
    )
    lake.twins.set(split_bytes=1, partitions=0)
    assert outputs(lake.twins.check(f"SELECT k, count(*) FROM {lake.t} GROUP BY k")) == ["result"]
