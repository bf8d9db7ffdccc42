import csv
import gzip
import io
import json
import random

import duckdb
import pytest

from cutline import QueryError
from tests.oracle import serial_reasons


def scanned(report):
    return [task["rows_in"] for task in report["stages"][0]["tasks"]]


def as_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows(rows)
    return text.getvalue()


def numbered(count, line="{0},name {0},2026-01-{1:02}\n", header="id,name,day\n"):
    return header + "".join(line.format(number, number % 28 + 1) for number in range(count))


@pytest.fixture
def twins(twins):
    twins.set(split_bytes=2500)
    return twins


SAVED = {
    "plain": (numbered(400), ""),
    "no header": (numbered(400, header=""), ""),
    "no last newline": (numbered(400)[:-1], ""),
    "bom and crlf": ("\ufeff" + numbered(400).replace("\n", "\r\n"), ""),
    "decimal commas": (numbered(500, "{0};{0},5;é\n", "n°;größe;clé\n"), ", decimal_separator = ','"),
    "tabs": (numbered(400).replace(",", "\t"), ""),
    "day first": (numbered(600, "{0},{1:02}/02/2026\n", "id,day\n"), ""),
    "empty rows": (numbered(400, "{0},name {0},2026-01-{1:02}\n\n"), ""),
    "one column with gaps": (numbered(1500, "{0}\n{1}\n\n", "id\n"), ""),
    "title rows": ("Monthly report\n\n" + numbered(400), ", skip = 2"),
    "quoted newlines": (numbered(400, '{0},"first\n{1},second\n{0},third"\n', "id,text\n"), ""),
    "backslashes": (numbered(400, '{0},"say \\"a\\",\nb\\\\"\n', "id,text\n"), ", escape = '\\'"),
    "quotes after the sample": (numbered(2100) + '1,"x",2026-01-01\n', ", sample_size = 1"),
    "stated options": (
        numbered(400),
        ", auto_detect = false, header = true, columns = {a: 'INT', b: 'TEXT', c: 'DATE'}",
    ),
    "stated types": (numbered(400), ", types = {'id': 'DOUBLE'}, nullstr = 'name 7', filename = true"),
    "renamed": (numbered(400), ", names = ['x', 'y'], all_varchar = true"),
    "short rows": (numbered(400, "{0},name {0},2026-01-{1:02}\n{0},short\n"), ", null_padding = true"),
    "bad rows": (numbered(400, "{0},a,2026-01-01\n{0},b,2026-01-02\n{0}\n"), ", ignore_errors = true"),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_split_csv_file_reads_as_it_does_whole(twins, tmp_path, name):
    text, options = SAVED[name]
    path = tmp_path / "k=1" / "données.csv"
    path.parent.mkdir()
    path.write_bytes(text.encode())
    report = twins.check(f"SELECT *, filename, file_index FROM read_csv('{path}'{options})", ordered=True)
    assert (
        sum(scanned(report)) == twins.duck.execute(f"SELECT count(*) FROM read_csv('{path}'{options})").fetchall()[0][0]
    )


@pytest.mark.parametrize("seed", range(6))
def test_values_that_look_like_rows_do_not_mislead_a_split(twins, tmp_path, seed):
    rng = random.Random(seed)
    parts = ['"', '""', ",", "\n", '",', ',"', "a", " ", '\n1,"x",y\n', '"\n']
    rows = [[number, *("".join(rng.choices(parts, k=rng.randrange(5))) for _ in "ab")] for number in range(600)]
    dialect = {"quoting": rng.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]), "lineterminator": rng.choice(["\n", "\r\n"])}
    (tmp_path / "a.csv").write_bytes(as_csv([["id", "a", "b"], *rows], **dialect).encode())
    twins.set(split_bytes=1)
    assert sum(scanned(twins.check(f"FROM '{tmp_path}/a.csv'", ordered=True))) == 600


