"""The dialect, found by its entry point."""

import datetime
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sqlalchemy as sa
from sqlalchemy import orm
from sqlalchemy.dialects.postgresql import insert

import cutline
from tests.values.samples import BEYOND_TABLES, without


@pytest.fixture
def engine(db):
    db.sql("CREATE SCHEMA alchemy")
    engine = sa.create_engine(f"cutline://:{db.token}@{db.address}")
    yield engine
    engine.dispose()
    db.sql("DROP SCHEMA alchemy CASCADE")


def test_to_sql_takes_few_jobs_and_changes_nothing(db, engine):
    rows = 40_000
    frame = pd.DataFrame(
        {
            "order": np.arange(rows),
            "50% ?": np.random.default_rng(0).random(rows),
            "it's :text": [None if n % 7 == 0 else f"'{n}\\" for n in range(rows)],
            "at": pd.date_range("2031-01-01", periods=rows, freq="1001us", unit="us"),
            "flag": np.arange(rows) % 2 == 0,
        }
    )
    frame[:2].to_sql("frame", engine, schema="alchemy", index=False)
    before = {job["id"] for job in db.jobs()}
    assert frame.to_sql("frame", engine, schema="alchemy", index=False, if_exists="replace") == rows
    assert 0 < sum(job["id"] not in before for job in db.jobs()) < 10
    pd.testing.assert_frame_equal(pd.read_sql("FROM alchemy.frame ORDER BY 1", engine), frame)
    assert pl.read_database("SELECT count(*) FROM alchemy.frame", engine).item() == rows


def test_to_sql_with_an_index_and_a_zone(engine):
    frame = pd.DataFrame({"at": pd.to_datetime(["2031-01-01 09:00+09:00"]).as_unit("us").tz_convert("UTC")})
    with warnings.catch_warnings(action="ignore", category=cutline.CutlineWarning):  # CREATE INDEX is ignored.
        frame.to_sql("zoned", engine, schema="alchemy")
    back = pd.read_sql_table("zoned", engine, schema="alchemy", index_col="index")
    assert back["at"].tolist() == frame["at"].tolist()


def test_reflection(db, engine):
    db.sql("""
        CREATE TABLE alchemy."It's" (b INTEGER, a INTEGER, price DECIMAL(9, 2) NOT NULL DEFAULT 1 CHECK (price > 0),
            tags VARCHAR[], code VARCHAR UNIQUE, PRIMARY KEY (a, b));
        CREATE VIEW alchemy.cheap AS FROM alchemy."It's" WHERE price < 5;
        COMMENT ON TABLE alchemy."It's" IS 'Things'; COMMENT ON COLUMN alchemy."It's".price IS 'In euros'
    """)
    inspector = sa.inspect(engine)
    assert {"main", "alchemy"} <= set(inspector.get_schema_names())
    assert (inspector.get_table_names("alchemy"), inspector.get_view_names("alchemy")) == (["It's"], ["cheap"])
    assert inspector.has_table("IT'S", "alchemy") and not inspector.has_table("It's")
    assert "price < 5" in inspector.get_view_definition("cheap", "alchemy")
    assert len(inspector.get_columns("cheap", "memory.alchemy")) == 5
    assert inspector.get_unique_constraints("It's", "alchemy")[0]["column_names"] == ["code"]
    assert "price > 0" in inspector.get_check_constraints("It's", "alchemy")[0]["sqltext"]
    table = sa.Table("It's", sa.MetaData(schema="alchemy"), autoload_with=engine)
    price = table.c.price
    assert (table.comment, table.primary_key.columns.keys()) == ("Things", ["a", "b"])
    assert (str(price.type), price.nullable, price.comment) == ("DECIMAL(9, 2)", False, "In euros")
    assert isinstance(table.c.tags.type, sa.ARRAY)
    with pytest.raises(sa.exc.NoSuchTableError):
        inspector.get_columns("missing", "alchemy")


