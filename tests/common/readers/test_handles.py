"""DuckDB reads one open file from several threads at once. Pauses make them overtake each other."""

import random
import time
from concurrent.futures import ThreadPoolExecutor

import duckdb
import pytest

from cutline_common.plan.scans import File
from cutline_common.readers.handles import ReadHandle
from cutline_common.readers.object_files import ObjectFiles
from cutline_common.readers.sandbox import open_sandboxed
from cutline_common.readers.text import served
from cutline_common.storage.s3 import objects
from cutline_common.storage.scope import Storage

ROWS = "SELECT range AS a, range * 3 AS b, range * 7 AS c FROM range(300_000)"
CHECK = "SELECT count(*), sum(hash(a, b, c)) FROM {}"


class SlowBytes:
    def __init__(self, data):
        self.data, self.size, self.reads = data, len(data), 0

    def read(self, start, stop):
        self.reads += 1
        time.sleep(random.Random(start).random() / 200)
        return self.data[start:stop]


@pytest.fixture(params=["s3://b/", served.PREFIX])
def serve(request, monkeypatch):
    """Gives a path for some bytes, whose readers pause after each seek."""
    stored = {}
    monkeypatch.setattr(served, "spans", stored)
    monkeypatch.setattr(objects, "versions", lambda urls: {url: File(url, stored[url].size, 0) for url in urls})
    monkeypatch.setattr(objects, "read", lambda file, start, stop: stored[file.path].read(start, stop))

    def pausing(filesystem):
        def open_(self, *arguments, real=filesystem.open, **options):
            file = real(self, *arguments, **options)
            file.seek = lambda *place, seek=file.seek: (seek(*place), time.sleep(0.002))[0]
            return file

        monkeypatch.setattr(filesystem, "open", open_)

    pausing(ObjectFiles)
    pausing(served.ServedFiles)

    def serve(name, data):
        stored[path := request.param + name] = SlowBytes(data)
        return path

    return serve


@pytest.mark.parametrize(
    ("name", "written", "reader"),
    [
        ("a.parquet", "(COMPRESSION uncompressed, ROW_GROUP_SIZE 10_000)", "read_parquet('{}')"),
        ("a.csv", "", "read_csv('{}', buffer_size = 200_000)"),
        ("a.csv.gz", "", "read_csv('{}')"),
        ("a.json", "", "read_json('{}')"),
    ],
)
def test_each_thread_gets_the_bytes_that_it_sought(serve, tmp_path, name, written, reader):
    with duckdb.connect() as duck, open_sandboxed(Storage(unrestricted=True), {"threads": 1}) as ours:
        duck.execute(f"COPY ({ROWS}) TO '{tmp_path / name}' {written}")
        source = reader.format(serve(name, (tmp_path / name).read_bytes()))
        assert ours.sql(CHECK.format(source)).fetchall() == duck.sql(CHECK.format(f"({ROWS})")).fetchall()


def test_reads_in_sequence_may_pass_from_thread_to_thread_and_share_a_request():
    source = SlowBytes(b"abcdefgh")
    with ReadHandle(None, "a", source.size, source.read, read_ahead=100) as file, ThreadPoolExecutor(1) as other:
        file.seek(1)
        assert [other.submit(file.read, 2).result(), file.read(2), file.read(), file.read(1)] == [
            b"bc",
            b"de",
            b"fgh",
            b"",
        ]
    assert source.reads == 1
