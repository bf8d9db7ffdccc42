"""Chooses a statement's handler by its first words, and refuses by name what Cutline does not do."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress

import duckdb

from cutline_common.errors import ErrorKind, QueryError
from cutline_common.plan.functions import with_users_names
from cutline_common.readers import listings
from cutline_common.readers.advice import reworded
from cutline_common.readers.sandbox import recover_error
from cutline_common.readers.text_files import noticing
from cutline_common.sql.parameters import Parameters
from cutline_scheduler.catalog.readying import begin_statement
from cutline_scheduler.statements import assignments, compaction, copy, describing, dml, harmless, queries, transactions
from cutline_scheduler.statements.checks import check_syntax, check_text
from cutline_scheduler.statements.ddl import alter_table, attachments, comments, macros, schemas, tables, types, views
from cutline_scheduler.statements.explain_analyze import analyze
from cutline_scheduler.statements.statement import Answer, Rows, Statement
from cutline_scheduler.statements.token_reader import TokenReader, first_words, parameter_names

Handler = Callable[[Statement], Answer]

_ANALYZE = ("EXPLAIN ANALYZE", "EXPLAIN ANALYSE", "EXPLAIN ( ANALYZE )")


def explain_analyze(statement: Statement) -> Rows:
    reader = TokenReader(statement.sql)
    reader.expect(*_ANALYZE)
    handler = handler_for(sql := reader.rest())
    if handler not in (copy.copy, tables.create_table, *dml.HANDLERS.values()):
        handler = queries.select  # It refuses what is no query.
    return queries.explanation(statement, "analyzed_plan", analyze(statement.with_sql(sql), handler))


# Anything that is in neither table changes rows, or is a query.
HANDLERS: dict[str, Handler] = {
    "ALTER TABLE": alter_table.alter_table,
    "ALTER VIEW": views.alter_view,
    "ANALYSE": harmless.analyze,
    "ANALYZE": harmless.analyze,
    "ATTACH": attachments.attach,
    "CHECKPOINT": harmless.checkpoint,
    "COMMENT": comments.comment,
    "COPY": copy.copy,
    "CREATE FUNCTION": macros.create_macro,
    "CREATE INDEX": harmless.create_index,
    "CREATE MACRO": macros.create_macro,
    "CREATE SCHEMA": schemas.create_schema,
    "CREATE TABLE": tables.create_table,
    "CREATE TYPE": types.create_type,
    "CREATE VIEW": views.create_view,
    "DESC": describing.describe,
    "DESCRIBE": describing.describe,
    "DETACH": attachments.detach,
    "DROP FUNCTION": macros.drop_macro,
    "DROP INDEX": harmless.drop_index,
    "DROP MACRO": macros.drop_macro,
    "DROP SCHEMA": schemas.drop_schema,
    "DROP TABLE": tables.drop_table,
    "DROP TYPE": types.drop_type,
    "DROP VIEW": views.drop_view,
    "EXPLAIN": queries.explain,
    "EXPLAIN COPY": copy.explain,
    "FORCE CHECKPOINT": harmless.checkpoint,
    "FORCE INSTALL": harmless.load,
    "INSTALL": harmless.load,
    "LOAD": harmless.load,
    "PRAGMA": describing.pragma,
    "RESET": assignments.assign,
    "RESET VARIABLE": assignments.assign_variable,
    "SET": assignments.assign,
    "SET VARIABLE": assignments.assign_variable,
    "SHOW": describing.describe,
    "SHOW SETTINGS": queries.show_settings,
    "USE": schemas.use,
    "VACUUM": harmless.analyze,
    **compaction.HANDLERS,
    **transactions.HANDLERS,
}
_RETURNING_ROWS = (
    queries.select,
    describing.describe,
    queries.explain,
    explain_analyze,
    queries.show_settings,
    copy.explain,
)
# What a handler refuses by the text alone.
_READERS: dict[Handler, Callable[[str], object]] = {
    alter_table.alter_table: alter_table.read_alter_table,
    assignments.assign: assignments.read_assignment,
    attachments.attach: attachments.read_attach,
    comments.comment: comments.read_comment,
    describing.pragma: describing.read_pragma,
    harmless.create_index: harmless.refuse_unique,
    harmless.load: harmless.read_extension,
    tables.create_table: tables.read_create_table,
}
_IN_DUCKDBS_SYNTAX = (queries.select, views.create_view, macros.create_macro, *dml.HANDLERS.values())

_ONE_CONNECTION = "Connect to the scheduler with a client."
_PARAMETERS = "Bind parameters from the client, or use CREATE MACRO."
REFUSED = {
    "ALTER": "Cutline alters tables and views.",
    "CALL": "Use SELECT * FROM the function.",
    "CONNECT": _ONE_CONNECTION,
    "CREATE": "Cutline creates schemas, tables, views, macros and types.",
    "CREATE SECRET": "Give credentials to the scheduler and the executors in their environment.",
    "CREATE SEQUENCE": "Use row_number() OVER ().",
    "DEALLOCATE": _PARAMETERS,
    "DISCONNECT": _ONE_CONNECTION,
    "DROP": "Cutline drops schemas, tables, views, macros and types.",
    "EXECUTE": _PARAMETERS,
    "EXPORT": "Use COPY for each table.",
    "IMPORT": "Name the files with CREATE VIEW.",
    "PREPARE": _PARAMETERS,
    "UPDATE EXTENSIONS": "SQL cannot add extensions.",
}
_MODIFIERS = {"OR", "REPLACE", "LOCAL", "TEMP", "TEMPORARY", "RECURSIVE", "UNIQUE", "PERSISTENT"}
_WITH_OBJECT = ("CREATE", "DROP", "ALTER")


def handler_for(sql: str) -> Handler:
    if handler := dml.handler_of(sql):
        return handler
    if TokenReader(sql).sees(*_ANALYZE):
        return explain_analyze
    verb, *others = first_words(sql, 7)
    if verb in _WITH_OBJECT:
        others = [word for word in others if word not in _MODIFIERS]
    phrase = " ".join([verb, *others[:1]])
    for name in (phrase, verb):
        if name in HANDLERS:
            return HANDLERS[name]
        if name in REFUSED:
            raise QueryError(f"{phrase if verb in _WITH_OBJECT else name} is not supported. {REFUSED[name]}")
    return queries.select


def returns_rows(sql: str) -> bool:
    """Flight SQL must know beforehand whether a statement is a query or an update."""
    if (handler := handler_for(sql)) is describing.pragma:
        return (describing.read_pragma(sql) or "").startswith(("FROM", "SHOW"))
    return handler in _RETURNING_ROWS


def check_script(cursor: duckdb.DuckDBPyConnection, script: list[str]) -> None:
    """Refuse all of it, if the text of one of its statements is enough to refuse that one."""
    for sql in script if len(script) > 1 else ():
        check_text(sql)
        if read := _READERS.get(handler := handler_for(sql)):
            read(sql)
        elif handler in _IN_DUCKDBS_SYNTAX:
            check_syntax(cursor, sql)


def check_parameters(script: list[str], parameters: Parameters) -> None:
    """Values in a list are all meant to be used."""
    if parameters and not isinstance(parameters, Mapping):
        wanted = len({name for sql in script for name in parameter_names(sql)})
        if len(parameters) > wanted:
            raise QueryError(f"The SQL takes {wanted} parameter value(s), and {len(parameters)} were given.")


def run(statement: Statement) -> Answer:
    if outage := statement.session.catalog.outage:
        statement.notices.append(f"Some tables have yet to be found. {outage}")
    with query_errors(), noticing(statement.notices), listings.remembered():
        try:
            return queries.answer(statement, _answer)
        except duckdb.CatalogException:
            if outage:  # The table may well exist.
                raise QueryError(f"{outage}, so some tables have yet to be found", outage.kind) from None
            raise


def _answer(statement: Statement) -> Answer:
    handler = handler_for(statement.sql)
    if handler is queries.select:
        statement = describing.with_tables_described(statement)
    begin_statement(statement.session, statement.sql, statement.notices)
    try:
        return handler(statement)
    except duckdb.CatalogException as error:  # Another scheduler or engine may have made the table.
        session, known = statement.session, set(statement.session.catalog.tables)
        if "Table with name" not in str(error):
            raise
        with suppress(QueryError):
            session.catalog.list_tables()
        if all(name.sql in known for name in session.reach(statement.sql).tables):
            raise
    return handler(statement)


@contextmanager
def query_errors() -> Iterator[None]:
    """Give what goes wrong in planning its kind."""
    try:
        yield
    except duckdb.InterruptException:
        raise QueryError("The statement was cancelled.", ErrorKind.CANCELLED) from None
    except duckdb.OutOfMemoryException as error:
        raise QueryError(f"Planning ran out of memory: {reworded(str(error))}", ErrorKind.RESOURCE) from None
    except (duckdb.InternalException, duckdb.FatalException) as error:
        raise QueryError(str(error), ErrorKind.INTERNAL) from error
    except duckdb.Error as error:
        raise recover_error(error) or QueryError(with_users_names(reworded(str(error)))) from None
    except RecursionError:
        raise QueryError("The statement is nested too deeply to plan.", ErrorKind.RESOURCE) from None
