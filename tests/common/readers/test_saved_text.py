"""Text files that DuckDB alone misreads. Each is read in every way that reaches a reader."""

import gzip
import re
import zipfile
from datetime import date

import pytest

from cutline import QueryError, connect
from cutline.local_cluster.cluster import LocalCluster
from cutline_common.readers.advice import reworded
from cutline_common.readers.text.calls import ReaderCall
from cutline_common.readers.text.mending import mended_name

pytestmark = pytest.mark.filterwarnings("ignore::cutline.CutlineWarning")

CLEAN = [{"item": "a", "units": 1}, {"item": "b", "units": 2}]
WHOLE = "FROM {} LIMIT (SELECT max(100000))"


def rows(db, sql, *parameters):
    return db.sql(sql, *parameters).arrow().to_pylist()


def saved(path, content):
    path.parent.mkdir(exist_ok=True)
    content = content.encode() if isinstance(content, str) else content
    path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)
    return path


@pytest.mark.parametrize(
    "text",
    [
        "Stock list,\n,\nitem,units\na,1\nb,2\n",
        "Stock list,\nitem,units\na,1\nb,2\n",
        "Stock list\n\nitem,units\na,1\nb,2\n",
        '\ufeff"Stock; list";\r\n;\r\nitem;units\r\na;1\r\n \r\nb;2\r\n',
        "item,units\r\na,1\nb,2\r\n",
        "sep=;\nitem;units\na;1\nb;2\n",
        "item,units\na,1\n   \nb,2\n\t ",
        "  \nitem\tunits\na\t1\n  \nb\t2\n",
    ],
)
def test_titles_and_lines_of_spaces_give_the_clean_files_result(db, tmp_path, text):
    result = db.sql(f"FROM '{saved(tmp_path / 'a.csv', text)}'")
    assert (result.arrow().to_pylist(), result.notices) == (CLEAN, [])


@pytest.mark.parametrize(
    ("text", "options", "value"),
    [
        ("a,b\n1,'x\n  \r\ny'\n2,z\n", "", "x\n  \r\ny"),
        ('a,b\n1,"x\\"\n  \r\ny"\n2,z\n', "", 'x"\n  \r\ny'),
        ('#,"\na,b\n1,"x\n  \ny"\n2,z\n', ", comment = '#'", "x\n  \ny"),
        ('a,b\n1,"x\\"\n  \n2,"z"\n', "", "x\\"),
        ("a,b\n1,'tis\n  \n2,z\n", "", "'tis"),
    ],
)
def test_mending_changes_no_value_however_it_is_quoted(db, tmp_path, text, options, value):
    path = saved(tmp_path / "a.csv", text)
    assert db.sql(f"FROM read_csv('{path}'{options})").fetchall() == [(1, value), (2, "z")]


def test_a_flag_may_be_text(db, tmp_path):
    path = saved(tmp_path / "a.csv", "x,,\na,b,c\n1,2,3\n")
    assert db.sql(f"FROM read_csv('{path}', header = ?)", ["false"]).num_rows == 3


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz"])
def test_a_mended_file_is_mended_wherever_it_is_read(db, tmp_path, name):
    path = saved(tmp_path / "in" / name, "item,units\nz,0\n")
    db.sql(f"CREATE TEMP VIEW stock AS FROM '{path}'")
    saved(path, "Stock list,\n,\nitem,units\na,1\n  \nb,2\n")
    compression = "GZIP" if name.endswith(".gz") else "none"
    for source in "stock", f"'{path.parent}'", f"read_csv(['{path}'], compression = '{compression}', header = true)":
        assert rows(db, f"FROM {source}") == rows(db, WHOLE.format(source)) == CLEAN
    assert "the whole query" in db.sql(WHOLE.format("stock")).report()["stages"][0]["serial_reason"]
    assert [row["column_type"] for row in rows(db, "DESCRIBE stock")] == ["VARCHAR", "BIGINT"]
    assert rows(db, f"SELECT item, units FROM read_csv('{path}') WITH ORDINALITY") == CLEAN
    assert rows(db, f"FROM query('FROM read_csv(''{path}'')')") == CLEAN
    assert rows(db, "FROM read_csv(?, delim = ?) WHERE units < ?", [str(path), ",", 2]) == CLEAN[:1]
    db.sql(f"COPY (FROM stock) TO '{tmp_path}/out.parquet'")
    assert rows(db, f"FROM '{tmp_path}/out.parquet'") == CLEAN


