"""Writes docs/api.md from the public modules' signatures and docstrings: `make api`."""

import ast
import importlib
import inspect
import pkgutil
import re
import textwrap
import typing
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

import onceward

PAGE = Path(__file__).parent.parent / "docs" / "api.md"

_INTRODUCTION = """\
# API

This page lists every public name, and `make api` writes it from the docstrings. Anything that is
not here is private, and may change in any release.

A method that is marked *also `.aio`* blocks when you call it. From async code, write
`await once.customers.get.aio(id)` instead. A method that gives a `Page` takes `limit` and `after`.
"""


def public_modules() -> list[ModuleType]:
    names = [found.name for found in pkgutil.iter_modules(onceward.__path__)]
    return [onceward, *(importlib.import_module(f"onceward.{n}") for n in names if n[0] != "_")]


def is_ours(thing: object) -> bool:
    return getattr(thing, "__module__", "").partition(".")[0] == "onceward"


def exported() -> set[object]:
    return {getattr(module, name) for module in public_modules() for name in module.__all__}


def classes_in(annotation: object) -> Iterator[type]:
    """Those of our own that an annotation names."""
    for part in annotation if isinstance(annotation, list) else typing.get_args(annotation):
        yield from classes_in(part)
    kind = typing.get_origin(annotation) or annotation
    if inspect.isclass(kind) and is_ours(kind):
        yield kind


def methods(kind: type) -> dict[str, object]:
    """The public methods and properties that our own code gives a class."""
    names = (name for base in kind.__mro__ if is_ours(base) for name in vars(base))
    found = {name: getattr(kind, name) for name in names if name[0] != "_" or name == "__call__"}
    return {n: m for n, m in found.items() if inspect.isfunction(m) or isinstance(m, property)}


def attributes(kind: type) -> dict[str, tuple[str, str]]:
    """The type and the `#:` comment of each public attribute that a class declares."""
    found = {}
    for base in filter(is_ours, reversed(kind.__mro__)):
        lines = inspect.getsource(base).splitlines()
        for node in ast.parse("\n".join(lines)).body[0].body:
            if isinstance(node, ast.AnnAssign) and node.target.id[0] != "_":
                above = "\n".join(lines[: node.lineno - 1])
                comment = re.search(r"(\n *#:.*)*$", above)[0].replace("#:", "")
                found[node.target.id] = ast.unparse(node.annotation), " ".join(comment.split())
    return found


def _signature(function: object) -> str:
    """From the source, which keeps the names of aliases, less what callers do not pass."""
    definition = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    passed = inspect.signature(function).parameters.keys() - {"self"}
    arguments = definition.args
    arguments.posonlyargs = [a for a in arguments.posonlyargs if a.arg in passed]
    arguments.args = [a for a in arguments.args if a.arg in passed]
    # Defaults are shown by value, since our constants are private.
    parameters = inspect.signature(function).parameters.values()
    values = {p.name: ast.Constant(p.default) for p in parameters if p.default is not p.empty}
    arguments.defaults = [values[a.arg] for a in arguments.args if a.arg in values]
    arguments.kw_defaults = [values.get(a.arg) for a in arguments.kwonlyargs]
    text = f"({ast.unparse(arguments)}) -> {ast.unparse(definition.returns)}"
    return re.sub(r"\b(builtins|audit|typing)\.", "", text).replace("=", " = ")


def _text(thing: object) -> str:
    return inspect.cleandoc(thing.__doc__ or "")


def _entry(heading: str, text: str) -> str:
    return f"- {heading}" + ("\n\n" + textwrap.indent(text, "  ") if text else "")


def _users_construct(kind: type) -> bool:
    """Whether its constructor is ours, and takes only what users can have."""
    if not is_ours(kind.__init__) or issubclass(kind, Exception):
        return False
    hints = [p.annotation for p in inspect.signature(kind.__init__).parameters.values()]
    is_private = any(set(classes_in(hint)) - exported() for hint in hints)
    return not is_private and not any(isinstance(hint, str) for hint in hints)


def _class(name: str, kind: type) -> Iterator[str]:
    bases = " and of ".join(f"`{b.__name__}`" for b in kind.__bases__ if issubclass(b, Exception))
    yield f"### `{name}`"
    yield " ".join(filter(None, [_text(kind), bases and f"It is a kind of {bases}."]))
    if _users_construct(kind):
        signature = _signature(kind.__init__).removesuffix(" -> None")
        yield _entry(f"`{name}{signature}`", _text(kind.__init__))
    yield "\n".join(
        f"- `{field}: {annotation}`{f' {comment}' if comment else ''}"
        for field, (annotation, comment) in attributes(kind).items()
    )
    for member, method in methods(kind).items():
        if isinstance(method, property):
            yield _entry(f"`{member}`", _text(method))
        elif method.__doc__:
            is_operation = hasattr(method, "aio")
            prefix = "async " if inspect.iscoroutinefunction(method) else ""
            heading = f"`{prefix}{member}{_signature(method)}`"
            yield _entry(heading + (", *also `.aio`*" if is_operation else ""), _text(method))


def _module(module: ModuleType, seen: set[int]) -> Iterator[str]:
    yield f"## `{module.__name__}`"
    yield _text(module)
    for name in module.__all__:
        thing = getattr(module, name)
        if id(thing) in seen:
            continue
        seen.add(id(thing))
        if inspect.isclass(thing):
            yield from _class(name, thing)
        else:
            yield f"### `{name}`"
            if inspect.isfunction(thing):
                yield f"`{name}{_signature(thing)}`"
            yield _text(thing)


def page() -> str:
    seen: set[int] = set()
    parts = (part for module in public_modules() for part in _module(module, seen))
    return "\n\n".join([_INTRODUCTION.rstrip(), *filter(None, parts)]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
