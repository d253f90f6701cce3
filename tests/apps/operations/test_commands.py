"""What holds for every command."""

import re
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

from onceward._apps.cli import app
from onceward._base.errors import ConfigurationError

CONFIGURATION = (Path(__file__).parents[3] / "docs/configuration.md").read_text()


def walk(command, *words):
    yield " ".join(words), command
    for name, inner in getattr(command, "commands", {}).items():
        yield from walk(inner, *words, name)


COMMANDS = dict(walk(typer.main.get_command(app)))


def options_of(name):
    return [each for each in COMMANDS[name].params if each.param_type_name == "option"]


@pytest.mark.parametrize("name", COMMANDS)
def test_help_and_the_docs_give_every_option_and_its_variable(name):
    shown = CliRunner().invoke(app, [*name.split(), "--help"], env={"COLUMNS": "80"})
    assert shown.exit_code == 0
    for option in options_of(name):
        if option.name == "yes":  # Nothing in the environment may skip a preview.
            assert option.envvar is None
            continue
        assert option.envvar in shown.output
        flag = re.escape(option.opts[0])
        assert re.search(rf"^\|.*`{flag}`.*`{option.envvar}`", CONFIGURATION, re.MULTILINE), flag


def test_commands_that_listen_can_run_side_by_side():
    ports = [each.default for name in COMMANDS for each in options_of(name) if each.name == "port"]
    assert len(set(ports)) == len(ports) == 3


@pytest.mark.parametrize("words", ["jobs list", "events usage", "events export", "keys list"])
def test_looking_in_the_wrong_place_makes_no_store(words, tmp_path):
    done = CliRunner().invoke(app, [*words.split(), "--store", f"sqlite:///{tmp_path}/typo.db"])
    assert isinstance(done.exception, ConfigurationError)
    assert list(tmp_path.iterdir()) == []
