"""Everything that a store holds, read without any of our code."""

import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import psycopg
import redis
import zstandard


def tables(url):
    """Each table's rows, by its name without our prefix."""
    if url.startswith("sqlite"):
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as connection:
            listed = "SELECT name FROM sqlite_master WHERE type = 'table' AND name LIKE 'onceward%'"
            return _rows(connection, listed, "onceward_")
    with psycopg.connect(url) as connection:
        listed = "SELECT 'onceward.' || tablename FROM pg_tables WHERE schemaname = 'onceward'"
        return _rows(connection, listed, "onceward.")


def _rows(connection, listed, prefix):
    return {
        name.removeprefix(prefix): connection.execute(f"SELECT * FROM {name}").fetchall()
        for (name,) in connection.execute(listed).fetchall()
    }


def dump(url):
    """Every value, with what is only compressed unpacked."""
    if url.startswith("redis"):
        return b"\n".join(_redis_values(url))
    cells = [cell for rows in tables(url).values() for row in rows for cell in row]
    texts = [cell if isinstance(cell, bytes) else str(cell).encode() for cell in cells]
    unpack = zstandard.ZstdDecompressor().decompress
    return b"\n".join(unpack(t) if t.startswith(zstandard.FRAME_HEADER) else t for t in texts)


def files(url):
    """The bytes on the disk of an SQLite store, its log and free pages included."""
    path = Path(url.removeprefix("sqlite:///"))
    return b"".join(file.read_bytes() for file in path.parent.glob(f"{path.name}*"))


def _redis_values(url):
    address = urlsplit(url)
    with redis.Redis(address.hostname, address.port, protocol=2) as client:
        read = {
            b"hash": client.hvals,
            b"list": lambda name: client.lrange(name, 0, -1),
            b"zset": lambda name: client.zrange(name, 0, -1),
            b"string": lambda name: [client.get(name)],
        }
        for name in client.scan_iter(f"{address.query.removeprefix('prefix=') or 'onceward'}:*"):
            yield name
            yield from read[client.type(name)](name)
