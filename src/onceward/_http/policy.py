"""Which requests are guarded, whose key each carries, and what it gets."""

import logging
import os
from collections.abc import Collection, Sequence
from functools import partial
from typing import Unpack, get_args
from uuid import UUID

from onceward._base.errors import (
    ConfigurationError,
    InvalidInput,
    KeyReused,
    OncewardError,
    OutcomeUnknown,
)
from onceward._base.fingerprint import canonical_value, digest
from onceward._base.waiting import off_the_loop
from onceward._core.instance import Onceward, internals
from onceward._core.keys.attempt import RERUN, Attempt, Guarded
from onceward._core.keys.details import Details
from onceward._core.keys.outcome import MAX_RESULT_BYTES, Outcome
from onceward._core.keys.policy import KeyOptions, KeyPolicy
from onceward._core.keys.request import KeyRequest
from onceward._http import cors, options
from onceward._http.arrival import Arrival
from onceward._http.body import INLINE_BYTES, Body
from onceward._http.fingerprint import fingerprint
from onceward._http.head import KEY_HEADER, InvalidKey, MissingKey, check_key
from onceward._http.options import Callback, RetryOn
from onceward._http.paths import Paths
from onceward._http.recording import Recording, ReplyRules, Working
from onceward._http.replies import ErrorFormat, error_reply, fit_to_show, replay
from onceward._http.scopes import CHECK_OTHER_SCOPES, NAMED, PROXY_NAME, UNNAMED, behind_proxy
from onceward._http.sender import SenderRules, signatures

log = logging.getLogger(__name__)

MAX_BODY_BYTES = 1024**3
#: PUT and DELETE are safe to repeat by their definition, so they never need a key.
_NEED_A_KEY = ("POST", "PATCH")
_MAX_PATH_LENGTH = 256


