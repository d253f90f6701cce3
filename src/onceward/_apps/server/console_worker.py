"""The operators' routes alone, over the store of an application that uses only the library."""

import os

import msgspec
from starlette.applications import Starlette

from onceward._apps.server.operator_routes import operator_routes
from onceward._apps.server.settings import Settings
from onceward._apps.server.worker import SETTINGS_VARIABLE
from onceward._core.instance import Onceward


def application() -> Starlette:
    settings = msgspec.json.decode(os.environ[SETTINGS_VARIABLE], type=Settings)
    return Starlette(routes=operator_routes(Onceward(settings.url), settings))
