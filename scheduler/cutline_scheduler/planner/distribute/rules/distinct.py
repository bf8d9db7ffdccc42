"""DISTINCT ON: each task keeps its best row for a key, and then the task that owns the key picks among those.

With an ORDER BY that is `QUALIFY row_number() = 1`, which compares keys and copies only the rows that win.
"""

from cutline_common.sql.expressions import Cast, Literal, compare, ref
from cutline_common.sql.types import BIGINT
from cutline_scheduler.planner.distribute.distributor import Distributor
from cutline_scheduler.planner.logical.calls import Call, WindowCall
from cutline_scheduler.planner.logical.nodes import Distinct, Filter, Window, keep
from cutline_scheduler.planner.physical.fragment import Fragment, Ready
from cutline_scheduler.planner.physical.properties import Clustered


async def distribute_distinct(node: Distinct, distributor: Distributor) -> Fragment:
    source = await distributor.distribute(node.input)
    if source.satisfies(Clustered(node.keys)):
        return source.then(node)
    if small := await distributor.small(source):
        return small[0].then(node)
    names = distributor.names
    order = tuple(key for key in node.order if key.column not in node.keys)
    if order and not any(map(names.collation, (*node.keys, *(key.column for key in order)))):
        number = names.typed(BIGINT, "row of its key")
        numbered = Window(Ready(source), {number: WindowCall(Call("row_number"), node.keys, order)})
        first = Filter(numbered, (compare(ref(number), "<=", Cast(Literal("1"), BIGINT)),))
        return await distributor.distribute(keep(first, node.columns))
    return (await distributor.require(source.then(node), Clustered(node.keys), any_order=True)).then(node)