def test_mended_files_keep_their_names_keys_and_line_numbers(db, tmp_path):
    first = saved(tmp_path / "k=1" / "a.csv", "item,units\na,1\n")
    second = saved(tmp_path / "k=2" / "a.csv", "Stock,\n,\nitem,units\n \nb,2\n")
    db.sql("SET split_bytes = 1")
    for option in "", ", filename = true":
        query = f"SELECT units, k, filename FROM read_csv('{tmp_path}/*/a.csv'{option})"
        expected = [{"units": 1, "k": 1, "filename": str(first)}, {"units": 2, "k": 2, "filename": str(second)}]
        assert rows(db, query) == expected
        assert rows(db, f"{query} WHERE filename = '{second}'") == expected[1:]
        assert rows(db, f"{query} WHERE filename NOT LIKE '%k=2/a.csv'") == expected[:1]
        alone = f"SELECT units FROM read_csv('{second}'{option}) WHERE filename = '{second}'"
        assert rows(db, alone) == [{"units": 2}]
    with pytest.raises(QueryError, match="cannot use filename"):
        db.sql(WHOLE.format(f"({query})"))
    with pytest.raises(QueryError, match=rf"(?s)Line: 5.*file = {second}"):
        db.sql(f"FROM read_csv('{second}', types = {{'item': 'INTEGER'}})")


@pytest.mark.parametrize(
    "text",
    [
        ",value\n0,1\n1,2\n",
        "name,\nbob,1\nal,2\n",
        "a,\nb,1\nc,2\n",
        "1,\n2,x\n3,y\n",
        "note\na\n  \nb\n",
        'id,note\n1,"a\n  \n,\nb"\n2,c\n',
        'id,note\r\n1,"a\nb"\r\n2,c\r\n',
        "id,x,y\na,,\nb,,\nc,d,e\nf,g,h\n",
    ],
)
def test_what_only_looks_like_a_title_or_a_blank_line_is_kept(twins, tmp_path, text):
    twins.check(f"FROM '{saved(tmp_path / 'a.csv', text)}'", ordered=True, distributed=False)


@pytest.mark.parametrize(
    ("usual", "late", "type"),
    [
        ("1", "0.4", "DOUBLE"),
        ("1", "007", "VARCHAR"),
        ("1.5", "12345678901234567891", "VARCHAR"),
        ("2026-01-01", "2026-01-01 10:30:00", "TIMESTAMP"),
        ("2026-01-01 10:00:00", "2026-01-01 10:00:00+02", "VARCHAR"),
    ],
)
def test_a_late_value_is_never_changed(db, tmp_path, usual, late, type):
    path = saved(tmp_path / "a.csv", "id,fee\n" + f"1,{usual}\n" * 21_000 + f"2,{late}\n")
    advice = f"types = {{'fee': '{type}'}}"
    for split_bytes, query in (0, "FROM {}"), (30_000, "FROM {}"), (0, WHOLE):
        db.sql(f"SET split_bytes = {split_bytes}")
        for source in f"'{path}'", f"read_csv('{path}', ignore_errors = true)":
            with pytest.raises(QueryError, match=rf'"fee" of {path} holds {re.escape(late)}.*{advice}'):
                db.sql(query.format(source))
    assert rows(db, f"SELECT fee::TEXT AS fee FROM read_csv('{path}', {advice}) WHERE id = 2") == [{"fee": late}]
    assert rows(db, f"SELECT sum(id) AS ids FROM '{path}'") == [{"ids": 21_002}]


def test_a_late_value_that_fits_and_a_stated_type_are_not_refused(db, tmp_path):
    path = saved(tmp_path / "a.csv", "a,b\n" + "1,1\n" * 21_000 + "-2.0,0.4\n1e2,0\n")
    query = f"SELECT sum(a) AS a, sum(b) AS b FROM read_csv('{path}', types = {{'b': 'BIGINT'}})"
    assert rows(db, query) == [{"a": 21_098, "b": 21_000}]


@pytest.mark.parametrize("shape", ["%s", "[%s]", '{"net": [{"sum": %s}]}'])
def test_a_late_fraction_in_json_is_never_rounded(db, tmp_path, shape):
    path = saved(tmp_path / "a.jsonl", "".join(f'{{"fee": {shape % fee}}}\n' for fee in [1] * 21_000 + [0.4]))
    for split_bytes, query in (0, "FROM {}"), (100_000, "FROM {}"), (0, WHOLE):
        db.sql(f"SET split_bytes = {split_bytes}")
        with pytest.raises(QueryError, match=rf'"fee" of {path} holds .*0\.4.*sample_size = -1'):
            db.sql(query.format(f"'{path}'"))
    assert "0.4" in str(rows(db, f"FROM read_json('{path}', sample_size = -1) OFFSET 21000"))