class HttpPolicy:
    in_proxy = False

    def __init__(
        self,
        once: Onceward,
        *,
        caller: Callback | None = None,
        required: bool = False,
        header: str | Sequence[str] = KEY_HEADER,
        methods: Collection[str] = (*_NEED_A_KEY, "PUT", "DELETE"),
        key: Callback | None = None,
        fingerprint: Callback | None = None,
        compare_headers: Sequence[str] | None = None,
        ignore_cookies: Sequence[str] = (),
        retry_on: RetryOn = (),
        error_format: ErrorFormat = "json",
        mismatch_status: int = 409,
        include: Sequence[str] | None = None,
        exclude: Sequence[str] = (),
        max_body_bytes: int = MAX_BODY_BYTES,
        max_reply_bytes: int = MAX_RESULT_BYTES,
        **key_options: Unpack[KeyOptions],
    ) -> None:
        options.check_known(key_options)
        if not isinstance(once, Onceward):
            raise ConfigurationError("once takes an Onceward object, such as Onceward(url).")
        if mismatch_status not in (409, 422):
            raise ConfigurationError(f"mismatch_status is 409 or 422, not {mismatch_status!r}.")
        if error_format not in get_args(ErrorFormat):
            raise ConfigurationError(f'error_format is "json" or "problem", not {error_format!r}.')
        self._key_headers = options.header_names("header", header)
        if not self._key_headers:
            raise ConfigurationError("header takes at least one name.")
        #: The header that clients are told to use. None where the key is elsewhere.
        self.header = None if key else options.check_names("header", header)[0]
        self.keys = KeyPolicy(**key_options)
        self.replies = ReplyRules(
            *options.split_retry_on(retry_on),
            max_bytes=options.check_size("max_reply_bytes", max_reply_bytes),
            error_format=error_format,
            keys=self.keys,
        )
        self._required = required
        self._methods = options.check_methods(methods)
        self._caller = options.check_callback("caller", caller)
        self.names_callers = caller is not None
        self._key = options.check_callback("key", key)
        self._fingerprint = options.check_callback("fingerprint", fingerprint)
        self._may_be_webhook = (
            bool(key or fingerprint) or b"idempotency-key" not in self._key_headers
        )
        self._sender = SenderRules(
            self._key_headers,
            None
            if compare_headers is None
            else options.header_names("compare_headers", compare_headers),
            options.check_names("ignore_cookies", ignore_cookies),
        )
        self._engine = internals(once).engine
        self._store = internals(once).store
        self.mismatch_status = mismatch_status
        self._paths = Paths(include, exclude)
        self._max_body_bytes = options.check_size("max_body_bytes", max_body_bytes)

    def guards(self, method: str, route: str, mount: str = "") -> bool:
        return method in self._methods and (
            self._paths.everything or self._paths.cover(route, mount)
        )

    def requires_key(self, method: str) -> bool:
        return self._required and method in _NEED_A_KEY

    def may_have_key(self, arrival: Arrival) -> bool:
        return bool(self._key) or not arrival.head.last.keys().isdisjoint(self._key_headers)

    async def admit(self, arrival: Arrival) -> Outcome | Recording | Guarded:
        """Give the reply to send, or else the application must run.

        It runs into the recording, or as plain guarded work if this guard has claimed nothing.
        """
        admitted: Outcome | Recording | Guarded
        try:
            key = await self.key_of(arrival)
            if claimed := arrival.claimed(key):
                admitted = claimed
            elif key is None:  # Handlers may call current() either way, and need no second path.
                admitted = Guarded(None, os.urandom(16))
            else:
                request = await self.request_for(arrival, key)
                begun = await self._engine.begin(request, self.keys, self.names_callers)
                if not isinstance(begun, Attempt):
                    admitted = replay(begun, self.replies.error_format)
                elif begun.recovering or begun.claim.has_namesake:
                    admitted = await self._check_earlier(arrival, Recording(begun, self.replies))
                else:
                    admitted = Recording(begun, self.replies)
        except OncewardError as error:
            admitted = self.refusal(error)
        if isinstance(admitted, Outcome):
            return await cors.readable(arrival, admitted)
        if arrival.body is not None:
            arrival.rewind()
        return admitted

    async def key_of(self, arrival: Arrival) -> str | None:
        head = arrival.head
        if not self._key:
            key = head.key(self._key_headers)
        elif (found := await self._from_body(arrival, "key", self._key, InvalidKey)) is None:
            key = None
        else:
            key = check_key(_text("key", found))
        if key is None and self.requires_key(head.method):
            raise MissingKey(
                f"This request needs the header {self.header}. Send a new UUID in it."
                if self.header
                else "This request holds no id that it could be recognised by."
            )
        return key

    async def request_for(self, arrival: Arrival, key: str) -> KeyRequest:
        """Who asks for what. It reads the body."""
        head = arrival.head
        path = head.path.encode(errors="backslashreplace").decode()
        body = arrival.body or await self._read(arrival)
        if body.size > INLINE_BYTES or b"content-encoding" in head.last:
            asked = await off_the_loop(partial(fingerprint, head, body))
        else:
            asked = fingerprint(head, body)
        signed = signatures(head) if self._may_be_webhook else None
        exact = None if signed is None else digest(asked, signed)
        if self._fingerprint:
            value = await self._from_body(arrival, "fingerprint", self._fingerprint, InvalidInput)
            asked = digest(head.method, path, "chosen", canonical_value(value))
        identity = None
        if self._caller:
            arrival.rewind()
            identity = await arrival.call(self._caller)
        unnamed = identity in (None, "", b"")
        credentials, other_cookies, tenant, host = self._sender.identify(head, key)
        label = (UNNAMED, "", key) if unnamed else (NAMED, _text("caller", identity), key)
        if b"via" in head.last and (proxies := head.joined[b"via"].count(PROXY_NAME)):
            org = self._engine.org
            label = await self._store.read(
                partial(behind_proxy, org=org, label=label, proxies=proxies)
            )
        return KeyRequest(
            label,
            asked,
            credentials,
            bound_to_credentials=unnamed,
            other_cookies=other_cookies,
            details=Details(
                compared=tenant,
                host_digest=host,
                exact=exact,
                unverified=bool(signed and self._fingerprint and unnamed and not credentials),
                method=head.method,
                path=path[:_MAX_PATH_LENGTH],
                request_id=head.request_id(),
                proxied=self.in_proxy,
            ),
        )

    def refusal(self, error: OncewardError) -> Outcome:
        status = self.mismatch_status if isinstance(error, KeyReused) else None
        return error_reply(fit_to_show(error), status, self.replies.error_format)

    async def _read(self, arrival: Arrival) -> Body:
        body = arrival.body = Body(self._max_body_bytes)
        body.expect(arrival.head.declared_length())
        await arrival.read(body)
        return body

    async def _from_body(
        self, arrival: Arrival, option: str, callback: Callback, refusal: type[InvalidInput]
    ) -> object:
        """Call a function that looks into the body, and may not find there what it expects."""
        if arrival.body is None:
            await self._read(arrival)
        arrival.rewind()
        try:
            return await arrival.call(callback)
        except (ValueError, LookupError) as error:
            if isinstance(error, OncewardError):
                raise
            log.warning("%s= could not read a request", option, exc_info=True)
            raise refusal(
                f"The request is not in the expected form, so its {option} cannot be found."
            ) from None

    async def _check_earlier(self, arrival: Arrival, recording: Recording) -> Outcome | Recording:
        """The key is won, but an earlier attempt, in this scope or another, may have had effect."""
        attempt = recording.attempt
        if attempt.recovering:
            on_crash = self.keys.reconcile
            return (on_crash and await self._reconcile(arrival, recording, on_crash)) or recording
        try:
            await self._store.submit(CHECK_OTHER_SCOPES, (self._engine.org, attempt.request))
        except BaseException:
            attempt.release()
            await recording.finish()
            raise
        return recording

    async def _reconcile(
        self, arrival: Arrival, recording: Recording, on_crash: Callback
    ) -> Outcome | None:
        """Ask the callback what a lost attempt did. With None, the application runs."""
        try:
            arrival.rewind()
            with Working(recording):
                verdict = await arrival.reconcile(on_crash)
            if verdict is RERUN:
                recording.attempt.check_rerun()
                return None
            if not isinstance(verdict, Outcome):
                raise TypeError(
                    f"on_crash gave a {type(verdict).__name__}, not a response or RERUN."
                )
            recording.start(verdict.status, verdict.headers)
            recording.add(verdict.body or b"")
            return replay(await recording.finish(), self.replies.error_format)
        except BaseException as error:
            recording.attempt.abandon(
                "The check of what an earlier attempt did has not settled it."
            )
            if isinstance(error, OutcomeUnknown) or not isinstance(error, Exception):
                raise
            log.exception("on_crash failed, so the key stays unknown")
            raise OutcomeUnknown(
                "The first attempt with this idempotency key stopped midway, and the check of "
                "what it did has failed. Retry later with the same key."
            ) from None


def _text(option: str, value: object) -> str:
    # The text of any other object may be the same for all users, or differ between processes.
    if isinstance(value, bool) or not isinstance(value, str | int | UUID | bytes):
        raise TypeError(
            f"{option}= must return a str, int, UUID or None, not {type(value).__name__}."
        )
    text = value.decode("latin-1") if isinstance(value, bytes) else str(value)
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()