def test_a_large_file_is_shared_evenly_or_says_why_not(twins, tmp_path):
    text = numbered(2000, '{0},"' + "long " * 40 + '",{1}\n', "").encode() * 25
    (tmp_path / "a.csv").write_bytes(text)
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(text, compresslevel=0))
    twins.set(split_bytes=0)
    first, second = scanned(twins.check(f"SELECT sum(column0) FROM '{tmp_path}/a.csv'"))
    assert first + second == 50_000
    assert abs(first - second) < 2000
    for source, reason in (
        (f"'{tmp_path}/a.csv.gz'", "a.csv.gz cannot be split: it is compressed"),
        (f"read_csv('{tmp_path}/a.csv', ignore_errors = true)", "quoted values may hold newlines"),
    ):
        report = twins.check(f"SELECT sum(column0) FROM {source}", distributed=False)
        assert scanned(report) == [50_000]
        assert reason in serial_reasons(report)[0]


def test_an_error_in_a_span_has_the_files_name_and_line(twins, tmp_path):
    (tmp_path / "a.csv").write_text(numbered(3000) + "oops,x,2026-01-01\n" + numbered(10, header=""))
    with pytest.raises(QueryError, match=rf"(?s)on Line: 3002\n.*oops.*file = {tmp_path}/a\.csv") as failure:
        twins.db.sql(f"FROM read_csv('{tmp_path}/a.csv', sample_size = 1)")
    assert "span:" not in str(failure.value)

    (tmp_path / "a.jsonl").write_text('{"id": 1}\n' * 3000 + '{"id": oops}\n{"id": 2}\n')
    query = f"FROM read_ndjson('{tmp_path}/a.jsonl', columns = {{id: 'INTEGER'}})"
    with pytest.raises(duckdb.Error) as whole:
        twins.duck.execute(query).fetchall()
    with pytest.raises(QueryError) as split:
        twins.db.sql(query)
    assert str(split.value).strip() == str(whole.value).strip()


def test_the_rows_of_several_text_scans_in_a_task_count_once(twins, tmp_path):
    (tmp_path / "a.csv").write_text(numbered(30))
    (tmp_path / "b.csv").write_text(numbered(7))
    twins.set(split_bytes=0)
    joined = f"FROM '{tmp_path}/a.csv' FULL JOIN read_csv('{tmp_path}/b.csv', store_rejects = true) USING (id)"
    assert scanned(twins.check(f"SELECT count(*) {joined}", distributed=False)) == [37]


@pytest.mark.parametrize("options", ["", ", union_by_name = true", ", filename = true"])
def test_csv_files_that_differ_read_as_one_table(twins, tmp_path, options):
    (tmp_path / "00.csv").write_text("n,day,text\n1,02/13/2026,a\n")
    (tmp_path / "01.csv").write_text("n,day,text\n1.5,01/02/2026,1.50\n")
    (tmp_path / "02.csv").write_text("n,day,text\n")
    (tmp_path / "03.csv").write_text(numbered(500, "{0},03/{1:02}/2026,x\n", "n,day,text\n"))
    for number in range(4, 12):
        (tmp_path / f"{number:02}.csv").write_text(f"n,day,text\n{number},03/04/2026,007\n")
    (tmp_path / "12.csv").write_text("text;day;n;extra\nz;05/06/2026;3;true\n")
    twins.set(split_bytes=1)
    report = twins.check(f"SELECT *, file_index FROM read_csv('{tmp_path}/*.csv'{options})", ordered=True)
    assert sum(scanned(report)) == 511


def test_a_later_file_that_does_not_fit_is_an_error_that_names_it(twins, tmp_path):
    (tmp_path / "1.csv").write_text("n\n1\n")
    (tmp_path / "2.csv").write_text("n\n1.5\n")
    twins.set(split_bytes=1)
    with pytest.raises(QueryError, match=r"(?s)2\.csv.*BIGINT"):
        twins.db.sql(f"FROM read_csv('{tmp_path}/*.csv', files_to_sniff = 1)")


def test_hive_folders_prune_text_files(twins, tmp_path):
    for key in range(4):
        (tmp_path / f"k={key}").mkdir()
        (tmp_path / f"k={key}" / "a.csv").write_text(numbered(300))
    report = twins.check(f"FROM '{tmp_path}/*/a.csv' WHERE k = 2", ordered=True)
    assert sum(scanned(report)) == 300


