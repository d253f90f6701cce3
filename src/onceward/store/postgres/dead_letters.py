from onceward.store.postgres.sql import Sql


class PostgresDeadLetters:
    def __init__(self, sql: Sql) -> None:
        self._sql = sql
