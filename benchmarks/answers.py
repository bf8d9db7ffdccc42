"""Checks that two engines gave the same rows, quickly enough for millions of them."""

from typing import NamedTuple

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


class Fingerprint(NamedTuple):
    """For rows that have no unique column to be put in order by."""

    exact: tuple[object, ...]
    rounded: list[float]  # Each float column's sum, weighted by the rest of its row.

    @classmethod
    def of(cls, rows: pa.Table, *, ordered: bool) -> "Fingerprint":
        named = rows.rename_columns([f"c{at}" for at in range(rows.num_columns)])
        floats = [field.name for field in named.schema if pa.types.is_floating(field.type)]
        exact = [f"{name} IS NULL" if name in floats else name for name in named.column_names]
        digest = f"hash({', '.join(exact + ['row_number() OVER ()'] * ordered)})"
        sums = "".join(f", coalesce(fsum({name} * (1 + digest % 1000)), 0)" for name in floats)
        with duckdb.connect() as duck:
            duck.register("given", named)
            query = f"SELECT count(*), sum(digest){sums} FROM (SELECT *, {digest} AS digest FROM given)"
            [(count, total, *weighted)] = duck.execute(query).fetchall()
        return cls((count, total, rows.column_names), weighted)

    def assert_matches(self, expected: "Fingerprint", label: str) -> None:
        assert self.exact == expected.exact, f"{label}: {self.exact} against {expected.exact}"
        assert np.allclose(self.rounded, expected.rounded, rtol=1e-10, equal_nan=True), f"{label}: a float differs"
