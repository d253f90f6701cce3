"""`key=` and `fingerprint=` as flags can say them: fields of a JSON body, by dotted path."""

from decimal import Decimal
from typing import Any

import msgspec
from starlette.requests import Request

from onceward._base.jsontext import check_depth
from onceward._http.body import Body
from onceward._http.fingerprint import MAX_PARSED_BYTES
from onceward._http.head import InvalidKey
from onceward._http.options import Callback

_decode = msgspec.json.Decoder(float_hook=Decimal).decode


def key_in(field: str) -> Callback:
    async def key(request: Request) -> str | int | None:
        try:
            found = _at(await _document(request), field)
        except msgspec.DecodeError:  # An upload or a form, which has no such field.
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
    body = Body(MAX_PARSED_BYTES)
    try:
        async for chunk in request.stream():
            body.add(chunk)
        text = body.open().read()
    finally:
        body.close()
    check_depth(text)
    return _decode(text)


def _at(document: Any, field: str) -> object:
    for name in field.split("."):
        document = document.get(name) if isinstance(document, dict) else None
    return document
