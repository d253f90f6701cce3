from onceward.mechanism import Mechanism


class Jobs(Mechanism): ...
