"""Pages, globs, and what each statement or task sees."""

import random
from concurrent.futures import ThreadPoolExecutor

import duckdb
import pytest

from cutline_common.errors import QueryError
from cutline_common.readers.database import open_database
from cutline_common.storage.paths import escape
from cutline_common.storage.s3 import objects
from cutline_common.storage.scope import Storage
from tests.common.storage.mock import EMPTY_PAGE, error

LISTINGS = [lambda: objects.list_folder("s3://b/t"), lambda: objects.glob("s3://b/t/*/*.csv")]


@pytest.fixture
def days(store):
    store.page_size, store.objects = 2, {f"t/day={day}/a.csv": b"x" for day in range(5)}
    return [f"s3://b/{key}" for key in store.objects]


@pytest.mark.parametrize("listing", LISTINGS)
@pytest.mark.parametrize("page", range(3))
def test_an_empty_page_does_not_end_a_listing(store, days, listing, page):
    store.fail("list", EMPTY_PAGE, times=2, skip=page)
    assert listing() == days
    assert store.log == ["list"] * 5


def test_an_empty_page_does_not_hide_a_folder(store, days):
    store.fail("list", EMPTY_PAGE)
    assert objects.has_folder("s3://b/t")
    assert not objects.has_folder("s3://b/t/day")


@pytest.mark.parametrize("listing", LISTINGS)
@pytest.mark.parametrize(
    "answer",
    [
        error(403, "AccessDenied"),
        error(404, "NoSuchBucket"),
        error(500, "InternalError"),
        EMPTY_PAGE,
        (200, "", {}),
        (200, "<html>Sign in</html>", {}),
        (200, "<ListBucketResult><IsTruncated>true</IsTruncated></ListBucketResult>", {}),
    ],
    ids=str,
)
def test_a_page_that_never_comes_fails_the_listing(store, days, listing, answer):
    store.fail("list", answer, times=99, skip=1)
    with pytest.raises(QueryError, match="s3://b/t"):
        listing()


def test_many_versions_come_from_a_listing_or_else_one_by_one(store):
    store.objects = {f"t/{n}.csv": b"x" * n for n in range(60)}
    urls = [f"s3://b/t/{n}.csv" for n in range(61)]
    listed = objects.versions(urls)
    assert [file and file.size for file in listed.values()] == [*range(60), None]
    assert store.log == ["list", "head"]
    objects.forget()
    store.fail("list", error(403, "AccessDenied"))
    assert objects.versions(urls) == listed


def test_folder_markers_are_not_files(store):
    store.objects = dict.fromkeys(["t/", "t/a/", "t/b", "t/b_$folder$", "t/empty.csv"], b"") | {"t/b/x.csv": b"x"}
    assert objects.list_folder("s3://b/t") == ["s3://b/t/b/x.csv", "s3://b/t/empty.csv"]
    assert objects.glob("s3://b/t/*") == ["s3://b/t/empty.csv"]
    objects.forget()
    found = objects.versions(["s3://b", "s3://b/t/", "s3://b/t/b", "s3://b/t/empty.csv"])
    assert [url for url, file in found.items() if file] == ["s3://b/t/empty.csv"]


def test_an_escaped_name_costs_no_listing(store):
    store.objects = {"t/a[1]?*.csv": b"x", "t/a1xy.csv": b"x"}
    assert objects.glob(escape("s3://b/t/a[1]?*.csv")) == ["s3://b/t/a[1]?*.csv"]
    assert store.log == ["head"]


def test_globs_match_as_duckdb_does_on_disk(store, tmp_path):
    """But in the order of their keys, as DuckDB gives objects."""
    rng = random.Random(5)
    folders, names = (
        ["a", "ab", "B", "é", "k=1", ".h", "a b"],
        ["a.x", "b.x", "é.x", "[a].x", "a?.x", ".x", "-.y", "^.y"],
    )
    for _ in range(120):
        key = "/".join(["t", *rng.choices(folders, k=rng.randrange(4)), rng.choice(names)])
        store.objects[key] = b"x"
        (tmp_path / key).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / key).touch()
    above = ["*", "*", "?", "a*", "[aB]", "[!a]*", "[a-z]*", "k=*", "a", "é"]
    last = ["*", "*.x", "?.x", "[!a].?", "[^a].?", "[[]a].x", "a[?].x", "[a-].*", "[]a].x", "[a.x", "a**", "a.x"]
    found = 0
    with duckdb.connect() as oracle:
        for _ in range(120):
            parts = [*rng.choices(above, k=rng.randrange(3)), rng.choice(last)]
            if rng.random() < 0.4:
                parts.insert(rng.randrange(len(parts) + 1), "**")
            pattern = "/".join(["t", *parts])
            paths = oracle.execute(f"FROM glob('{tmp_path}/{pattern}')").fetchall()
            expected = sorted(path.replace(str(tmp_path), "s3://b") for (path,) in paths)
            store.log.clear()
            assert objects.glob(f"s3://b/{pattern}") == expected, pattern
            assert store.log.count("list") <= 1
            found += bool(expected)
    assert found > 60


def test_one_statement_does_not_disturb_another(store):
    def look():
        return objects.glob("s3://b/t/*"), objects.versions(["s3://b/t/a"])["s3://b/t/a"].size

    store.objects = {"t/a": b"1"}
    assert look() == (["s3://b/t/a"], 1)
    store.objects = {"t/a": b"22", "t/b": b""}
    with ThreadPoolExecutor(1) as other:
        other.submit(objects.forget)
        assert other.submit(look).result() == (["s3://b/t/a", "s3://b/t/b"], 2)
    assert look() == (["s3://b/t/a"], 1)
    assert store.log == ["list", "list"]


def test_each_task_reads_the_version_that_it_pinned(store, tmp_path):
    """So do the threads on which DuckDB opens files for it."""
    urls = [f"s3://b/t/{n}.csv" for n in range(20)]

    def start(value):
        store.objects = {url.removeprefix("s3://b/"): b"n\n%d\n" % value for url in urls}
        objects.forget()
        objects.pin(files := objects.versions(urls).values())
        for file in files:
            objects.read(file, 0, 1)  # From now on the old version can be read too.

    def total():
        with open_database(Storage(unrestricted=True), threads=1, temp_dir=tmp_path) as slot:
            return slot.execute(f"SELECT sum(n) FROM read_csv({urls})").fetchall()

    start(1)
    with ThreadPoolExecutor(1) as other:
        other.submit(start, 2).result()
        store.log.clear()
        assert (total(), other.submit(total).result()) == ([(20,)], [(40,)])
    assert store.log == []
