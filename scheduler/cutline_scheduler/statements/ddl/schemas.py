"""CREATE SCHEMA, DROP SCHEMA and USE, also of the namespaces of Iceberg catalogs."""

from cutline_common.errors import QueryError
from cutline_common.sql.quoting import fold, identifier
from cutline_scheduler.catalog.catalog import Catalog
from cutline_scheduler.catalog.entries import Entry, Kind
from cutline_scheduler.catalog.names import (
    BUILT_IN_SCHEMAS,
    DEFAULT_SCHEMA,
    SHARED,
    TEMP,
    FullName,
    QualifiedName,
    Schema,
)
from cutline_scheduler.catalog.session_state import SessionState
from cutline_scheduler.statements.ddl.heads import read_create, read_drop
from cutline_scheduler.statements.ddl.tables import remove_table
from cutline_scheduler.statements.statement import Statement
from cutline_scheduler.statements.table_scopes import missing, read_table_name, refuse_in_transaction, taken
from cutline_scheduler.statements.token_reader import TokenReader


def create_schema(statement: Statement) -> None:
    session, catalog, reader = statement.session, statement.session.catalog, TokenReader(statement.sql)
    head = read_create(reader, "SCHEMA")
    reader.end()
    session.refuse_if_read_only("create a schema")
    schema = _schema(catalog, head.name)
    if head.temporary:
        raise QueryError("Parser Error: Temporary schemas are not supported")
    if not schema.is_iceberg and (schema.name in (SHARED, TEMP, "system") or catalog.iceberg.find(schema.name)):
        raise QueryError(f"Catalog Error: A schema cannot have the name of the catalog {identifier(schema.name)}")
    name = FullName(schema, head.name.name)
    if catalog.has_schema(schema) or (not schema.is_iceberg and schema.name in BUILT_IN_SCHEMAS):
        if head.if_not_exists:
            return
        if not head.replace:
            raise taken("Schema", name)
        _drop(statement, schema, cascade=False)
    refuse_in_transaction(session, "CREATE SCHEMA")
    if schema.is_iceberg:
        catalog.iceberg.create_namespace(schema.catalog, name.name, head.if_not_exists)
    else:
        with catalog.lock:
            catalog.change([Entry(Kind.SCHEMA, name)])
    catalog.add_schema(schema)


def drop_schema(statement: Statement) -> None:
    catalog, head = statement.session.catalog, read_drop(statement.sql, "SCHEMA")
    statement.session.refuse_if_read_only("drop a schema")
    schema = _schema(catalog, head.name)
    if catalog.has_schema(schema):
        _drop(statement, schema, cascade=head.cascade)
    elif not head.if_exists:
        raise missing("Schema", head.name)


def use(statement: Statement) -> None:
    reader = TokenReader(statement.sql)
    reader.expect("USE")
    use_schema(statement.session, reader)


def use_schema(session: SessionState, reader: TokenReader) -> None:
    name = read_table_name(reader)
    reader.end()
    schema = DEFAULT_SCHEMA if fold(str(name)) == SHARED else _schema(session.catalog, name)
    if not session.catalog.has_schema(schema):
        raise QueryError(f'Catalog Error: SET schema: No catalog + schema named "{name}" found.')
    session.use(schema)


def _schema(catalog: Catalog, name: QualifiedName) -> Schema:
    owner = fold(".".join(name.qualifiers)) or SHARED
    if owner != SHARED and not catalog.iceberg.find(owner):
        raise QueryError(f'Binder Error: Catalog "{owner}" does not exist, and schemas cannot be nested')
    return Schema(owner, fold(name.name))


def _drop(statement: Statement, schema: Schema, *, cascade: bool) -> None:
    session, catalog = statement.session, statement.session.catalog
    if not schema.is_iceberg and schema.name in BUILT_IN_SCHEMAS:
        raise QueryError(f'Catalog Error: Cannot drop entry "{schema.name}" because it is an internal system entry')
    refuse_in_transaction(session, "DROP SCHEMA")
    catalog.list_namespace(schema) if schema.is_iceberg else catalog.list_tables()
    tables = [name for name in catalog.tables.values() if name.schema == schema and session.version(name)]
    entries = [each for each in catalog.entries.values() if each.name.schema == schema and each.kind is not Kind.SCHEMA]
    dependents = [("table", name) for name in tables] + [(each.kind.value.lower(), each.name) for each in entries]
    if dependents and not cascade:
        lines = "".join(f'{kind} "{name.name}" depends on schema "{schema.name}".\n' for kind, name in dependents)
        raise QueryError(
            f'Dependency Error: Cannot drop entry "{schema.name}" because there are entries that depend on it.\n'
            f"{lines}Use DROP...CASCADE to drop all dependents."
        )
    for name in tables:
        remove_table(statement, name)
    if schema.is_iceberg:
        catalog.iceberg.drop_namespace(schema.catalog, schema.name)
    catalog.remove_schema(schema)
    if session.schema == schema:
        session.use(DEFAULT_SCHEMA)
