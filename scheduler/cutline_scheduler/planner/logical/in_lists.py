"""A long IN list travels once, as an Arrow array that tasks probe as a hash set.

Before: x IN (CAST(1 AS BIGINT), CAST(2 AS BIGINT), ...)      After: x IN (SELECT CAST(item AS BIGINT) FROM list0_)
"""

from collections.abc import Iterable
from dataclasses import dataclass

import pyarrow as pa

from cutline_common.sql.expressions import Expr

_PROBE = "SELECT CAST(item AS"


@dataclass(frozen=True, eq=False)
class LongList(Expr):
    """All the items of an `InList`."""

    name: str
    type: str
    items: pa.Array  # As text or bytes.
    spelling: str
    probed: bool = False  # Otherwise it is spelled out, since no subquery may stand where it does.

    def printed(self) -> str:
        return f"{_PROBE} {self.type}) FROM {self.name}" if self.probed else self.spelling


def probed_lists(expressions: Iterable[Expr]) -> list[LongList]:
    parts = (part for expr in expressions if _PROBE in expr.sql for part in expr.walk())
    return list({part.name: part for part in parts if isinstance(part, LongList) and part.probed}.values())
