from onceward.keys.engine import KeyEngine


class Idempotent:
    def __init__(self, engine: KeyEngine) -> None:
        self._engine = engine
