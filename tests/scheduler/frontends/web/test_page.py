import json
import shutil

import duckdb
import pytest

import cutline
from cutline_common.sql.quoting import literal
from tests.scheduler.frontends.flight_sql.clients import ENDLESS
from tests.scheduler.frontends.web.browser import Browser

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium: apt-get install chromium")

MARKUP = "<b id=made>"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    browser = Browser(tmp_path_factory.mktemp("chromium"))
    yield browser
    browser.close()


@pytest.fixture
def page(browser, cluster):
    """Logged in. Whatever a test shows must raise no error, make no markup and load nothing from elsewhere."""
    browser.open(cluster.web_url)
    browser.log_in(cluster.token)
    browser.wait_for(".executors")
    yield browser
    assert browser.texts("#made") == []
    assert browser.texts("#trouble") in ([""], ["There is no job 'gone'. It may have left the history"])
    assert browser.errors() == []
    assert all(url.startswith(f"{cluster.web_url}/") for url in browser.requests())


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    path = tmp_path_factory.mktemp("page") / "rows.parquet"
    with duckdb.connect() as duck:
        select = f"SELECT range AS n, '{MARKUP}' || range AS s, if(n % 2 = 0, 0, n) AS hot FROM range(20_000)"
        duck.sql(f"COPY ({select}) TO {literal(str(path))} (ROW_GROUP_SIZE 4096)")
    return literal(str(path))


def show(page, job_id):
    page.evaluate(f"location.hash = '#/jobs/{job_id}'")
    page.wait_for("#place", job_id)
    page.wait_for(".sql")


def run_and_show(page, db, sql):
    report = db.sql(f"SET partitions = 4; {sql}").report()
    show(page, report["job_id"])
    return report


def attributes(page, selector, name):
    found = f"[...document.querySelectorAll({json.dumps(selector)})]"
    return page.evaluate(f"{found}.map((each) => each.getAttribute('{name}'))")


def test_a_failed_job_shows_its_failed_task(page, db):
    job = db.submit(f"SELECT error('{MARKUP}' || range) FROM range(1)")
    with pytest.raises(cutline.QueryError):
        job.result()
    show(page, job.id)
    page.wait_for(".failed-task")
    assert page.texts(".failed-task dd")[1:] == ["1 of 1", "1", job.report()["failed_task"]["executor"]]


def test_a_long_task_shows_its_progress(page, db):
    job = db.submit(ENDLESS)
    try:
        show(page, job.id)
        page.wait_for(".running-tasks .meter", "%")
    finally:
        job.cancel()


def test_nothing_is_shown_without_the_token(browser, cluster):
    browser.open(cluster.web_url)
    browser.log_in("wrong")
    browser.wait_for(".login", "refused that token")
    assert browser.texts("table") == []
    browser.log_in(cluster.token)
    browser.wait_for(".executors")
    assert browser.texts(".executors td:first-child") == [each["name"] for each in cluster.executors()]
    browser.click("#log-out")
    browser.wait_for(".login")
    assert browser.texts("table") == []


def test_a_job_is_found_and_followed_until_it_ends(page, db):
    job = db.submit(f"{ENDLESS} -- {MARKUP} followed")
    try:
        page.type("input[type=search]", "FOLLOWED")
        page.wait_for(".jobs tbody tr:only-child", f"{MARKUP} followed")
        page.click(".jobs a")
        page.wait_for(".timeline .unfinished", "so far")
        assert page.texts(".badge") == ["running"]
    finally:
        job.cancel()
    page.wait_for(".badge", "cancelled")


def test_a_range_exchange_is_drawn_with_its_cuts_and_sizes(page, db, rows):
    report = run_and_show(page, db, f"FROM {rows} ORDER BY n")
    sent, result = report["stages"]
    assert page.texts(".graph .strong") == ["Stage 0", "Stage 1"]
    assert len(page.texts(".graph .edge")) == 1
    assert len(page.texts(".timeline .task")) == len(sent["tasks"]) + len(result["tasks"])
    assert page.texts(".cut title") == [f"Cut {at}: {key}" for at, (key,) in enumerate(sent["cuts"], 1)]
    places = [float(path[1:].split()[0]) / 560 for path in attributes(page, ".cut path", "d")]
    assert places == pytest.approx([0.25, 0.5, 0.75], abs=0.02)
    sizes = [f"Partition {at}: about {size:,} rows" for at, size in enumerate(sent["sizes"], 1)]
    assert page.texts(".partition title") == sizes
    for stage in (1, 0):
        page.click(f".graph .stage[href$='/{stage}']")
        page.wait_for(".card:has(.tasks) h2", f"Stage {stage}")
        assert len(page.texts(".tasks tbody tr")) == len(report["stages"][stage]["tasks"])
    assert "Scan" in page.texts(".outline")[0]
    assert "range exchange on n" in page.texts(".exchange h2")[0]


