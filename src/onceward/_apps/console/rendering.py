"""Templates, and the headers that keep their pages to themselves."""

import re
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from functools import cache
from urllib.parse import urlencode

import msgspec
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape
from starlette.responses import HTMLResponse, Response

from onceward._base import jsontext
from onceward._core.admin.status import counted
from onceward._core.admin.visible import body_text, visible, visible_lines

ROOT = "/console"

_SHOWN_CHARACTERS = 20_000
_COMMAND = re.compile(r"`([^`]+)`")
_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; "
        "base-uri 'none'; frame-ancestors 'none'"
    ),
    "cache-control": "no-store",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
}


def render(template: str, status: int = 200, /, **values: object) -> Response:
    html = _templates().get_template(f"{template}.html").render(values)
    return HTMLResponse(html, status, _HEADERS)


def url(path: str = "", /, **query: object) -> str:
    """Keys travel in the query, where any text survives. A form's field would alter some."""
    given = urlencode({name: value for name, value in query.items() if value is not None})
    return f"{ROOT}{path}{'?' if given else ''}{given}"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


@cache
def _templates() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        auto_reload=False,
        undefined=StrictUndefined,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"counted": counted, "url": url, "visit": None, "news": ""}
    environment.filters |= {
        "as_typed": escape,
        "body_text": body_text,
        "json": lambda value, *cut: _pretty(jsontext.encode(value).decode(), *cut),
        "number": _number,
        "plural": plural,
        "pretty": _pretty,
        "prose": _prose,
    }
    return environment


def _shown(value: object) -> object:
    """Every value that a template prints comes through here, before it is escaped."""
    if isinstance(value, datetime):
        return Markup('<time datetime="{}">{}</time>').format(
            value.isoformat(timespec="milliseconds"), f"{value:%Y-%m-%d %H:%M:%S} UTC"
        )
    return visible(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _number(value: int | Decimal) -> str:
    return f"{Decimal(value):,f}"


def _prose(message: str) -> Markup:
    """Errors are written for a terminal too, with commands between backticks."""
    return Markup(_COMMAND.sub(r"<code>\1</code>", str(escape(visible(message)))))


def _pretty(text: str, length: int = _SHOWN_CHARACTERS) -> Markup:
    """Text that may be JSON, indented and cut to a length that a page can carry."""
    if len(text) > length:
        rest = len(text) - length
        text = f"{text[:length]}\n… and {rest:,} more characters"
    else:
        with suppress(ValueError):
            jsontext.check_depth(text.encode())
            text = msgspec.json.format(text)
    return escape(visible_lines(text.replace("\r\n", "\n")))
