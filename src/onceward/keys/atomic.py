from onceward.keys.engine import KeyEngine
from onceward.store.contract import Backend


class Atomic:
    def __init__(self, engine: KeyEngine, backend: Backend) -> None:
        self._engine = engine
        self._backend = backend
