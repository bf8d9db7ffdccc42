"""Runs that stay in memory, and their way to a file when there is no room."""

import numpy as np
import pyarrow as pa
import pytest

from cutline_common.config.resources import slot_memory, spare_memory
from cutline_common.config.settings import MIB, Settings
from cutline_common.errors import LostInput
from cutline_common.plan.stages import Hashed, ReadMode
from cutline_common.plan.tasks import TaskId
from cutline_executor.shuffle.store import Store
from cutline_scheduler.jobs.machine.graph import fingerprint
from tests.executor.shuffle.exchange import JOB, Exchange


def numbers(mebibytes):
    table = pa.table({"i": np.arange(int(mebibytes * MIB) // 8, dtype=np.float64)})  # Floats are stored as they are.
    return pa.Table.from_batches(table.to_batches(MIB // 8))


@pytest.mark.parametrize(
    ("memory", "slots", "spare"), [(500, 1, 0), (2048, 2, 0), (1200, 1, 176), (8000, 1, 2000), (8000, 8, 0)]
)
def test_slots_come_first(memory, slots, spare):
    assert spare_memory(memory * MIB, slots) == spare * MIB
    assert slot_memory(memory * MIB, slots) * slots == (memory - spare) * MIB


@pytest.mark.parametrize(("size", "kept", "on_disk"), [(0.5, 0, 0.5), (8, 8, 0), (20, 8, 12)])
def test_runs_stay_in_memory_while_there_is_room(tmp_path, size, kept, on_disk):
    with Exchange(tmp_path, memory=10 * MIB) as exchange:
        store = exchange.stores[0]
        written = exchange.produce([numbers(size)] * 2)
        assert [each.bytes_out for each in written] == [size * MIB] * 2
        assert store.budget.free == (10 - kept) * MIB
        assert sum(path.stat().st_size for path in store.folder.iterdir()) == on_disk * MIB
        assert exchange.read(ReadMode.WHOLE) == pa.concat_tables([numbers(size)] * 2)
        store.drop_job(JOB)
        assert (store.budget.free, list(store.folder.iterdir())) == (10 * MIB, [])


def test_a_rerun_differs_by_its_runs_and_not_by_where_they_are_kept(tmp_path):
    table = pa.table({"text": [str(i) for i in range(200_000)], "items": [[i] for i in range(200_000)]})

    def fingerprint_of(memory, scatter_bytes):
        with Exchange(tmp_path, memory=memory) as exchange:
            settings = Settings(scatter_bytes=scatter_bytes)
            (written,) = exchange.produce([table], Hashed(("text",), 4), settings=settings)
            assert (exchange.stores[0].budget.free < memory) == bool(memory)
            return fingerprint(written)

    assert fingerprint_of(100 * MIB, 16 * MIB) == fingerprint_of(0, 16 * MIB) != fingerprint_of(0, MIB)


def test_an_output_whose_file_is_lost_is_lost_whole(tmp_path):
    with Exchange(tmp_path, memory=10 * MIB) as exchange:
        exchange.produce([numbers(20)])
        exchange.file_of(0).unlink()
        with pytest.raises(LostInput):
            exchange.read(ReadMode.WHOLE)


def test_a_failed_or_replaced_attempt_gives_its_memory_back(tmp_path):
    store, id, (run,) = Store(tmp_path, 10 * MIB), TaskId(JOB, 0, 0, 0), numbers(2).combine_chunks().to_batches()
    with pytest.raises(ZeroDivisionError), store.writing(id, run.schema) as writer:
        writer.append(run)
        raise ZeroDivisionError
    assert store.budget.free == 10 * MIB
    for _ in range(2):
        with store.writing(id, run.schema) as writer:
            writer.append(run)
        assert store.budget.free == 8 * MIB
    store.close()
