"""Checks that two engines gave the same rows, quickly enough for millions of them."""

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
