"""`key=` and `fingerprint=` as flags can say them: fields of a JSON body, by dotted path."""

from contextlib import ExitStack, closing
from decimal import Decimal
from functools import partial
from typing import Any

import msgspec
from starlette.requests import Request

from onceward._base.jsontext import check_depth
from onceward._base.waiting import off_the_loop
from onceward._http.body import GZIP_NAMES, Body
from onceward._http.fingerprint import MAX_PARSED_BYTES
from onceward._http.head import InvalidKey
from onceward._http.options import Callback

_decode = msgspec.json.Decoder(float_hook=Decimal).decode


def key_in(field: str) -> Callback:
    async def key(request: Request) -> str | int | None:
        try:
            found = _at(await _document(request), field)
        except msgspec.DecodeError:
            # The service may read what we cannot, and would then run for every delivery.
            if "json" in request.headers.get("content-type", "").lower():
                raise InvalidKey(f"The body is not JSON, so it has no field {field}.") from None
            return None
        if isinstance(found, bool) or not isinstance(found, str | int | None):
            raise InvalidKey(f"The field {field} must be text or a whole number.")
        return found

    return key


def values_of(fields: list[str]) -> Callback:
    async def fingerprint(request: Request) -> list[object]:
        document = await _document(request)
        return [_at(document, field) for field in fields]

    return fingerprint


async def _document(request: Request) -> object:
    with ExitStack() as stack:
        body = stack.enter_context(closing(Body(MAX_PARSED_BYTES)))
        async for chunk in request.stream():
            body.add(chunk)
        if request.headers.get("content-encoding", "").lower().encode() in GZIP_NAMES:
            unzipped = await off_the_loop(partial(body.unzipped, MAX_PARSED_BYTES))
            body = stack.enter_context(closing(unzipped))
        text = body.read()
    check_depth(text)
    return _decode(text) if text else None


def _at(document: Any, field: str) -> object:
    for name in field.split("."):
        document = document.get(name) if isinstance(document, dict) else None
    return document
