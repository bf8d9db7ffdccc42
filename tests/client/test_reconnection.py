import os
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import numpy as np
import pyarrow as pa
import pytest

import cutline
from cutline.local_cluster.cluster import LocalCluster
from cutline_common.config import limits

STATE = """
    SET partitions = 3; SET TimeZone = 'Asia/Tokyo'; SET default_order = 'DESC';
    SET VARIABLE v = (SELECT max(a) FROM registered);
    CREATE MACRO inner_macro(x) AS 0; CREATE MACRO outer_macro(x) AS inner_macro(x);
    CREATE MACRO step() AS 10; CREATE OR REPLACE MACRO inner_macro(x) AS x * step();
    CREATE VIEW shared AS SELECT 100 AS s;
    CREATE TEMP VIEW own AS SELECT outer_macro(a) + s + getvariable('v') AS n FROM registered, shared
"""
QUERY = "SELECT n + ? AS n, hour(to_timestamp(n)) AS hour FROM own ORDER BY n"
ANSWER = [{"n": 1122, "hour": 9}, {"n": 1112, "hour": 9}]


def test_a_connection_and_its_waiting_query_outlast_the_scheduler(tmp_path):
    with LocalCluster(executors=1) as cluster, cluster.connect() as db, ThreadPoolExecutor(1) as threads:
        [executor] = cluster.executors
        gone = tmp_path / "gone.csv"
        gone.write_text("a\n1\n")
        db.register("registered", pa.table({"a": [1, 2]}))
        db.register("large", pa.table({"a": np.zeros(limits.REGISTERED_BYTES // 8 + 1)}))
        db.sql(f"{STATE}; CREATE VIEW absent AS FROM '{gone}'")
        os.rename(gone, tmp_path / "aside")
        part_read = db.sql("SELECT random() AS r FROM range(8_000_000)").batches()
        next(part_read)

        executor.freeze()
        submitted = Event()
        waiting = threads.submit(db.sql, QUERY, [1000], on_progress=lambda _: submitted.set())
        assert submitted.wait(60)
        cluster.scheduler.kill()
        executor.kill()
        cluster.scheduler.start()
        executor.start()

        assert waiting.result(60).arrow().to_pylist() == ANSWER
        assert db.sql(QUERY, [1000]).arrow().to_pylist() == ANSWER
        with pytest.raises(cutline.QueryError, match="result"):
            part_read.read_all()
        with pytest.raises(cutline.QueryError, match=r"earlier session\. Make or register it again"):
            db.sql("FROM large")
        db.register("large", pa.table({"a": [1]}))
        assert db.sql("FROM large").num_rows == 1
        os.rename(tmp_path / "aside", gone)
        assert db.sql("FROM absent").num_rows == 1

        with cluster.connect(timeout=0.5) as impatient:
            cluster.scheduler.kill()
            with pytest.raises(cutline.Unreachable, match=cluster.address):
                impatient.sql("SELECT 1")
