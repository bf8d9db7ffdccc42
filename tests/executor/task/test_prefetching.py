from types import SimpleNamespace as Fake

import pytest

from cutline_common.plan.scans import File, FilePart, Split
from cutline_common.plan.stages import Files
from cutline_executor.task import prefetching


def scan_of(path):
    split = Split((FilePart(File(path, 1, ""), 0),))
    stage = Fake(inputs=[Fake(name="input0", source=Files(None, split))], in_place=None)
    return Fake(context=Fake(stage=stage))


@pytest.mark.parametrize(
    ("path", "reads", "expected"),
    [
        (__file__, [0, 0, 9000, 9000, 0, 0], [True, False, False, True, True, False]),
        ("s3://bucket/a.parquet", [0, 0], [True, True]),
    ],
)
def test_only_scans_of_a_disk_that_was_not_just_read_go_without(monkeypatch, path, reads, expected):
    blocks, chosen, slot = [], [], prefetching.Prefetching()
    monkeypatch.setattr(prefetching, "_blocks_read", lambda: sum(blocks))
    monkeypatch.setattr(prefetching.os, "major", lambda _: 8)  # The checkout may be in a container.
    for read in reads:
        with slot.during(scan_of(path)) as prefetch:
            chosen.append(prefetch)
            blocks.append(read)
    assert chosen == expected
