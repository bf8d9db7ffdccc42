"""Rows that are copied from their holder's memory, and not sent."""

import threading
from contextlib import closing

import numpy as np
import pyarrow as pa
import pytest
from msgspec.structs import replace

from cutline_common.errors import LostInput
from cutline_common.plan.stages import ReadMode
from cutline_common.rpc import loans
from cutline_common.rpc.auth import Access
from cutline_common.rpc.shuffle import Fetch, Locate
from cutline_common.rpc.shuffle_client import ShuffleClient
from cutline_executor.shuffle.store.budget import keep
from tests.executor.shuffle.exchange import JOB, PLENTY, Exchange
from tests.executor.shuffle.test_network import CountingWire, events, impatient, intercept
from tests.waiting import eventually

TABLES = [events(10), events(50_000)]
WHOLE = pa.concat_tables(TABLES).to_pydict()


@pytest.fixture(params=[PLENTY])
def exchange(tmp_path, request):
    with Exchange(tmp_path, memory=request.param, shared_memory=True) as exchange:
        exchange.produce(TABLES)
        yield exchange


@pytest.fixture
def wire(exchange):
    with closing(CountingWire(exchange.stores[1].address)) as wire:
        exchange.sources = (exchange.sources[0], replace(exchange.sources[1], address=wire.address))
        yield wire


@pytest.mark.parametrize("exchange", [PLENTY, 0], ids=["in memory", "in a file"], indirect=True)
def test_rows_do_not_cross_the_socket_and_outlast_their_holder(exchange, wire):
    table = exchange.read(ReadMode.WHOLE)
    exchange.produce([events(50_000, start=5)] * 2)
    assert table.to_pydict() == WHOLE
    assert wire.carried < TABLES[1].nbytes / 100


@pytest.mark.parametrize("change", [{"namespace": "another"}, {"pid": 2**22 + 1}, {"spans": [(8, 8)]}], ids=str)
def test_a_loan_that_cannot_be_read_is_sent_and_no_other_is_asked_for(exchange, wire, monkeypatch, change):
    copy = loans.copy
    monkeypatch.setattr(loans, "copy", lambda loan, seal: copy(replace(loan, **change), seal))
    requests = intercept(monkeypatch, exchange)
    assert exchange.read(ReadMode.WHOLE).to_pydict() == exchange.read(ReadMode.WHOLE).to_pydict() == WHOLE
    assert len(requests) == 3
    assert wire.carried > TABLES[1].nbytes


def test_a_loan_that_ends_during_the_copy_is_not_used(monkeypatch):
    lending, read = loans.lend(TABLES[1], b"seal"), loans._read
    loan = lending.__enter__()
    assert pa.ipc.open_stream(loans.copy(loan, b"seal")).read_all() == TABLES[1]
    with pytest.raises(OSError, match="not there"):
        loans.copy(loan, b"else")

    def end_meanwhile(pid, spans):
        data = read(pid, spans)
        if spans is loan.spans:
            lending.__exit__(None, None, None)
        return data

    monkeypatch.setattr(loans, "_read", end_meanwhile)
    with pytest.raises(OSError, match="not there"):
        loans.copy(loan, b"seal")


def test_a_stalled_reader_holds_nothing_past_its_deadline_and_asks_again(exchange, monkeypatch):
    impatient(exchange, 0.3)
    sending, copy, stalled = exchange.servers[1]._service._sending, loans.copy, threading.Event()

    def stall(loan, seal):
        if not stalled.is_set():
            eventually(lambda: not sending.size)
            stalled.set()
        return copy(loan, seal)

    monkeypatch.setattr(loans, "copy", stall)
    assert exchange.read(ReadMode.WHOLE).to_pydict() == WHOLE
    assert stalled.is_set()
    assert exchange.client._peers[exchange.stores[1].address].lends


def test_more_pieces_and_bytes_than_one_call_takes(monkeypatch):
    monkeypatch.setattr(loans, "_MOST_BYTES", 50_000)
    table = pa.Table.from_batches([*events(3000).to_batches(5), *TABLES[1].to_batches()])
    with loans.lend(table, b"seal") as loan:
        assert len(loan.spans) > 2048
        assert pa.ipc.open_stream(loans.copy(loan, b"seal")).read_all() == table


def test_a_lost_output_is_named(exchange, monkeypatch):
    intercept(monkeypatch, exchange, lambda _: exchange.stores[1].drop_job(JOB))
    with pytest.raises(LostInput, match="does not hold it") as caught:
        exchange.read(ReadMode.WHOLE)
    assert caught.value.outputs == ((1, 0),)


def test_a_loan_needs_the_token(exchange):
    address = exchange.stores[1].address
    slices = tuple(exchange.client.locate(address, Locate(JOB, 0, ((1, 0),), None)).result())
    with closing(ShuffleClient(Access("wrong"))) as client, pytest.raises(LostInput, match="refused the token"):
        client.sharing(True).fetch(address, Fetch(JOB, 0, slices, None)).result()


def test_a_buffer_is_kept_without_a_copy_only_if_it_holds_on_to_nothing_more():
    whole = pa.allocate_buffer(1 << 20)
    np.frombuffer(whole, np.uint8)[:] = 7
    assert keep(whole.slice(8).slice(8)).address == whole.address + 16
    for buffer in (whole.slice(0, 1 << 19).slice(0), pa.py_buffer(whole.to_pybytes())):
        kept = keep(buffer)
        assert kept == buffer
        assert kept.address != buffer.address
