"""The sweep in many small stretches, against a search of all pairs."""

import operator
import random

import numpy as np
import pyarrow as pa
import pytest

from cutline_common.plan.asof import Asof, AsofSide
from cutline_executor.kernels.asof import as_word, recode
from cutline_executor.kernels.batches import concat
from cutline_executor.kernels.gather import gather
from cutline_executor.operators.asof.matching import KeyedRows, match
from cutline_executor.operators.asof.pairs import pairs
from cutline_executor.operators.asof.stretches import abreast

SIDE = AsofSide(("k",), "t", ("k", "t"))


def test_codes_are_equal_where_pairs_are_while_the_table_grows():
    rng = np.random.default_rng(0)
    old, word = rng.integers(0, 3, 100_000), rng.integers(-9000, 9000, 100_000) << 40
    codes, expected = old.copy(), {}
    count = recode(codes, as_word(word))
    assert codes.tolist() == [expected.setdefault(pair, len(expected)) for pair in zip(old, word, strict=True)]
    assert count == len(expected)


@pytest.mark.parametrize("by_key", [False, True])
@pytest.mark.parametrize("compare", [operator.ge, operator.gt, operator.le, operator.lt])
def test_stretches_of_any_size_find_the_last_of_the_nearest_rows(by_key, compare):
    rng, forward, inclusive = random.Random(0), compare(0, 1), compare(0, 0)
    order = ["k", "t"] if by_key else ["t"]
    sides = []
    for _ in range(2):
        keys, times = (
            rng.choices(["", "\0", "a", "seven77", "eight888", None], k=90),
            rng.choices([*range(12), None], k=90),
        )
        batch = pa.record_batch({"k": keys, "t": times}).sort_by([(name, "ascending") for name in order])
        batch = batch.append_column("n", pa.array(range(90)))
        sides.append(batch[::-1] if forward else batch)

    def nearest(left):
        fit = [r for r in sides[1].to_pylist() if None not in (*r.values(), *left.values()) and r["k"] == left["k"]]
        ranked = [(-r["t"] if forward else r["t"], r["n"]) for r in fit if compare(left["t"], r["t"])]
        return max(ranked)[1] if ranked else None

    expected = [nearest(left) for left in sides[0].to_pylist()]
    for sizes in ((1, 1), (3, 40), (40, 3), (90, 90)):
        streams = [iter([side[at : at + n] for at in range(0, 90, n)]) for side, n in zip(sides, sizes, strict=True)]
        held, found = sides[1][:0], []
        options = {"forward": forward, "inclusive": inclusive}
        for left, arrived in abreast(streams, [held, held], [order, order], every_right=False, **options):
            right = concat([held, arrived], held.schema)
            matches = match(KeyedRows(left, SIDE), KeyedRows(right, SIDE), by_key=by_key, **options)
            found += [right["n"][at].as_py() if at >= 0 else None for at in matches.rights.tolist()]
            held = gather(right, matches.open)
        assert found == expected


@pytest.mark.parametrize("wide", ["x" * 10_000, ["x" * 100] * 100, {"a": "x" * 10_000}])
def test_a_wide_row_that_many_rows_match_is_yielded_in_bounded_batches(wide):
    spec = Asof(AsofSide((), "t", ()), AsofSide((), "u", ()), False, True, True, False)
    left, right = pa.record_batch({"t": range(1000)}), pa.record_batch({"u": [0, 1], "v": [None, wide]})
    batches = list(pairs(spec, left, right, np.arange(1000) % 3 - 1, 100_000))
    assert max(batch.nbytes for batch in batches) < 130_000
    assert pa.concat_batches(batches)["v"].to_pylist() == ([None, None, wide] * 334)[:1000]
