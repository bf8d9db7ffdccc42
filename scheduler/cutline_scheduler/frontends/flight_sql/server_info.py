"""What the server says of itself and of its SQL, under the specification's codes."""

from collections.abc import Sequence
from functools import cache
from importlib.metadata import version
from typing import Any

import duckdb
import pyarrow as pa

from cutline_common.config import limits

_TEXT, _FLAG, _BIG, _MASK, _TEXTS, _MAP = range(6)
_MEMBERS = {
    "string_value": pa.string(),
    "bool_value": pa.bool_(),
    "bigint_value": pa.int64(),
    "int32_bitmask": pa.int32(),
    "string_list": pa.list_(pa.string()),
    "int32_to_int32_list_map": pa.map_(pa.int32(), pa.list_(pa.int32())),
}


@cache
def _facts() -> dict[int, tuple[int, Any]]:
    with duckdb.connect(config={"threads": 1}) as connection:
        reserved = connection.sql(
            "SELECT upper(keyword_name) FROM duckdb_keywords() WHERE keyword_category = 'reserved'"
        )
        keywords = [word for (word,) in reserved.fetchall()]
    return {
        0: (_TEXT, "Cutline"),
        1: (_TEXT, version("cutline")),
        2: (_TEXT, pa.__version__),
        3: (_FLAG, False),  # Read-only
        4: (_FLAG, True),  # SQL
        5: (_FLAG, False),  # Substrait
        8: (_MASK, 0),  # Flight's own calls for transactions: none
        9: (_FLAG, True),  # Cancel
        10: (_FLAG, True),  # Bulk ingestion
        500: (_FLAG, False),  # CREATE CATALOG
        501: (_FLAG, True),  # CREATE SCHEMA
        502: (_FLAG, True),  # CREATE TABLE
        503: (_MASK, 1),  # Identifiers: case-insensitive
        504: (_TEXT, '"'),
        505: (_MASK, 1),  # Quoted identifiers: case-insensitive too
        506: (_FLAG, True),  # Every table can be selected from
        507: (_MASK, 3),  # NULLs sort at the end
        508: (_TEXTS, keywords),
        509: (_TEXTS, []),  # The functions of JDBC's {fn ...} escapes: numeric, string, system, date and time
        510: (_TEXTS, []),
        511: (_TEXTS, []),
        512: (_TEXTS, []),
        513: (_TEXT, "\\"),  # The escape in patterns
        514: (_TEXT, ""),  # Extra characters in names
        515: (_FLAG, True),  # Column aliases
        516: (_FLAG, True),  # NULL + 1 is NULL
        517: (_MAP, []),  # The conversions of JDBC's {fn CONVERT} escape
        518: (_FLAG, True),  # Table aliases
        519: (_FLAG, False),  # They must differ from the tables' names
        520: (_FLAG, True),  # ORDER BY an expression
        521: (_FLAG, True),  # ORDER BY a column that is not selected
        522: (_MASK, 0b11),  # GROUP BY such columns
        523: (_FLAG, True),  # LIKE ... ESCAPE
        524: (_FLAG, True),  # NOT NULL columns
        525: (_MASK, 0),  # ODBC's grammars: none is claimed
        526: (_MASK, 0),  # The levels of SQL-92, likewise
        527: (_FLAG, False),  # Integrity constraints
        528: (_MASK, 0b110),  # Limited and full outer joins
        529: (_TEXT, "schema"),
        530: (_TEXT, "macro"),
        531: (_TEXT, "catalog"),
        532: (_FLAG, True),  # The catalog comes first in a name
        533: (_MASK, 0),  # Schemas in procedure calls, indexes and privileges
        534: (_MASK, 0),  # Catalogs in them
        535: (_MASK, 0),  # Positioned updates and deletes
        536: (_FLAG, False),  # SELECT FOR UPDATE
        537: (_FLAG, False),  # Stored procedures
        538: (_MASK, 0b1111),  # Subqueries in comparisons, EXISTS, IN and quantifiers
        539: (_FLAG, True),  # Correlated ones
        540: (_MASK, 0b11),  # UNION and UNION ALL
        **dict.fromkeys(range(541, 549), (_BIG, 0)),  # Greatest lengths and counts. 0 is no limit.
        549: (_BIG, limits.CONNECTIONS),
        **dict.fromkeys(range(550, 556), (_BIG, 0)),
        556: (_FLAG, True),  # A row's size includes its blobs
        557: (_BIG, limits.SQL_BYTES),
        **dict.fromkeys(range(558, 562), (_BIG, 0)),
        562: (_BIG, 0),  # Default isolation: none. JDBC's driver reads it as a long.
        563: (_FLAG, False),  # Transactions
        564: (_MASK, 0b1),  # Isolation levels: none
        565: (_FLAG, False),  # A definition commits a transaction
        566: (_FLAG, False),  # Or is ignored in one
        567: (_MASK, 0b10),  # Results are read forward only
        568: (_MASK, 0),  # Concurrency of results: of no stated type, forward only, and the two that scroll
        569: (_MASK, 0b10),  # Read-only
        570: (_MASK, 0),
        571: (_MASK, 0),
        572: (_FLAG, True),  # Batches of updates
        573: (_FLAG, False),  # Savepoints
        574: (_FLAG, False),  # Named parameters of callable statements
        575: (_FLAG, False),  # Updates to a large object change a copy
        576: (_FLAG, False),  # Functions through the call escape
    }