def test_json_lines_are_split_with_the_whole_tables_types_and_formats(twins, tmp_path):
    rows = [{"id": number, "day": f"{number % 12 + 1:02}-02-21", "s": {"text": "a\n}\n{"}} for number in range(300)]
    rows[0] |= {"id": 0.5, "day": "28-02-21", "only": [1]}
    (tmp_path / "a.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (tmp_path / "b.jsonl").write_text('{"id": 7, "late": true}\n')
    for source in f"'{tmp_path}/*.jsonl'", f"read_ndjson('{tmp_path}/*.jsonl', columns = {{id: 'DOUBLE'}})":
        report = twins.check(f"SELECT *, filename, file_index FROM {source}", ordered=True)
        assert sum(scanned(report)) == 301
        assert len(scanned(report)) > 4
    twins.check(f"FROM read_json('{tmp_path}/*.jsonl', union_by_name = true)", ordered=True)


@pytest.mark.parametrize("layout", ["array", "indented"])
def test_other_json_is_read_whole(twins, tmp_path, layout):
    objects = [json.dumps({"id": number}, indent=1 if layout == "indented" else None) for number in range(900)]
    (tmp_path / "a.json").write_text("[\n" + ",\n".join(objects) + "\n]" if layout == "array" else "\n".join(objects))
    assert scanned(twins.check(f"FROM '{tmp_path}/a.json'", ordered=True, distributed=False)) == [900]


def test_rejects_reach_the_connection_once_with_their_file_and_line(twins, tmp_path):
    for number in range(3):
        lines = numbered(300).splitlines(keepends=True)
        lines[100 + number * 90] = "bad,x,2026-01-01\n"
        (tmp_path / f"{number}.csv").write_text("".join(lines))
    source = f"read_csv('{tmp_path}/*.csv', types = {{'id': 'INTEGER'}}, store_rejects = true)"
    twins.check(f"FROM {source}")
    rejects = """SELECT file_id, file_path, line, byte_position, column_name, error_type::TEXT, csv_line, error_message
        FROM reject_errors JOIN reject_scans USING (scan_id, file_id)"""
    twins.check(rejects, distributed=False)
    assert twins.db.sql("SELECT line FROM reject_errors").arrow()["line"].to_pylist() == [101, 191, 281]

    twins.table("big", "SELECT i AS id FROM range(200000) r(i)", group_rows=50_000)
    named = source.replace("store_rejects = true", "rejects_table = 'bad_rows', rejects_scan = 'bad_files'")
    twins.check(f"SELECT count(*) FROM big JOIN {named} USING (id)")
    assert twins.db.sql("SELECT line FROM bad_rows").arrow()["line"].to_pylist() == [101, 191, 281]


def test_a_file_with_a_line_of_spaces_keeps_its_rejects(db, tmp_path):
    (tmp_path / "a.csv").write_text("n,text\n1,a\n   \nx,b\n3,c\n")
    source = f"read_csv('{tmp_path}/a.csv', types = {{'n': 'INTEGER'}}, store_rejects = true)"
    assert db.sql(f"SELECT n FROM {source}").fetchall() == [(1,), (3,)]
    rejects = "SELECT file_path, line, column_name FROM reject_errors JOIN reject_scans USING (scan_id, file_id)"
    assert db.sql(rejects).fetchall() == [(f"{tmp_path}/a.csv", 4, "n")]


def test_a_clean_file_leaves_empty_rejects(db, tmp_path):
    (tmp_path / "a.csv").write_text(numbered(3))
    db.sql(f"FROM read_csv('{tmp_path}/a.csv', store_rejects = true)")
    assert db.sql("FROM reject_errors").arrow().num_rows == 0


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv.gz", b"id\n1\n", "GZIP"),
        ("a.csv.gz", gzip.compress(numbered(90_000).encode(), compresslevel=1)[:-4000], "(?i)gzip|unexpected"),
        ("a.csv", "id,name\n1,café\n".encode("latin-1"), "(?i)unicode|utf-8"),
        ("a.jsonl", b'{"id": 1}\n{"id": \n', "Malformed JSON"),
    ],
    ids=["not gzip", "gzip cut short", "latin-1", "broken json"],
)
def test_an_unreadable_file_is_named_with_the_cause(db, tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(QueryError, match=cause) as failure:
        db.sql(f"FROM '{tmp_path}/{name}'")
    assert f"{tmp_path}/{name}" in str(failure.value)
