"""Runs the `python` blocks of each page, in order, as one program in an empty folder.

A fragment that needs the reader's own application is fenced as `py`, and must at least parse.
"""

import ast
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@each_page
def test_examples_run(page, tmp_path, monkeypatch):
    for fragment in blocks(page, "py"):
        ast.parse(fragment)
    program = tmp_path / "page.py"
    program.write_text("\n".join(blocks(page, "python")))
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
    done = subprocess.run([sys.executable, program], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@each_page
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@each_page
def test_links_to_headings_lead_to_one(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#([^)]+)\)", page.read_text()):
        headings = re.findall(r"^#+ (.+)", (page.parent / (target or page.name)).read_text(), re.M)
        anchors = [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
        assert anchor in anchors, target


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in ROOT.glob("docs/*.md") if f"docs/{page.name}" not in readme] == []


def test_the_documented_error_codes_are_those_of_the_source():
    in_source = set()
    for file in ROOT.glob("src/**/*.py"):
        for value in re.findall(r'(?:^ +code(?:: str)? = |"code": )(".*)', file.read_text(), re.M):
            in_source.update(re.findall(r'"(\w+)"', value.partition(",")[0]))
    tables = (ROOT / "docs/configuration.md").read_text().partition("## Error codes")[2]
    cells = re.findall(r"^\|[^|]*\| (`.*?) \|", tables, re.M)
    assert in_source == set(re.findall(r"`(\w+)`", " ".join(cells))) - {"code"}


@pytest.mark.parametrize("store", ["sqlite", "postgres"])
def test_the_changelog_states_the_schema_version(store):
    newest = max(ROOT.glob(f"src/onceward/_store/{store}/migrations/*.sql")).name
    stated = re.search(r"schema version is (\d+)", (ROOT / "CHANGELOG.md").read_text())
    assert int(stated[1]) == int(newest.partition("_")[0])
