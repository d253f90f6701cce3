"""What a Redis URL says."""

import re
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from redis.connection import parse_url

from onceward._base.errors import ConfigurationError

Address = tuple[str, int]

_DEFAULTS = {"socket_connect_timeout": 5.0, "socket_timeout": 10.0}
_TLS_OPTIONS = (
    "ssl_ca_certs",
    "ssl_certfile",
    "ssl_keyfile",
    "ssl_check_hostname",
    "ssl_cert_reqs",
)
_OPTIONS = ("durability", "prefix", *_DEFAULTS)
_DATABASE = re.compile(r"/?[0-9]*")
_PREFIX = re.compile(r"[A-Za-z0-9._-]{1,64}")


@dataclass(frozen=True)
class Settings:
    seed: Address
    location: str
    #: Opens the name of everything that we store.
    prefix: str
    relaxed: bool
    past_seal: bool
    #: For redis-py, with the password.
    connection: dict[str, Any] = field(repr=False)


def read_url(url: str, *, past_seal: bool) -> Settings:
    try:
        parts = urlsplit(url)
        options: dict[str, Any] = _DEFAULTS | parse_url(url)  # type: ignore[no-untyped-call]
        # An unescaped / ? or # in a password would pass the start of it off as the host and port.
        if not _DATABASE.fullmatch(parts.path) or parts.fragment or "@" in parts.query:
            raise ValueError
    except ValueError:  # Its message may quote the password.
        raise ConfigurationError(
            "The Redis URL is not valid. Write redis://user:password@host:6379/0, "
            "with special characters percent-encoded and timeouts in seconds."
        ) from None
    allowed = (*_OPTIONS, *_TLS_OPTIONS) if parts.scheme == "rediss" else _OPTIONS
    for option in filter(None, parts.query.split("&")):
        if (name := option.partition("=")[0]) not in allowed:
            raise ConfigurationError(
                f"A {parts.scheme}:// URL has no option {name!r}. It takes {', '.join(allowed)}."
            )
    durability, prefix = options.pop("durability", "strict"), options.pop("prefix", "onceward")
    if durability not in ("strict", "relaxed"):
        raise ConfigurationError(f"durability must be strict or relaxed, not {durability!r}.")
    if not _PREFIX.fullmatch(prefix):
        raise ConfigurationError(f"prefix is 1 to 64 letters, digits or . _ -, not {prefix!r}.")
    for name in _DEFAULTS:
        if not 0 < options[name] <= 3600:
            raise ConfigurationError(f"{name} must be above 0 and at most 3600 seconds.")
    if parts.scheme == "rediss":
        options |= _verification(options)
    seed = options.pop("host", "localhost"), options.pop("port", 6379)
    location = f"{parts.scheme}://{show(seed)}/{options.get('db', 0)}"
    if prefix != "onceward":
        location += f"?prefix={prefix}"
    return Settings(seed, location, prefix, durability == "relaxed", past_seal, options)


def _verification(options: dict[str, Any]) -> dict[str, Any]:
    """Releases of redis-py differ in what they check by default, so both are always given."""
    given = options.get("ssl_cert_reqs", "required")
    certificate = given.lower().removeprefix("cert_")  # Celery's URLs say CERT_NONE.
    if certificate not in ("required", "optional", "none"):
        raise ConfigurationError(f"ssl_cert_reqs must be required or none, not {given!r}.")
    checks_name = certificate != "none" and options.get("ssl_check_hostname", True)
    return {"ssl_cert_reqs": certificate, "ssl_check_hostname": checks_name}


def show(address: Address) -> str:
    host, port = address
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