def test_a_reflected_table_is_created_again_with_every_type(db, engine):
    db.sql(f"CREATE TABLE alchemy.first AS {without(BEYOND_TABLES)} LIMIT 0")
    metadata = sa.MetaData(schema="alchemy")
    sa.Table("first", metadata, autoload_with=engine).to_metadata(metadata, name="second").create(engine)
    assert db.sql("DESCRIBE alchemy.second").fetchall() == db.sql("DESCRIBE alchemy.first").fetchall()


def test_the_orm_commits_and_rolls_back(db, engine):
    class Base(orm.DeclarativeBase):
        metadata = sa.MetaData(schema="alchemy")

    class Trade(Base):
        __tablename__ = "trades"
        id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
        price: orm.Mapped[float]
        held: orm.Mapped[datetime.timedelta | None]

    Base.metadata.create_all(engine)
    with orm.Session(engine) as session:
        session.add_all([Trade(id=1, price=0.1, held=datetime.timedelta(2)), Trade(id=2, price=0.2)])
        session.commit()
        session.get(Trade, 1).price = 9
        session.flush()
        session.rollback()
        session.execute(
            insert(Trade).values(id=2, price=3).on_conflict_do_update(index_elements=["id"], set_={"price": 0.3})
        )
        session.commit()
        session.add(Trade(id=1, price=0))
        with pytest.raises(sa.exc.IntegrityError), warnings.catch_warnings(action="ignore"):
            session.commit()
    assert db.sql("FROM alchemy.trades ORDER BY id").fetchall() == [(1, 0.1, datetime.timedelta(2)), (2, 0.3, None)]


def test_two_tables_need_autocommit(db, engine):
    db.sql("CREATE TABLE alchemy.a (n INTEGER); CREATE TABLE alchemy.b (n INTEGER)")

    def fill(engine):
        with engine.begin() as connection:
            for name in "ab":
                connection.exec_driver_sql(f"INSERT INTO alchemy.{name} VALUES (1)")

    with pytest.raises(sa.exc.DatabaseError, match="transaction"):
        fill(engine)
    fill(engine.execution_options(isolation_level="AUTOCOMMIT"))
    assert db.sql("FROM alchemy.a UNION ALL FROM alchemy.b").fetchall() == [(1,), (1,)]
    with engine.connect() as connection:
        assert connection.get_isolation_level() == "REPEATABLE READ"


@pytest.mark.parametrize("url", ["cutline://token@host", "cutline://:token@host/db", "cutline://:token@host?tls=1"])
def test_a_wrong_url_is_refused(url):
    with pytest.raises(sa.exc.ArgumentError, match="A Cutline URL"):
        sa.create_engine(url)


def test_operators_that_differ_from_postgresqls(engine):
    document = sa.cast(sa.literal({"a.b": [{"n": 7}], 'it\'s "x"': "y"}, sa.JSON), sa.JSON)
    expected = [
        (document["a.b"], [{"n": 7}]),
        (document["a.b"][0]["n"].as_integer(), 7),
        (document["a.b", 0, "n"].as_float(), 7.0),
        (document['it\'s "x"'].as_string(), "y"),
        (sa.literal("Cutline").regexp_match("^cut", flags="i"), True),
        (~sa.literal("Cutline").regexp_match("line"), False),
        (sa.literal(6).bitwise_xor(3), 5),
        (sa.literal(2**60 + 3) // 2, 2**59 + 1),
        (sa.literal(7) / 2, 3.5),
        (sa.literal(datetime.timedelta(1, 2, 3)), datetime.timedelta(1, 2, 3)),
    ]
    query = sa.select(*(expression for expression, _ in expected))
    with engine.connect() as connection:
        assert list(connection.execute(query).one()) == [value for _, value in expected]
        spelled = str(query.with_only_columns(expected[-1][0]).compile(engine, compile_kwargs={"literal_binds": True}))
        assert connection.exec_driver_sql(spelled).scalar() == expected[-1][1]
