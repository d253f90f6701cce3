"""Statements on one PostgreSQL connection, with the driver's errors translated."""

import selectors
import time
from typing import Any

import psycopg
from psycopg.adapt import PyFormat, Transformer
from psycopg.pq import DiagnosticField, ExecStatus, Format, TransactionStatus
from psycopg.pq.abc import PGresult
from psycopg.types.array import ListBinaryDumper

from onceward._base.errors import ConfigurationError, StoreUnavailable
from onceward._store.contract import Sealed, Transient

NOW = "(SELECT onceward.now())"
_REPLY_WAIT_SECONDS = 10.0

_NO_PRIVILEGE, _CANCELLED, _READ_ONLY, _SEALED = "42501", "57014", "25006", "55W01"
_NO_SUCH_TABLE = "42P01"
#: SQLSTATE classes: a lost connection, a deadlock, a lack of resources, a lock, a shutdown, a file,
#: and the server's own faults, which include some of its disk's and of its links to Citus workers.
_PASSING = ("08", "40", "53", "55", "57", "58", "XX")


class Sql:
    """It gives up on a server that has gone silent, which no timeout on the server can do.

    A cursor would wait without limit. So statements go through psycopg's wrapper of libpq, and the
    waiting is done here.
    """

    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        self.patience_seconds = _REPLY_WAIT_SECONDS
        self._connection = connection
        self._pq = connection.pgconn
        # By default a list travels as text, and escaping its bytes costs more than storing them.
        connection.adapters.register_dumper(list, ListBinaryDumper)
        self._values = Transformer(connection)
        # Neither kind holds a descriptor of its own, which a forked child would share.
        self._selector = getattr(selectors, "PollSelector", selectors.SelectSelector)()
        self._socket = connection.fileno()
        self._selector.register(self._socket, selectors.EVENT_READ)

    @property
    def is_idle(self) -> bool:
        """Whether it is open, with no transaction and no reply outstanding."""
        return self._pq.transaction_status == TransactionStatus.IDLE

    def close(self) -> None:
        self._connection.close()

    def rows(self, statement: str, *parameters: object) -> list[Any]:
        return self._load(self._round_trip(statement, parameters))

    def value(self, statement: str, *parameters: object) -> Any:
        rows = self.rows(statement, *parameters)
        return rows[0][0] if rows else None

    def change(self, statement: str, *parameters: object) -> int:
        """Run a write and say how many rows it changed."""
        return self._round_trip(statement, parameters).command_tuples or 0

    def script(self, statements: str) -> Any:
        """Run several statements in one round trip, and give the last one's value, if any."""
        last = self._round_trip(statements, None)
        return self._load(last)[0][0] if last.ntuples else None

    def _load(self, result: PGresult) -> list[Any]:
        self._values.set_pgresult(result)
        rows: list[Any] = self._values.load_rows(0, result.ntuples, tuple)
        self._values.set_pgresult(None)
        return rows

    def _round_trip(self, text: str, parameters: tuple[object, ...] | None) -> PGresult:
        results: list[PGresult] = []
        deadline = time.monotonic() + self.patience_seconds
        try:
            self._send(text, parameters, deadline)
            while result := self._next_result(deadline):
                results.append(result)
        except psycopg.OperationalError as error:
            self.close()
            raise Transient(_unavailable(str(error))) from error
        for result in results:
            if result.status == ExecStatus.FATAL_ERROR:
                raise self._failure(result)
        return results[-1]

    def _send(self, text: str, parameters: tuple[object, ...] | None, deadline: float) -> None:
        if parameters is None:
            self._pq.send_query(text.encode())
        else:
            values = self._values
            dumped = values.dump_sequence(parameters, [PyFormat.AUTO] * len(parameters))
            self._pq.send_query_params(
                text.encode(), dumped, values.types, values.formats, Format.BINARY
            )
        while self._pq.flush():
            self._selector.modify(self._socket, selectors.EVENT_READ | selectors.EVENT_WRITE)
            self._wait(deadline)
            self._selector.modify(self._socket, selectors.EVENT_READ)

    def _next_result(self, deadline: float) -> PGresult | None:
        while self._pq.is_busy():
            self._wait(deadline)
        return self._pq.get_result()

    def _wait(self, deadline: float) -> None:
        if not self._selector.select(deadline - time.monotonic()):
            self.close()
            raise StoreUnavailable("PostgreSQL did not answer in time. Retry once it is back.")
        self._pq.consume_input()

    def _failure(self, result: PGresult) -> Exception:
        state = (result.error_field(DiagnosticField.SQLSTATE) or b"").decode()
        severity = result.error_field(DiagnosticField.SEVERITY_NONLOCALIZED)
        message = result.error_field(DiagnosticField.MESSAGE_PRIMARY) or result.error_message
        cause = message.decode(errors="replace")
        if state == _NO_PRIVILEGE:
            return ConfigurationError(
                f"PostgreSQL refused: {cause}. Grant it the schema `onceward`."
            )
        if state == _SEALED:
            return Sealed(cause)
        if state == _CANCELLED:
            return StoreUnavailable(_unavailable(cause))
        # A server that has turned read-only is no longer the primary, which the URL may yet find.
        # A table has gone if the ids were distributed, and a new connection learns where to.
        if state in (_READ_ONLY, _NO_SUCH_TABLE) or severity != b"ERROR":
            self.close()
            return Transient(_unavailable(cause))
        if state.startswith(_PASSING):
            return Transient(_unavailable(cause))
        return psycopg.DatabaseError(f"{cause} (SQLSTATE {state})")


def _unavailable(cause: str) -> str:
    first_line = cause.partition("\n")[0]
    return f"PostgreSQL is unavailable: {first_line}. Retry once it is back."
