"""A connection of Django's ORM."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any
from weakref import WeakKeyDictionary

from django.db import connections, transaction

from onceward._store.connections.base import (
    UserConnection,
    exit_arguments,
    in_format_style,
    rows_and_count,
    second_database,
)

_WRITE = re.compile(r"\s*(INSERT|UPDATE|DELETE|MERGE|REPLACE)\b", re.IGNORECASE)

_notes: WeakKeyDictionary[object, dict[object, Any]] = WeakKeyDictionary()


class DjangoConnection(UserConnection):
    """Django itself refuses `commit()` inside an atomic block, and makes inner ones savepoints."""

    #: What came before `take_over` is committed, or lies outside our savepoint.
    holds_other_work = False

    def __init__(self, connection: Any) -> None:
        super().__init__(connections[connection.alias])
        self.dialect = connection.vendor
        self._atomic: Any = None
        self._watching = ExitStack()

    async def notes(self) -> dict[object, object]:
        # By default Django connects anew for each request, to wherever its settings say.
        place = tuple(self.connection.settings_dict[name] for name in ("HOST", "PORT", "NAME"))
        notes: dict[object, object] = _notes.setdefault(self.connection, {}).setdefault(place, {})
        return notes

    async def take_over(self) -> None:
        atomic = transaction.atomic(self.connection.alias)
        atomic.__enter__()
        self._atomic = atomic
        for other in connections.all():
            if other is not self.connection:
                self._watching.enter_context(other.execute_wrapper(_refuse_writes))

    async def flush(self) -> bool:
        return not transaction.get_rollback(self.connection.alias)

    async def end(self, *, commit: bool) -> None:
        self._watching.close()
        atomic, self._atomic = self._atomic, None
        if atomic:
            atomic.__exit__(*exit_arguments(commit))

    async def return_to_pool(self) -> bool:
        if not self.connection.settings_dict["OPTIONS"].get("pool"):
            return True
        if self.connection.in_atomic_block:
            return False
        self.connection.close()
        return True

    def _execute(self, statement: str, parameters: Sequence[object]) -> tuple[list[Any], int]:
        with self.connection.cursor() as cursor:
            cursor.execute(*in_format_style(statement, parameters))
            return rows_and_count(cursor)

    @contextmanager
    def _block(self) -> Iterator[None]:
        self.connection.ensure_connection()
        with self._begun(self.connection.connection), transaction.atomic(self.connection.alias):
            yield


def _refuse_writes(execute: Callable[..., object], sql: str, *rest: Any) -> object:
    if _WRITE.match(str(sql)):
        raise second_database(rest[-1]["connection"].alias)
    return execute(sql, *rest)
