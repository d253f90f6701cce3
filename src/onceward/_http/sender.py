"""What a request's headers say about who sends it, and for which tenant."""

import fnmatch
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from onceward._base.fingerprint import digest
from onceward._core.keys.outcome import Headers
from onceward._core.keys.request import NO_HEADER_CREDENTIALS
from onceward._http.head import Head

_CREDENTIAL_NAME = re.compile(rb"auth|key|token|secret|session|passw|credential|jwt")
_TENANT_NAME = re.compile(
    rb"account|tenant|organi[sz]ation|workspace|project|merchant|company|customer|behalf"
    rb"|impersonat|stripe-context"
    rb"|(?<![a-z])(?:acct|business|org|partner|realm|seller|shop|site|store|team|user)(?:id)?"
    rb"(?![a-z])"
)
#: These may have such a word in their name, but they describe the client or a single try.
_PASSING_NAME = re.compile(
    rb"^sec-|agent|request-?id|trace|correlation|timestamp|signature|nonce|attempt|retry"
)
#: Behind a gateway, the name that the client asked for may be in any of these.
_HOST_HEADERS = (b"host", b"x-forwarded-host", b"forwarded")
_FORWARDED_HOST = re.compile(rb'(?:^|[;,]) *host="?([^";,]*)', re.IGNORECASE)
_BARE_ADDRESS = re.compile(rb"\[.*|[\d.]*|localhost")

#: Load balancers, CDNs and analytics change these from one request to the next.
WELL_KNOWN_COOKIES = """
    AWSALB AWSALBCORS AWSALBTG AWSALBTGCORS AWSALBAPP-* AWSELB AWSELBCORS aws-waf-token GCLB GCILB
    ARRAffinity ARRAffinitySameSite ApplicationGatewayAffinity* ASLBSA ASLBSACORS BIGipServer*
    INGRESSCOOKIE ROUTEID SERVERID heroku-session-affinity
    __cf_bm __cflb __cfruid __cfseq _cfuvid cf_clearance _abck ak_bmsc bm_mi bm_sv bm_sz AKA_A2
    incap_ses_* visid_incap_* nlbi_* datadome
    _ga _ga_* _gac_* _gat _gat_* _gcl_* _gid __utm? _fbc _fbp _hj* _clck _clsk _uetsid _uetvid
    ajs_anonymous_id ajs_user_id amp_* AMP_* mp_*_mixpanel ph_*_posthog _pk_* _dd_s
    __hssc __hssrc __hstc hubspotutk __stripe_mid __stripe_sid OptanonConsent
""".split()  # noqa: SIM905


def is_credential(name: bytes) -> bool:
    return name != b"idempotency-key" and _CREDENTIAL_NAME.search(name) is not None


def signatures(head: Head) -> Headers:
    return sorted(h for h in head.headers if b"signature" in h[0] or b"hmac" in h[0])


def _names_a_tenant(name: bytes) -> bool:
    return name in _HOST_HEADERS or bool(
        _TENANT_NAME.search(name) and not _PASSING_NAME.search(name)
    )


class _Names(NamedTuple):
    credentials: list[bytes]
    tenant: list[bytes]
    host: tuple[bytes, ...]


class SenderRules:
    """Everything is salted with the key, so that the store shows nothing that two keys share."""

    def __init__(
        self,
        key_headers: Sequence[bytes],
        compare_headers: Sequence[bytes] | None,
        ignore_cookies: Sequence[str],
    ) -> None:
        self._key_headers = key_headers
        self._is_compared = (
            _names_a_tenant if compare_headers is None else compare_headers.__contains__
        )
        patterns = map(fnmatch.translate, [*WELL_KNOWN_COOKIES, *ignore_cookies])
        self._is_ignored = re.compile("|".join(patterns).encode()).match
        # A client sends the same names with every request.
        self._sort_names = lru_cache(maxsize=128)(self._sort)

    def identify(self, head: Head, key: str) -> tuple[bytes, bytes, bytes, bytes | None]:
        """The credentials and the other cookies, as `KeyRequest` takes them.

        Then the compared headers and the host's name, as `Details` takes them.
        """
        joined = head.joined
        secret_names, tenant_names, host_names = self._sort_names(*joined)
        secrets = other_cookies = tenant = b""
        if secret_names:
            secrets = digest(key, sorted([h for h in head.headers if h[0] in secret_names]))
        if b"cookie" in joined:
            cookies, other_cookies = self._cookies(head, key)
            secrets = (secrets or NO_HEADER_CREDENTIALS) + cookies if cookies else secrets
        if tenant_names and (values := [(n, joined[n]) for n in tenant_names if joined[n]]):
            tenant = digest(key, values)
        hosts = _hosts_in(host_names, *map(joined.get, host_names))
        return secrets, other_cookies, tenant, digest(key, hosts) if hosts else None

    def _sort(self, *names: bytes) -> _Names:
        others = sorted(name for name in names if name not in self._key_headers)
        compared = [*filter(self._is_compared, others)]
        return _Names(
            credentials=[*filter(is_credential, others)],
            tenant=[name for name in compared if name not in _HOST_HEADERS],
            host=tuple(name for name in compared if name in _HOST_HEADERS),
        )

    def _cookies(self, head: Head, key: str) -> tuple[bytes, bytes]:
        kept: set[bytes] = set()
        ignored: set[bytes] = set()
        for name, line in head.headers:
            if name == b"cookie":
                for cookie in filter(None, map(bytes.strip, line.split(b";"))):
                    is_ignored = self._is_ignored(cookie.partition(b"=")[0])
                    (ignored if is_ignored else kept).add(digest(key, cookie))
        return b"".join(sorted(kept)), b"".join(ignored)


@lru_cache(maxsize=128)
def _hosts_in(header_names: tuple[bytes, ...], *values: bytes) -> list[bytes]:
    """A port or a bare address tells one machine from another, and not one tenant."""
    hosts = [
        host
        for name, value in zip(header_names, values, strict=True)
        for host in (_FORWARDED_HOST.findall(value) if name == b"forwarded" else value.split(b","))
    ]
    names = {host.strip().lower().partition(b":")[0].rstrip(b".") for host in hosts}
    return sorted(name for name in names if not _BARE_ADDRESS.fullmatch(name))
