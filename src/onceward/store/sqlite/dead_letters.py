from onceward.store.sqlite.sql import Sql


class SqliteDeadLetters:
    def __init__(self, sql: Sql) -> None:
        self._sql = sql
