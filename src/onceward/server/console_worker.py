"""The operators' routes alone, over the store of an application that uses only the library."""

import os

import msgspec
from starlette.applications import Starlette

from onceward.instance import Onceward
from onceward.server.operator_routes import operator_routes
from onceward.server.settings import Settings
from onceward.server.worker import SETTINGS_VARIABLE


def application() -> Starlette:
    settings = msgspec.json.decode(os.environ[SETTINGS_VARIABLE], type=Settings)
    return Starlette(routes=operator_routes(Onceward(settings.url), settings))
