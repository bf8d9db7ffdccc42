"""The stated limits on what a client may send."""

from cutline_common.config.settings import MIB
from cutline_common.errors import ErrorKind, QueryError

SQL_BYTES = 8 * MIB
MACRO_BYTES = MIB // 4
PARAMETER_BYTES = 32 * MIB
FUNCTION_BYTES = 32 * MIB
REGISTERED_BYTES = 64 * MIB  # In memory. Any more are in files.
BATCH_BYTES = 256 * MIB
BRACKET_DEPTH = 200
PARTITIONS = 4096
CONNECTIONS = 4096


def check_size(what: str, size: int, limit: int, advice: str) -> None:
    if size > limit:
        raise QueryError(f"{what} is {size:,} bytes, and the limit is {limit:,}. {advice}", ErrorKind.RESOURCE)


def check_sql(sql: str) -> None:
    try:
        size = len(sql.encode())
    except UnicodeEncodeError as error:
        raise QueryError(f"The SQL is not valid Unicode at character {error.start}.") from None
    check_size("The SQL", size, SQL_BYTES, "Put long lists of values in a file or a registered table.")
    if "\0" in sql:
        raise QueryError("The SQL holds a NUL character. Write chr(0) or bind a parameter.")


def check_registered(size: int) -> None:
    advice = "To keep more, the scheduler needs --data."
    check_size("The size of this connection's registered tables", size, REGISTERED_BYTES, advice)


def check_parameters(size: int) -> None:
    check_size("The parameters' size", size, PARAMETER_BYTES, "Use a registered table or a file.")


def check_functions(size: int) -> None:
    advice = "Let a function load large data from a file, rather than capture it."
    check_size("The size of this connection's pickled functions", size, FUNCTION_BYTES, advice)