def sql_info(codes: Sequence[int]) -> pa.Table:
    """All that is known, if no codes are given."""
    facts = _facts()
    known = [code for code in codes or facts if code in facts]
    members: list[list[Any]] = [[] for _ in _MEMBERS]
    kinds, offsets = [], []
    for kind, value in map(facts.__getitem__, known):
        kinds.append(kind)
        offsets.append(len(members[kind]))
        members[kind].append(value)
    children = [pa.array(values, kind) for values, kind in zip(members, _MEMBERS.values(), strict=True)]
    union = pa.UnionArray.from_dense(pa.array(kinds, pa.int8()), pa.array(offsets, pa.int32()), children, [*_MEMBERS])
    schema = pa.schema([pa.field("info_name", pa.uint32(), False), pa.field("value", union.type, False)])
    return pa.table([pa.array(known, pa.uint32()), union], schema=schema)


_TYPE_INFO = pa.schema(
    [
        pa.field("type_name", pa.string(), False),
        pa.field("data_type", pa.int32(), False),
        ("column_size", pa.int32()),
        ("literal_prefix", pa.string()),
        ("literal_suffix", pa.string()),
        ("create_params", pa.list_(pa.field("item", pa.string(), False))),
        pa.field("nullable", pa.int32(), False),
        pa.field("case_sensitive", pa.bool_(), False),
        pa.field("searchable", pa.int32(), False),
        ("unsigned_attribute", pa.bool_()),
        pa.field("fixed_prec_scale", pa.bool_(), False),
        ("auto_increment", pa.bool_()),
        ("local_type_name", pa.string()),
        ("minimum_scale", pa.int32()),
        ("maximum_scale", pa.int32()),
        pa.field("sql_data_type", pa.int32(), False),
        ("datetime_subcode", pa.int32()),
        ("num_prec_radix", pa.int32()),
        ("interval_precision", pa.int32()),
    ]
)
# By ODBC's code: the name, and the digits of a number.
_NUMBERS = {
    -6: ("TINYINT", 3),
    -5: ("BIGINT", 19),
    3: ("DECIMAL", 38),
    4: ("INTEGER", 10),
    5: ("SMALLINT", 5),
    7: ("FLOAT", 7),
    8: ("DOUBLE", 15),
}
_QUOTED = {-7: "BOOLEAN", -3: "BLOB", 10: "INTERVAL", 12: "VARCHAR", 91: "DATE", 92: "TIME", 93: "TIMESTAMP"}
_DATETIME = 9


def type_info(wanted: int | None) -> pa.Table:
    rows: dict[int, dict[str, Any]] = {}
    for code, (name, digits) in _NUMBERS.items():
        rows[code] = {"type_name": name, "column_size": digits, "num_prec_radix": 10, "unsigned_attribute": False}
    for code, name in _QUOTED.items():
        rows[code] = {"type_name": name, "literal_prefix": f"{name} '", "literal_suffix": "'"}
    rows[3] |= {"create_params": ["precision", "scale"], "minimum_scale": 0, "maximum_scale": 38}
    rows[12] |= {"literal_prefix": "'", "case_sensitive": True, "searchable": 3}
    for code in (91, 92, 93):
        rows[code] |= {"sql_data_type": _DATETIME, "datetime_subcode": code - 90}
    usual = {"nullable": 1, "case_sensitive": False, "searchable": 2, "fixed_prec_scale": False}
    chosen = [code for code in sorted(rows) if wanted in (None, code)]
    return pa.Table.from_pylist(
        [usual | {"data_type": code, "sql_data_type": code} | rows[code] for code in chosen], _TYPE_INFO
    )
