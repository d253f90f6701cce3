"""Users see only what is documented, and can import whatever they are given."""

import ast
import inspect
import pydoc
import typing

import psycopg
import pytest

from onceward import Onceward, Page
from scripts import api_page
from tests.support.processes import eventually

MODULES = api_page.public_modules()
EXPORTED = api_page.exported()
CLASSES = sorted(filter(inspect.isclass, EXPORTED), key=repr)


def functions():
    yield from filter(inspect.isfunction, EXPORTED)
    for kind in CLASSES:
        for name, method in api_page.methods(kind).items():
            # What overrides another library's method is documented there.
            if not any(hasattr(b, name) for b in kind.__mro__ if not api_page.is_ours(b)):
                yield method.fget if isinstance(method, property) else method


@pytest.mark.parametrize("module", MODULES, ids=lambda module: module.__name__)
def test_a_public_module_holds_names_and_nothing_else(module):
    _docstring, *imports, exports = ast.parse(inspect.getsource(module)).body
    assert sorted(name.name for line in imports for name in line.names) == sorted(module.__all__)
    assert exports.targets[0].id == "__all__"


def test_everything_public_has_a_docstring():
    shown = [*CLASSES, *(f for f in functions() if f.__name__ != "__call__")]
    assert sorted({thing.__qualname__ for thing in shown if not thing.__doc__}) == []


def test_every_type_that_users_are_given_can_be_imported():
    given = [(f, typing.get_type_hints(f).get("return")) for f in functions()]
    for kind in CLASSES:
        hints = typing.get_type_hints(kind)
        given += [(kind, hints[name]) for name in api_page.attributes(kind)]
    hidden = {
        f"{kind.__name__}, from {giver.__qualname__}"
        for giver, annotation in given
        for kind in api_page.classes_in(annotation)
        if kind not in EXPORTED
    }
    assert sorted(hidden) == []


def test_no_public_function_asks_for_a_part_of_the_store():
    leaking = {
        function.__qualname__
        for function in functions()
        for parameter in inspect.signature(function).parameters.values()
        for kind in api_page.classes_in(parameter.annotation)
        if kind.__module__.startswith("onceward._store")
    }
    assert sorted(leaking) == []


def test_objects_show_only_what_the_api_page_lists(sqlite_url):
    with Onceward(sqlite_url) as once:
        parts = [getattr(once, name) for name in api_page.attributes(Onceward)]
        objects = [once, *filter(api_page.is_ours, parts), once.jobs.repository("reports")]
        unlisted = [
            f"{type(thing).__name__}.{name}"
            for thing in objects
            for name in dir(thing)
            if name[0] != "_"
            and name not in api_page.methods(type(thing)) | api_page.attributes(type(thing))
        ]
        assert unlisted == []
        assert [name for name in dir(once.customers.create) if name[0] != "_"] == ["aio"]


def test_every_list_pages_in_the_same_way():
    for function in functions():
        returned = typing.get_origin(typing.get_type_hints(function).get("return"))
        if returned is Page or function.__name__ == "list":
            assert returned is Page, function.__qualname__
            assert {"after", "limit"} <= set(inspect.signature(function).parameters), function


def test_help_shows_an_operation_as_it_is_called(sqlite_url):
    once = Onceward(sqlite_url)
    for create in (once.customers.create, once.customers.create.aio):
        assert list(inspect.signature(create).parameters)[:2] == ["name", "ingest_aliases"]
        assert "Create a customer" in pydoc.render_doc(create)
    assert list(inspect.signature(once.events.ingest).parameters)[:1] == ["events"]


@pytest.mark.anyio
async def test_an_instance_closes_from_async_code(postgres_url):
    async with Onceward(postgres_url) as once:
        await once.customers.create.aio("Acme")
    with psycopg.connect(postgres_url, autocommit=True) as observer:
        others = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() OFFSET 1"
        eventually(lambda: not observer.execute(others).fetchall())


def test_the_api_page_is_current():
    assert api_page.PAGE.read_text() == api_page.page(), "Run `make api`."
