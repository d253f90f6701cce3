"""PgBouncer in transaction mode, with two server connections for each database."""

from pathlib import Path

from tests.support.processes import Process, free_port, require

# Idle connections are closed soon, or those of many databases would add up.
_SETTINGS = """
[databases]
* = host=127.0.0.1 port={postgres_port}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = trust
auth_file = {users}
pool_mode = transaction
default_pool_size = 2
max_client_conn = 500
server_idle_timeout = 1
server_round_robin = 1
"""


class PgBouncer(Process):
    def __init__(self, postgres):
        program = require("pgbouncer", "pgbouncer", "/usr/sbin")
        self._postgres = postgres
        self.port = free_port()
        users, settings = (
            Path(postgres.folder, f"{name}-{self.port}") for name in ("users", "ini")
        )
        users.write_text('"postgres" ""\n')
        settings.write_text(
            _SETTINGS.format(postgres_port=postgres.port, port=self.port, users=users)
        )
        super().__init__(program, settings, user=postgres.user, cwd="/")
        self.wait_for_port(self.port)

    def new_database(self):
        return self._postgres.new_database().replace(f":{self._postgres.port}/", f":{self.port}/")
