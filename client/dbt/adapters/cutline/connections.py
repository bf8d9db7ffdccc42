"""A profile's target, and the connection that each of dbt's threads opens to it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from dbt.adapters.contracts.connection import AdapterResponse, Connection, ConnectionState, Credentials
from dbt.adapters.exceptions import FailedToConnectError
from dbt.adapters.sql import SQLConnectionManager
from dbt_common.exceptions import DbtDatabaseError

from cutline import CutlineError, dbapi


@dataclass
class CutlineCredentials(Credentials):
    database: str = "memory"
    schema: str = "main"
    address: str = "127.0.0.1:50050"
    token: str | None = field(default=None, repr=False)
    tls_ca: str | None = None

    @property
    def type(self) -> str:
        return "cutline"

    @property
    def unique_field(self) -> str:
        return self.address

    def _connection_keys(self) -> tuple[str, ...]:
        """What `dbt debug` prints and `target` holds, so not the token."""
        return "address", "database", "schema", "tls_ca"


class CutlineConnectionManager(SQLConnectionManager):
    TYPE = "cutline"

    @classmethod
    def open(cls, connection: Connection) -> Connection:
        if connection.state != ConnectionState.OPEN:
            target = connection.credentials
            try:
                connection.handle = dbapi.connect(
                    target.address, target.token or None, autocommit=True, tls_ca=target.tls_ca
                )
            except dbapi.Error as error:
                connection.handle, connection.state = None, ConnectionState.FAIL
                raise FailedToConnectError(str(error)) from error
            connection.state = ConnectionState.OPEN
        return connection

    @contextmanager
    def exception_handler(self, sql: str) -> Iterator[None]:
        try:
            yield
        except (dbapi.Error, CutlineError) as error:
            raise DbtDatabaseError(str(error)) from error

    @classmethod
    def get_response(cls, cursor: dbapi.Cursor) -> AdapterResponse:
        if cursor.rowcount < 0:
            return AdapterResponse("OK")
        return AdapterResponse(f"OK {cursor.rowcount}", rows_affected=cursor.rowcount)

    @classmethod
    def data_type_code_to_name(cls, type_code: str) -> str:
        return type_code

    def cancel(self, connection: Connection) -> None:
        """The scheduler cancels the statements of a connection that closes."""
        connection.handle.client.close()

    # dbt would put a model and its hooks in one transaction, but one of Cutline's cannot hold a view or a second table.
    # So each statement commits by itself, and the macros say BEGIN where a table needs two.
    def add_begin_query(self) -> None:
        pass

    def add_commit_query(self) -> None:
        pass
