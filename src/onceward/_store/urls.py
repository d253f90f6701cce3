"""Chooses a backend by URL. A driver is imported only when its URL asks for it."""

from onceward._base.errors import ConfigurationError
from onceward._store.cipher import NO_KEYS, Cipher
from onceward._store.contract import Backend

_EXAMPLES = "sqlite:///onceward.db, postgresql://host/database or redis://host:6379"


def open_backend(url: str, cipher: Cipher = NO_KEYS, *, past_seal: bool = False) -> Backend:
    """Check the URL and the driver. Nothing connects until the first operation."""
    scheme, separator, rest = url.partition("://")
    # A URL written for SQLAlchemy names a driver too, as in postgresql+asyncpg://.
    if separator and scheme.startswith(("sqlite+", "postgresql+")):
        scheme = scheme.partition("+")[0]
        url = f"{scheme}://{rest}"
    try:
        if not separator or scheme == "sqlite":
            from onceward._store.sqlite.backend import SqliteBackend

            return SqliteBackend(url, cipher, past_seal=past_seal)
        if scheme in ("postgresql", "postgres"):
            from onceward._store.postgres.backend import PostgresBackend

            return PostgresBackend(url, cipher, past_seal=past_seal)
        if scheme in ("redis", "rediss"):
            from onceward._store.redis.backend import RedisBackend

            return RedisBackend(url, cipher, past_seal=past_seal)
    except ModuleNotFoundError as error:
        extra = "postgres" if scheme.startswith("postgres") else "redis"
        raise ConfigurationError(
            f"A {scheme}:// store needs the package {error.name}. "
            f"Install Onceward with its `{extra}` extra: pip install 'onceward[{extra}]'"
        ) from None
    raise ConfigurationError(f"No store answers to {scheme}://. Use a URL such as {_EXAMPLES}.")
