from onceward.store.postgres.sql import Sql


class PostgresConsumers:
    def __init__(self, sql: Sql) -> None:
        self._sql = sql