@pytest.mark.parametrize(
    ("text", "notice", "answer", "clear"),
    [
        ("a,day\nx,3/1/2031\ny,4/1/2031\n", "day first.*'%m/%d/%Y'", "dateformat = '%m/%d/%Y'", "z,13/1/2031\n"),
        ("a;n\nx;1.200\ny;30\n", "1.200 was read as a fraction", "thousands = '.', decimal_separator = ','", "z;2.5\n"),
        ("a;n\nx;1,5\ny;30\n", "1,5 was read as text", "decimal_separator = ','", "z;many\n"),
        ("a,n\nx,1\n,\n", "rows of NULLs", "nullstr = ''", None),
        ("a,n\nx,1\nTotal,1\n", "like a total", "types = {'a': 'VARCHAR'}", "y,2\n"),
        ("Names,\nfirst,last\nx,y\n", "read as its header", "skip = 1", None),
        ("a,n\nx,1\ny,2\nTwo rows\n", "one column", "delim = ',', ignore_errors = true", None),
    ],
)
def test_an_ambiguous_file_gets_a_notice_until_the_user_says(db, tmp_path, text, notice, answer, clear):
    path = saved(tmp_path / "a.csv", text)
    db.sql(f"CREATE TEMP VIEW viewed AS FROM '{path}'")
    for sql in f"FROM '{path}'", "DESCRIBE viewed", f"COPY (FROM viewed) TO '{tmp_path}/out.parquet'":
        (given,) = db.sql(sql).notices
        assert re.search(notice, given)
    assert db.sql(f"FROM read_csv('{path}', {answer})").notices == []
    if clear:
        assert db.sql(f"FROM '{saved(path, text + clear)}'").notices == []


def test_the_advice_of_notices_works(db, tmp_path):
    path = saved(tmp_path / "a.csv", "day;n\n3/1/2031;1.200\n;\n")
    options = "dateformat = '%m/%d/%Y', thousands = '.', decimal_separator = ','"
    query = f"FROM read_csv('{path}', {options}) WHERE concat(*COLUMNS(*)) <> ''"
    assert rows(db, query) == [{"day": date(2031, 3, 1), "n": 1200}]


@pytest.mark.parametrize(
    ("encoding", "label"), [("cp1252", "Crème 5 €"), ("utf-16", "é😀"), ("shift_jis", "表示"), ("latin-1", "é")]
)
def test_a_stated_encoding_is_any_of_pythons(db, tmp_path, encoding, label):
    path = saved(tmp_path / "a.csv", f"id,label\n1,{label}\n".encode(encoding))
    lines = saved(tmp_path / "a.jsonl.gz", f'{{"id": 1, "label": "{label}"}}\n'.encode(encoding))
    for source in f"read_csv('{path}', encoding = '{encoding}')", f"read_json('{lines}', encoding := '{encoding}')":
        assert rows(db, f"FROM {source}") == rows(db, WHOLE.format(source)) == [{"id": 1, "label": label}]
    bound = f"read_csv('{path}', encoding = ?, ignore_errors = true)"
    for sql in f"FROM {bound}", WHOLE.format(bound):
        assert rows(db, sql, [encoding]) == [{"id": 1, "label": label}]
    for unstated in path, lines:
        with pytest.raises(QueryError, match=f"{unstated} is not valid UTF-8.*State its encoding"):
            db.sql(f"FROM '{unstated}'")


@pytest.mark.parametrize(("encoding", "cause"), [("ascii", "not in the stated"), ("zip", "Unknown"), ("x", "Unknown")])
def test_a_wrong_encoding_is_refused(db, tmp_path, encoding, cause):
    with pytest.raises(QueryError, match=cause):
        db.sql(f"FROM read_csv('{saved(tmp_path / 'a.csv', 'é')}', encoding = '{encoding}')")


def test_a_cluster_mends_objects_and_only_files_of_its_data(s3, tmp_path):
    text = "Stock,\n,\nitem,units\né,1\n \n".encode("cp1252")
    s3.put({"lake/saved/in/a.csv": text, "lake/saved/in/b.csv.gz": gzip.compress(text)})
    outside = mended_name(str(saved(tmp_path / "a.csv", "n\n1\n")), ReaderCall("read_csv"))
    with (
        LocalCluster(executors=1, data=[s3.url("lake/saved")]) as cluster,
        connect(cluster.address, token=cluster.token) as db,
    ):
        source = "read_csv('in', encoding = 'cp1252')"
        assert rows(db, f"FROM {source}") == rows(db, WHOLE.format(source)) == [{"item": "é", "units": 1}] * 2
        for function in "read_csv", "read_text":
            with pytest.raises(QueryError, match="Cannot access"):
                db.sql(f"FROM {function}('{outside}')")


