"""ATTACH and DETACH, which give a Delta table anywhere under --data a name in the schema main."""

from cutline_common.errors import QueryError
from cutline_common.sql.quoting import fold, identifier
from cutline_scheduler.catalog.entries import Entry, Kind
from cutline_scheduler.catalog.names import DEFAULT_SCHEMA, FullName
from cutline_scheduler.sources.delta import delta_table
from cutline_scheduler.statements.clauses import Clauses
from cutline_scheduler.statements.ddl.views import holds_table
from cutline_scheduler.statements.statement import Statement
from cutline_scheduler.statements.table_scopes import refuse_in_transaction, taken
from cutline_scheduler.statements.token_reader import TokenReader

_ONLY_DELTA = (
    "ATTACH is not supported but for a Delta table, with (TYPE delta). The scheduler's --catalog opens an Iceberg "
    "catalog, and CREATE VIEW names files."
)


def attach(statement: Statement) -> None:
    session, catalog = statement.session, statement.session.catalog
    written, condition = read_attach(statement.sql)
    name, path = written.name, catalog.storage.check(written.body).rstrip("/")
    entry = Entry(Kind.ATTACHMENT, name, path, read_only=written.read_only)
    if existing := catalog.attachment(name):
        # It outlasts its connection, so a script that runs again finds its own.
        if condition == "IF NOT EXISTS" or (existing.body, existing.read_only) == (path, entry.read_only):
            return
        if condition != "OR REPLACE":
            raise QueryError(
                f"Binder Error: Failed to attach database: database with name {identifier(name.name)} already exists"
            )
    elif session.view(name) or holds_table(session, name):
        raise taken("View" if session.view(name) else "Table", name)
    session.check_may_change(name)
    refuse_in_transaction(session, "ATTACH")
    if not delta_table(path, catalog.storage).version():
        raise QueryError(f"There is no Delta table in {written.body}. COPY ... TO with FORMAT delta makes one.")
    with catalog.lock:
        catalog.change([entry])
        catalog.add_table(name)


def detach(statement: Statement) -> None:
    catalog, reader = statement.session.catalog, TokenReader(statement.sql)
    reader.expect("DETACH DATABASE", "DETACH")
    if_exists = reader.take("IF EXISTS")
    name = FullName(DEFAULT_SCHEMA, reader.name())
    reader.end()
    with catalog.lock:
        if entry := catalog.attachment(name):
            statement.session.check_may_change(name)
            refuse_in_transaction(statement.session, "DETACH")
            catalog.change(removed=[entry])
            catalog.remove_table(name)
        elif not if_exists:
            raise QueryError(
                f"Binder Error: Failed to detach database with name {identifier(name.name)}: database not found"
            )


def read_attach(sql: str) -> tuple[Entry, str | None]:
    """With the path as it was written, and what to do if the name is taken."""
    reader = Clauses(sql)
    reader.expect("ATTACH")
    reader.take("DATABASE")
    condition = reader.take("OR REPLACE", "IF NOT EXISTS")
    reader.take("DATABASE")
    path = reader.name()
    name = reader.name() if reader.take("AS") else path.rstrip("/").rpartition("/")[2].partition(".")[0]
    options = {}
    for item in map(TokenReader, reader.items() if reader.take("(") else ()):
        option = item.name().upper()
        options[option] = fold(item.rest().strip("'\"")) if item.peek() else "true"
    reader.end()
    if options.pop("TYPE", None) != "delta":
        raise QueryError(_ONLY_DELTA)
    read_only = options.pop("READ_ONLY", "false") not in ("false", "0")
    read_only |= options.pop("READ_WRITE", "true") in ("false", "0")
    if options:
        raise QueryError(f"ATTACH's option {next(iter(options))} is not supported. It takes TYPE and READ_ONLY.")
    if not name:
        raise QueryError(f"Give {path} a name: ATTACH ... AS name.")
    return Entry(Kind.ATTACHMENT, FullName(DEFAULT_SCHEMA, name), path, read_only=read_only), condition
