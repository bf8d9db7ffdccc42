"""Rows that a process lends to another on its host, which copies them straight out of its memory.

The kernel allows that only where one could debug the other, so a loan shows a reader nothing that it could not see.
"""

import ctypes
import functools
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa

from cutline_common import ipc
from cutline_common.plan.records import Record

_MOST_SPANS = 1024  # That one system call takes.
_MOST_BYTES = 1 << 30  # It stops short at 2 GiB.

Span = tuple[int, int]  # An address and a size.


class Loan(Record, frozen=True):
    """Where the pieces of an IPC stream lie."""

    namespace: str
    pid: int
    seal: int  # The address of bytes that the reader chose. They are there for as long as the pieces are.
    spans: list[Span]


@functools.cache
def namespace() -> str:
    """Processes that have the same one know each other by the same ids. Empty where that cannot be told."""
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text() + os.readlink("/proc/self/ns/pid")
    except OSError:
        return ""


@contextmanager
def lend(rows: pa.Table, seal: bytes) -> Iterator[Loan]:
    pieces, sealed = list(map(pa.py_buffer, ipc.to_pieces(rows))), ctypes.create_string_buffer(seal)
    spans = [
        (piece.address + start, min(_MOST_BYTES, piece.size - start))
        for piece in pieces
        for start in range(0, piece.size, _MOST_BYTES)
    ]
    try:
        yield Loan(namespace(), os.getpid(), ctypes.addressof(sealed), spans)
    finally:
        ctypes.memset(sealed, 0, len(seal))


def copy(loan: Loan, seal: bytes) -> pa.Buffer:
    """The stream. Raises OSError if this process may not read the lender, or the loan ended too soon."""

    def check_seal() -> None:
        if _read(loan.pid, [(loan.seal, len(seal))]).to_pybytes() != seal:
            raise OSError("The loan is not there")

    if loan.namespace != namespace():
        raise OSError("The lender is in another container, or on another host")
    check_seal()
    stream = _read(loan.pid, loan.spans)
    check_seal()
    return stream


def _read(pid: int, spans: Sequence[Span]) -> pa.Buffer:
    buffer = pa.allocate_buffer(sum(size for _, size in spans))
    address = buffer.address
    for group, size in _groups(spans):
        here, there = _vector([(address, size)]), _vector(group)
        if _process_vm_readv()(pid, here, 1, there, len(group), 0) != size:
            raise OSError(f"Cannot read the memory of process {pid}")
        address += size
    return buffer


def _groups(spans: Sequence[Span]) -> Iterator[tuple[list[Span], int]]:
    group: list[Span] = []
    size = 0
    for span in spans:
        if len(group) == _MOST_SPANS or size + span[1] > _MOST_BYTES:
            yield group, size
            group, size = [], 0
        group.append(span)
        size += span[1]
    yield group, size


def _vector(spans: Sequence[Span]) -> ctypes.Array[ctypes.c_size_t]:
    return (ctypes.c_size_t * (2 * len(spans)))(*(word for span in spans for word in span))


@functools.cache
def _process_vm_readv() -> "ctypes._NamedFuncPointer":
    function = ctypes.CDLL(None).process_vm_readv
    vector = (ctypes.c_void_p, ctypes.c_ulong)
    function.argtypes, function.restype = (ctypes.c_int, *vector, *vector, ctypes.c_ulong), ctypes.c_ssize_t
    return function