def test_a_workbook_is_refused_as_one(db, tmp_path):
    with zipfile.ZipFile(tmp_path / "a.csv", "w") as book:
        book.writestr("[Content_Types].xml", "<Types/>")
    saved(tmp_path / "old.txt", b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(100))
    for source in "'{}/a.csv'", "read_csv('{}/old.txt')", "'{}/a.xlsx'", "'{}/a.ods'", "read_xlsx('{}/a.xlsx')":
        with pytest.raises(QueryError, match=r"is a workbook.*Save the sheet as CSV"):
            db.sql(f"FROM {source.format(tmp_path)}")


@pytest.mark.parametrize(
    ("sql", "cause"),
    [
        ("SELECT st_point(1, 2)", "spatial extension"),
        ("SELECT '1.1.1.1'::INET", "inet extension"),
        ("SELECT (SELECT i FROM range(3) r(i))", "More than one row"),
        ("FROM 'a.avro'", "avro"),
        ("SELECT list_transform([1], x -> x)", "lambda"),
    ],
)
def test_no_error_advises_a_refused_statement(db, sql, cause):
    with pytest.raises(QueryError, match=cause) as failure:
        db.sql(sql)
    assert not re.search(r"INSTALL|LOAD|SET |[Ii]nstall", str(failure.value))


def test_the_users_own_words_stay_in_an_error():
    message = "Conversion Error: Could not convert string 'SET a = 1' to INT32\n\nLINE 1: SET a = 1. LOAD b"
    assert reworded(message) == message


@pytest.mark.parametrize(
    "line",
    [
        '{"id": 1, "ID": 2, "": 3, "it\'s": 4.5}',
        '{"id": 18446744073709551615, "x": 0.1234567890123456789, "y": 1e300, "z": -0.0, "ok": true}',
        '{"id": 1, "day": "28-02-21", "at": "2026-01-01T10:00:00Z", "s": {"A b": [1]}}',
        "[1, 2]",
        "7",
    ],
)
def test_json_that_fits_its_types_is_read_as_duckdb_reads_it(twins, tmp_path, line):
    for name in "ab":
        saved(tmp_path / f"{name}.jsonl", f"{line}\n" * 3)
    for name in "a*":
        for columns in "*", "#1":
            twins.check(f"SELECT {columns} FROM '{tmp_path}/{name}.jsonl'", distributed=False)


@pytest.mark.parametrize("shape", ["FROM {}", WHOLE])
def test_empty_files_among_others_hold_no_rows(db, tmp_path, shape):
    for name, text in {"0.csv": "", "1.csv": "item,units\na,1\n", "2.csv": "", "3.csv": "item,units\nb,2\n"}.items():
        saved(tmp_path / name, text)
    assert rows(db, shape.format(f"'{tmp_path}/*.csv'")) == CLEAN


def test_a_query_that_runs_whole_refuses_a_late_key_in_any_file(db, tmp_path):
    for number in range(3):
        saved(tmp_path / f"{number}.json", '{"a": 1, "late": 2}\n' if number == 2 else '{"a": 1}\n')
    with pytest.raises(QueryError, match='unknown key "late"'):
        db.sql(WHOLE.format(f"read_json('{tmp_path}/*.json', maximum_sample_files = 2)")).arrow()


@pytest.mark.parametrize(("missing", "options"), [("NA", ""), ("\\N", ""), ("gone", ", nullstr = ['gone', '']")])
def test_a_sparse_first_row_above_a_missing_value_is_no_title(db, tmp_path, missing, options):
    path = saved(tmp_path / "a.csv", f"id,,\nb,{missing},x\nc,1,y\nd,2,z\n")
    assert rows(db, f"SELECT id FROM read_csv('{path}', header = true{options})") == [{"id": id} for id in "bcd"]


def test_first_rows_are_not_dropped_for_being_shorter_than_later_ones(db, tmp_path):
    path = saved(tmp_path / "a.csv", "a,b\n" + "1,x\n" * 3 + "2,y,z\n" * 30)
    with pytest.raises(QueryError, match=r"first 4 line.* would be skipped.*skip = 4"):
        db.sql(f"FROM '{path}'")
    assert db.sql(f"FROM read_csv('{path}', skip = 4, header = false)").num_rows == 30
