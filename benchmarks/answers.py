"""Checks that two engines gave the same rows, quickly enough for millions of them."""

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


def assert_agree(ours: pa.Table, theirs: pa.Table, label: str, *, by: int | None = None) -> None:
    """Compare in the order of column `by`, which must be unique, or else in the order given."""
    assert ours.shape == theirs.shape, f"{label}: {ours.shape} against {theirs.shape}"
    if by is not None:
        ours, theirs = (table.take(pc.sort_indices(table.column(by))) for table in (ours, theirs))
    for name, our, their in zip(ours.column_names, ours.columns, theirs.columns, strict=True):
        if pa.types.is_floating(our.type):
            agree = np.allclose(our.to_numpy(), their.to_numpy(), rtol=1e-9, equal_nan=True)
        else:
            agree = our.equals(their.cast(our.type))
        assert agree, f"{label}: column {name} differs"


def fingerprint(rows: pa.Table, *, ordered: bool) -> tuple[tuple[object, ...], list[float]]:
    """What must be equal, and what may differ by rounding: each float column's sum, weighted by the rest of its row."""
    named = rows.rename_columns([f"c{at}" for at in range(rows.num_columns)])
    floats = [field.name for field in named.schema if pa.types.is_floating(field.type)]
    exact = [name for name in named.column_names if name not in floats] + [f"{name} IS NULL" for name in floats]
    digest = f"hash({', '.join(exact + ['row_number() OVER ()'] * ordered)})"
    sums = "".join(f", coalesce(fsum({name} * (1 + digest % 1000)), 0)" for name in floats)
    with duckdb.connect() as duck:
        duck.register("given", named)
        count, total, *weighted = duck.execute(
            f"SELECT count(*), sum(digest){sums} FROM (SELECT *, {digest} AS digest FROM given)"
        ).fetchall()[0]
    return (count, total, rows.column_names), weighted


def assert_alike(ours: pa.Table, theirs: pa.Table, label: str, *, ordered: bool) -> None:
    """For rows that have no unique column to be put in order by."""
    (our_exact, our_floats), (exact, floats) = (fingerprint(each, ordered=ordered) for each in (ours, theirs))
    assert our_exact == exact, f"{label}: {our_exact} against {exact}"
    assert np.allclose(our_floats, floats, rtol=1e-11, atol=0, equal_nan=True), f"{label}: a float column differs"
