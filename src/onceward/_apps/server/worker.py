"""Builds the application in each worker process, which gets its settings from the environment."""

import os

import msgspec
from starlette.applications import Starlette

from onceward._apps.server.app import create_app
from onceward._apps.server.settings import Settings

SETTINGS_VARIABLE = "_ONCEWARD_SERVER_SETTINGS"


def application() -> Starlette:
    return create_app(msgspec.json.decode(os.environ[SETTINGS_VARIABLE], type=Settings))
