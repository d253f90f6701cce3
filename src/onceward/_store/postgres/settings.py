"""What a PostgreSQL URL says."""

import re
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from onceward._base.errors import ConfigurationError

_DEFAULTS: dict[str, Any] = {"connect_timeout": 5, "application_name": "onceward"}
_REQUIRED = {
    # A standby would give stale answers. Of several hosts, this picks the primary.
    "target_session_attrs": "read-write",
    "client_encoding": "UTF8",
}
#: What a URL written for SQLAlchemy's asyncpg driver may hold.
_ASYNCPG_SSL = re.compile(r"(?<=[?&])ssl=(?!true\b)")
_ASYNCPG_CACHE = re.compile(r"(?<=[?&])(prepared_)?statement_cache_size=\d+&?")


def read_url(url: str) -> dict[str, Any]:
    """The arguments for psycopg's `connect`, with the password."""
    url = _ASYNCPG_CACHE.sub("", _ASYNCPG_SSL.sub("sslmode=", url))
    try:
        return _DEFAULTS | conninfo_to_dict(url) | _REQUIRED
    except psycopg.Error:  # Its message may quote the password.
        raise ConfigurationError(
            "The PostgreSQL URL is not valid. Write postgresql://user:password@host/database, "
            "with special characters percent-encoded, and only libpq's parameters after a ?."
        ) from None


def location_of(settings: dict[str, Any]) -> str:
    hosts, ports = (str(settings.get(name, "")).split(",") for name in ("host", "port"))
    if len(ports) < len(hosts):
        ports *= len(hosts)
    servers = ",".join(f"{h}:{port}" if port else h for h, port in zip(hosts, ports, strict=False))
    return f"postgresql://{servers}/{settings.get('dbname', '')}"
