"""Users' text made safe to look at, in a terminal or on a page."""

from onceward._core.keys.outcome import Outcome


def visible(text: str) -> str:
    """Spell out what would act or hide instead of showing: escapes, NUL, direction overrides."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def visible_lines(text: str) -> str:
    return "\n".join(map(visible, text.split("\n")))


def body_text(outcome: Outcome) -> str | None:
    return None if outcome.body is None else outcome.body.decode(errors="backslashreplace")
