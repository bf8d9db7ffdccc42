"""What it costs to look for other engines' tables around a folder, and what a failure to look means."""

import pytest

from cutline import QueryError
from cutline_common.plan.scans import Format
from cutline_common.readers.folders import find_files
from cutline_common.storage.scope import Storage
from tests.common.storage.mock import error

DAYS = {f"t/day={day}/a.csv": b"n\n1\n" for day in range(60)}


@pytest.mark.parametrize("path", ["s3://b/t", "s3://b/t/*/*.csv", "s3://b/t/**/*.csv"])
def test_requests_do_not_grow_with_the_partitions(store, path):
    store.objects = dict(DAYS)
    assert len(find_files(path, Format.CSV, Storage(unrestricted=True))) == len(DAYS)
    assert len(store.log) <= 4


def test_a_mark_is_found_in_a_folder_of_many_entries(store):
    store.objects = {f"t/Day={day}/a.csv": b"n\n1\n" for day in range(150)} | {"t/_delta_log/0.json": b"{}"}
    with pytest.raises(QueryError, match="Delta Lake"):
        find_files("s3://b/t/Day=1", Format.CSV, Storage(unrestricted=True))


def test_a_role_need_not_list_above_its_data(store):
    store.objects = dict(DAYS)
    store.fail("list", error(403, "AccessDenied"), skip=1)  # After the request that finds the folder.
    assert len(find_files("s3://b/t", Format.CSV, Storage(("s3://b/t",)))) == len(DAYS)
    store.fail("list", error(403, "AccessDenied"), skip=1)
    with pytest.raises(QueryError, match="AccessDenied"):
        find_files("s3://b/t", Format.CSV, Storage(("s3://b",)))
