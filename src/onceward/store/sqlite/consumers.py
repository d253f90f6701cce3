from onceward.store.sqlite.sql import Sql


class SqliteConsumers:
    def __init__(self, sql: Sql) -> None:
        self._sql = sql
