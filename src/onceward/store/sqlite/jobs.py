from onceward.store.sqlite.sql import Sql


class SqliteJobs:
    def __init__(self, sql: Sql) -> None:
        self._sql = sql
