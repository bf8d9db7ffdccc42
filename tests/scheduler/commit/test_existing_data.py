"""What a write does to the data that is there, when it succeeds and when it does not."""

import pyarrow.parquet as pq
import pytest

import cutline
from tests.reading_back import assert_tidy, below, column, count, everything, q, rows
from tests.waiting import eventually

ENDLESS = "SELECT i, 0 AS p FROM range(1000000000000) r(i) WHERE i < 300000 OR hash(i) = 1"


@pytest.fixture
def out(db, tmp_path):
    """0 to 5, in the partitions 0, 1 and 2. Its name would trip a glob, a quote or a URL."""
    folder = tmp_path / "it's 100% é"
    db.sql(f"COPY (SELECT i, i // 2 AS p FROM range(6) r(i)) TO {q(folder)} (PARTITION_BY p)")
    return folder


def write(db, out, options, query="SELECT i, i // 10 AS p FROM (VALUES (10::BIGINT), (30)) v(i)"):
    return db.sql(f"COPY ({query}) TO {q(out)} (PARTITION_BY p, {options})")


def start_endless(db, out):
    job = db.submit(f"COPY ({ENDLESS}) TO {q(out)} (OVERWRITE, ROW_GROUP_SIZE 2048)")
    eventually(lambda: below(out.parent, "*.staged"))
    return job


@pytest.mark.parametrize(
    ("mode", "expected"),
    [("APPEND", [0, 1, 2, 3, 10, 4, 5, 30]), ("OVERWRITE", [10, 30]), ("OVERWRITE_PARTITIONS", [0, 1, 10, 4, 5, 30])],
)
def test_modes(db, out, mode, expected):
    assert count(write(db, out, mode)) == 2
    assert column(out, "i") == expected
    assert_tidy(out.parent)


def test_nothing_is_overwritten_unless_asked(db, out):
    file = out.parent / "one.csv"
    file.write_text("mine")
    before = everything(out.parent)
    with pytest.raises(cutline.QueryError, match="is not empty"):
        write(db, out, "OVERWRITE false")
    with pytest.raises(cutline.QueryError, match="already exists"):
        db.sql(f"COPY (SELECT 1 AS a) TO {q(file)}")
    with pytest.raises(cutline.QueryError, match="not a folder"):
        write(db, file, "OVERWRITE")
    assert (everything(out.parent), file.read_text()) == (before, "mine")
    db.sql(f"COPY (SELECT 1 AS a) TO {q(file)} (OVERWRITE)")
    assert file.read_text() == "a\n1\n"


def test_overwrite_removes_only_data_and_keeps_the_folder_as_it_was(db, out):
    link = out.parent / "link"
    link.symlink_to(out)
    out.chmod(0o750)
    (out / "p=0/notes.md").write_text("mine")
    (out / "_SUCCESS").touch()
    write(db, link, "OVERWRITE")
    assert [name for name in everything(out) if "part-" not in name] == [
        "_SUCCESS",
        "p=0",
        "p=0/notes.md",
        "p=1",
        "p=3",
    ]
    assert (link.is_symlink(), out.stat().st_mode & 0o777) == (True, 0o750)


def test_a_write_may_read_its_own_target(db, out):
    db.sql("SET partitions = 2; SET split_bytes = 1")
    write(db, out, "APPEND", f"FROM {q(out)} WHERE p = 0")
    write(db, out, "OVERWRITE_PARTITIONS", f"SELECT i + 10 AS i, p FROM {q(out)} WHERE p = 1")
    write(db, out, "OVERWRITE", f"SELECT -i AS i, p FROM {q(out)} ORDER BY i")
    assert column(out, "i") == [-1, -1, 0, 0, -13, -12, -5, -4]
    file = out.parent / "one.parquet"
    db.sql(f"COPY (SELECT 1 AS i) TO {q(file)}; COPY (SELECT i + 1 AS i FROM {q(file)}) TO {q(file)} (OVERWRITE)")
    assert pq.read_table(file).to_pylist() == [{"i": 2}]


def test_files_that_would_not_be_readable_together_are_refused(db, out):
    with pytest.raises(cutline.QueryError, match="holds parquet files"):
        write(db, out, "APPEND, FORMAT csv")
    with pytest.raises(cutline.QueryError, match=r"partitioned by \(p\), and this write by \(\)"):
        db.sql(f"COPY (SELECT 1 AS i) TO {q(out)} (APPEND)")
    with pytest.raises(cutline.QueryError, match=r"Column i is BIGINT in .*, and DOUBLE"):
        write(db, out, "OVERWRITE_PARTITIONS", "SELECT 0.5::DOUBLE AS i, 7 AS p")
    with pytest.warns(cutline.CutlineWarning, match="columns extra"):
        write(db, out, "APPEND", "SELECT 9::BIGINT AS i, 1 AS extra, 7 AS p")


def test_a_failed_write_leaves_nothing(twins, out):
    twins.table("t", "SELECT i, i % 2 AS p FROM range(4000) r(i)")
    twins.set(split_bytes=1)
    before = everything(out.parent)
    with pytest.raises(cutline.QueryError, match="late"):
        twins.db.sql(f"COPY (SELECT if(i < 3999, i, error('late')) AS i FROM t) TO {q(out)} (OVERWRITE)")
    assert everything(out.parent) == before


def test_a_commit_that_the_disk_refuses_is_undone(db, out):
    before = everything(out.parent)
    with pytest.raises(cutline.QueryError, match="File name too long"):
        write(db, out, "OVERWRITE", "SELECT 1 AS i, unnest(['0', 'a', repeat('x', 300)]) AS p")
    assert everything(out.parent) == before
    assert count(write(db, out, "APPEND")) == 2


def test_while_a_write_runs_readers_see_the_old_data_and_writers_are_refused(db, out):
    before = everything(out.parent)
    job = start_endless(db, out)
    try:
        assert column(out, "i") == list(range(6))
        assert rows(db.sql(f"SELECT count(*) FROM {q(out)}")) == [(6,)]
        for overlapping in out, out / "p=1", out.parent:
            with pytest.raises(cutline.QueryError, match="Another job is writing"):
                db.sql(f"COPY (SELECT 1 AS i) TO {q(overlapping)} (OVERWRITE)")
    finally:
        job.cancel()
    with pytest.raises(cutline.QueryError, match="cancelled"):
        job.result()
    assert everything(out.parent) == before
