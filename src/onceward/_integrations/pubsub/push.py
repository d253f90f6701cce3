"""Checks the token with which Pub/Sub signs a push."""

import logging
import threading
import time
from typing import Any

from msgspec import Struct

from onceward._base.errors import OncewardError, Unauthorized
from onceward._integrations.pubsub.broker import missing_extra

log = logging.getLogger(__name__)

GOOGLE_CERTS_URL = "https://www.googleapis.com/oauth2/v1/certs"

_ISSUERS = ("accounts.google.com", "https://accounts.google.com")
_CLOCK_SKEW_SECONDS = 30
_CERTS_SECONDS = 3600
#: While they cannot be fetched again, the last ones serve for this long.
_STALE_CERTS_SECONDS = 24 * 3600
#: Anyone can send a token that names a new key, so that must not cause a fetch each time.
_REFETCH_SECONDS = 10
_MAX_REMEMBERED = 1000


class PushSender(Struct, frozen=True):
    audience: str
    #: Any Google account can get a token for any audience, so this is checked too.
    service_account: str
    certs_url: str = GOOGLE_CERTS_URL


class CertsUnavailable(OncewardError):
    code = "certificates_unavailable"
    status = 503
    retryable = True


def looks_signed(token: str) -> bool:
    return token.startswith("eyJ") and token.count(".") == 2


class PushVerifier:
    def __init__(self, sender: PushSender) -> None:
        try:
            from google.auth import jwt
        except ImportError:
            raise missing_extra() from None
        self._jwt: Any = jwt
        self._sender = sender
        self._lock = threading.Lock()
        self._certs: dict[str, str] = {}
        self._fetched_at = self._tried_at = float("-inf")
        self._good_until: dict[str, float] = {}

    def remembers(self, token: str) -> bool:
        """Whether the token has passed `verify` and is still in date. Never blocks."""
        return time.time() < self._good_until.get(token, 0)

    def verify(self, token: str) -> None:
        try:
            certs = self._certs_with(self._jwt.decode_header(token)["kid"])
            claims = self._jwt.decode(
                token,
                certs,
                audience=self._sender.audience,
                clock_skew_in_seconds=_CLOCK_SKEW_SECONDS,
            )
        except (ValueError, TypeError, KeyError, RecursionError) as error:
            raise Unauthorized(f"The push token is not valid: {error!s:.200}") from None
        if claims.get("iss") not in _ISSUERS:
            raise Unauthorized("The push token was not issued by Google.")
        if claims.get("email") != self._sender.service_account or not claims.get("email_verified"):
            raise Unauthorized("The push token is not that of the server's --push-service-account.")
        if len(self._good_until) >= _MAX_REMEMBERED:
            self._good_until.clear()
        self._good_until[token] = claims["exp"]

    def _certs_with(self, key_id: str) -> dict[str, str]:
        with self._lock:
            now = time.monotonic()
            wanted = now > self._fetched_at + _CERTS_SECONDS or key_id not in self._certs
            if wanted and now > self._tried_at + _REFETCH_SECONDS:
                self._tried_at = now
                try:
                    self._certs, self._fetched_at = self._fetch(), now
                except CertsUnavailable as error:
                    log.warning("%s", error)
            is_cached = key_id in self._certs and now < self._fetched_at + _STALE_CERTS_SECONDS
            if not is_cached and self._tried_at > self._fetched_at:
                raise CertsUnavailable("The certificates for push tokens could not be fetched.")
            return self._certs

    def _fetch(self) -> dict[str, str]:
        import httpx

        try:
            return dict(httpx.get(self._sender.certs_url, timeout=5).raise_for_status().json())
        except (httpx.HTTPError, ValueError, TypeError) as error:
            raise CertsUnavailable(
                f"The certificates for push tokens could not be fetched: {error}"
            ) from error
