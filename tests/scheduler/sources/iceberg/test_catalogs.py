import json
import traceback
from pathlib import Path

import pyarrow as pa
import pytest

from cutline_common.errors import QueryError
from cutline_scheduler.sources.iceberg import IcebergCatalogs

SCHEMA = pa.schema({"a": pa.int64()})


@pytest.mark.parametrize("theirs", ["sqlite", "rest"], indirect=True)
def test_namespaces_and_tables_by_names_of_any_case(theirs, catalogs):
    catalogs.create_namespace("LAKE", "Sales")
    catalogs.create_namespace("lake", "sales", if_not_exists=True)
    with pytest.raises(QueryError, match="already exists"):
        catalogs.create_namespace("lake", "SALES")
    assert catalogs.namespaces("lake") == ["Sales", "ns"]
    for name in "Orders", "other":
        theirs.create_table(("Sales", name), SCHEMA)
    assert catalogs.table("lake", "sales", "ORDERS").version().definition.name == "Orders"
    with pytest.raises(QueryError, match="already exists"):
        catalogs.rename_table("lake", "sales", "orders", "OTHER")
    catalogs.rename_table("lake", "sales", "orders", "sold")
    assert catalogs.tables("lake", "sales") == ["other", "sold"]
    with pytest.raises(QueryError, match="not empty"):
        catalogs.drop_namespace("lake", "sales")
    for name in "other", "sold":
        catalogs.table("lake", "sales", name).drop()
    catalogs.drop_namespace("lake", "sales")
    catalogs.drop_namespace("lake", "sales")
    assert theirs.list_namespaces() == [("ns",)]
    assert catalogs.table("lake", "sales", "sold").version() is None
    with pytest.raises(QueryError, match='Schema "sales" does not exist'):
        catalogs.tables("lake", "sales")


def test_a_name_cannot_lead_to_another_folder(catalogs):
    with pytest.raises(QueryError, match="cannot be used"):
        _ = catalogs.table("lake", "ns", "../t").location
    with pytest.raises(QueryError, match="cannot be used"):
        catalogs.create_namespace("lake", "a/b")


def test_only_named_and_configured_catalogs_open(theirs, storage):
    with pytest.raises(QueryError, match="no such --catalog"):
        IcebergCatalogs([], storage).namespaces("lake")
    with pytest.raises(QueryError, match='"pond" is not configured'):
        IcebergCatalogs(["pond"], storage).namespaces("pond")


@pytest.mark.parametrize("theirs", ["rest"], indirect=True)
def test_a_refusal_shows_no_endpoint_or_token_and_is_not_remembered(theirs, catalogs):
    token = theirs.server.token
    for _ in "opening", "asking":
        theirs.server.token = "another"
        with pytest.raises(QueryError, match=r'"lake".*: UnauthorizedError') as caught:
            catalogs.namespaces("lake")
        shown = "".join(traceback.format_exception(caught.value))
        assert token not in shown and "127.0.0.1" not in shown
        theirs.server.token = token
        assert catalogs.namespaces("lake") == ["ns"]


def test_a_configuration_that_sql_could_write_is_refused(catalogs, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path / "data")
    (tmp_path / "data" / ".pyiceberg.yaml").write_text("max-workers: 1")
    with pytest.raises(QueryError, match="is under --data"):
        catalogs.namespaces("lake")


def test_a_tables_properties_do_not_choose_how_files_are_reached(theirs, table):
    made = theirs.create_table("ns.t", SCHEMA)
    made.append(pa.table({"a": [1]}))
    file = Path(made.metadata_location.removeprefix("file://"))
    file.write_text(json.dumps(json.loads(file.read_text()) | {"properties": {"py-io-impl": "no_such_module.IO"}}))
    assert len(table.version().files) == 1
