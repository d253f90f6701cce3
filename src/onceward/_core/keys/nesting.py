"""What a guarded call takes over from the guarded work around it."""

import copy
import re

from msgspec.structs import replace

from onceward._base.fingerprint import digest
from onceward._core.keys.attempt import Guarded
from onceward._core.keys.details import Details
from onceward._core.keys.policy import KeyPolicy
from onceward._core.keys.request import KeyRequest

#: A shorter key may be part of another by chance, unless it stands there as a word.
_DISTINCTIVE_LENGTH = 16


def nested(outer: Guarded, request: KeyRequest, policy: KeyPolicy) -> tuple[KeyRequest, KeyPolicy]:
    if outer.reruns_for_ms > policy.retention_ms:  # A rerun must still find this call done.
        policy = copy.copy(policy)
        policy.retention_ms = outer.reruns_for_ms
    if origin := outer.origin:
        details = request.details = request.details or Details()
        details.caller = origin.label[1] if origin.label[0] == "caller" else None
        details.request_id = origin.details.request_id if origin.details else None
        if _contains(request.label[2], origin.label[2]):
            request = _bound_to_caller(request, origin)
    return request, policy


def _bound_to_caller(request: KeyRequest, origin: KeyRequest) -> KeyRequest:
    """A client chose this key's text, and another client may choose the same."""
    details = replace(request.details or Details(), compared=digest(*origin.label[:2]))
    if not origin.bound_to_credentials:
        return replace(request, details=details)
    return replace(origin, label=request.label, fingerprint=request.fingerprint, details=details)


def _contains(key: str, part: str) -> bool:
    if part not in key:
        return False
    is_distinctive = part == key or len(part) >= _DISTINCTIVE_LENGTH
    return is_distinctive or bool(re.search(rf"(?<![^\W_]){re.escape(part)}(?![^\W_])", key))
