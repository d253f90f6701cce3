"""Templates, and the headers that keep their pages to themselves."""

from contextlib import suppress
from datetime import datetime
from functools import cache
from urllib.parse import urlencode

import msgspec
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape
from starlette.responses import HTMLResponse, Response

from onceward import jsontext
from onceward.console.session import ROOT, Session
from onceward.operations.status import counted
from onceward.operations.visible import body_text, visible, visible_lines

_SHOWN_CHARACTERS = 20_000
_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; "
        "base-uri 'none'; frame-ancestors 'none'"
    ),
    "cache-control": "no-store",
    "referrer-policy": "no-referrer",
    "x-content-type-options": "nosniff",
}


def page(name: str, session: Session | None, status: int = 200, /, **values: object) -> Response:
    html = _templates().get_template(f"{name}.html").render(session=session, **values)
    return HTMLResponse(html, status, _HEADERS)


def url(path: str = "", /, **query: object) -> str:
    """Keys travel in the query, where any text survives. A form's field would alter some."""
    given = urlencode({name: value for name, value in query.items() if value is not None})
    return f"{ROOT}{path}{'?' if given else ''}{given}"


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
    environment.globals |= {"counted": counted, "url": url}
    environment.filters |= {
        "body_text": body_text,
        "lines": _lines,
        "number": "{:,}".format,
        "pretty": _pretty,
    }
    return environment


def _shown(value: object) -> object:
    """Every value that a template prints comes through here, before it is escaped."""
    if isinstance(value, datetime):
        return Markup('<time datetime="{}">{}</time>').format(
            value.isoformat(timespec="milliseconds"), f"{value:%Y-%m-%d %H:%M:%S} UTC"
        )
    return visible(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _lines(text: str) -> Markup:
    return escape(visible_lines(text.replace("\r\n", "\n")))


def _pretty(value: object) -> Markup:
    """A value, or text that may be JSON, indented and cut to a length that a page can carry."""
    text = value if isinstance(value, str) else jsontext.encode(value).decode()
    if len(text) > _SHOWN_CHARACTERS:
        rest = len(text) - _SHOWN_CHARACTERS
        return _lines(f"{text[:_SHOWN_CHARACTERS]}\n… and {rest:,} more characters")
    with suppress(ValueError):
        jsontext.check_depth(text.encode())
        text = msgspec.json.format(text)
    return _lines(text)