def test_a_hash_exchange_shows_its_hot_key(page, db, rows):
    report = run_and_show(page, db, f"SELECT list(n) FROM {rows} GROUP BY hot")
    (sent,) = (stage for stage in report["stages"] if stage["output"] == "hash")
    assert page.texts(".cut title") == [f"Cut {at}: {cut:016x}" for at, (cut,) in enumerate(sent["cuts"], 1)]
    assert len(page.texts(".partition")) == 4
    share = page.texts(".remarks")[0].partition("The key 0 has about ")[2].partition("%")[0]
    assert int(share) == pytest.approx(50, abs=3)
    assert any("has a hot key: 0 has about" in each for each in page.texts(".findings li"))


def test_a_join_that_multiplies_rows_is_shown_among_its_stage_s_operators(page, db, rows):
    sql = f"SELECT max(a.s) FROM {rows} AS a JOIN {rows} AS b ON a.n % 1000 = b.n % 1000 AND a.s <> '{MARKUP}'"
    db.sql("SET split_bytes = 1")
    (joining,) = (stage for stage in run_and_show(page, db, sql)["stages"] if "join" in stage["title"])
    page.click(f".graph .stage[href$='/{joining['id']}']")
    page.wait_for(".operators", "INNER join on (a.n % 1000) = (b.n % 1000)")
    assert len(page.texts(".operators tbody tr")) == len(joining["operators"])
    assert len(page.texts(".multiplies")) == 1
    assert "the figures of 1 of 5 tasks" in page.texts(".sampled")[0]
    assert any("multiplies its rows by" in each for each in page.texts(".findings li"))


def test_sql_keys_and_errors_are_text(page, db, rows):
    sql = f'SELECT s AS "{MARKUP}" FROM {rows} ORDER BY 1 -- </pre>{MARKUP}'
    run_and_show(page, db, sql)
    assert page.texts(".sql") == [sql]
    assert [MARKUP in cut for cut in page.texts(".cut text")] == [True] * 3
    assert page.texts("#made") == []
    failing = db.submit(f"SELECT error(s) FROM {rows}")
    with pytest.raises(cutline.QueryError):
        failing.result()
    show(page, failing.id)
    page.wait_for(".error", MARKUP)


@pytest.mark.parametrize(
    ("key", "where", "words"),
    [
        ("n + 9007199254740993", "true", "9007199254740993"),
        ("TIMESTAMP '2024-01-01' + to_hours(n) DESC", "true", "rows by key"),
        ("if(n % 2 = 0, 'inf'::DOUBLE, n), s", "true", "keys by rank"),
        ("nullif(hot, 0) NULLS FIRST", "true", "50% of the keys are NULL"),
        ("n // 1_000_000", "true", "The key 0 has about 100%"),
        ("nullif(hot, 0)", "n % 2 = 0", "Every key is NULL"),
        ("n", "n % 2 = 2", "No rows"),
    ],
)
def test_any_key_can_be_drawn(page, db, rows, key, where, words):
    run_and_show(page, db, f"FROM {rows} WHERE {where} ORDER BY {key}")
    assert words in page.texts(".exchange")[0]
    assert "NaN" not in page.evaluate("document.querySelector('main').innerHTML")


def test_jobs_with_no_stages_and_unknown_ones(page, db):
    show(page, db.sql("DESCRIBE SELECT 1").job_id)
    page.wait_for("main", "This job ran no stage")
    page.evaluate("location.hash = '#/jobs/gone'")
    page.wait_for("#trouble", "There is no job")


def test_findings_tell_skew_from_a_straggler(page):
    def said(seconds, rows, **more):
        usual = {"task": 0, "executor": "e", "seconds": 1, "rows_in": 10, "bytes_spilled": 0, "attempt": 0, "start": 0}
        tasks = [usual, usual, usual | {"task": 2, "seconds": seconds, "rows_in": rows} | more]
        stage = {"id": 0, "tasks": tasks, "work": 2 + seconds, "sizes": [], "hot_keys": [], "operators": []}
        job = {"warnings": [], "stages": [stage], "attempts": tasks, "seconds": seconds + more.get("start", 0)}
        script = f"import('./static/findings.js').then((module) => module.findings({json.dumps(job)}).textContent)"
        return page.evaluate(script)

    assert said(1.2, 12) == ""
    assert "is skewed: task 3 took 9 s against a mean of 1 s, and read 90 rows against 10" in said(9, 90)
    assert "straggler on e" in said(9, 10)
    assert "spilled 2 MB" in said(1, 10, bytes_spilled=2_000_000)
    assert "another attempt at 1 task" in said(1, 10, attempt=1)
    assert "For 4 s none of these tasks ran" in said(1, 10, start=5)
