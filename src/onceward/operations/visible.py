"""Users' text made safe to look at, in a terminal or on a page."""


def visible(text: str) -> str:
    """Spell out what would act or hide instead of showing: escapes, NUL, direction overrides."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def visible_lines(text: str) -> str:
    return "\n".join(map(visible, text.split("\n")))
