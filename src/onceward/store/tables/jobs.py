from typing import Protocol


class JobTable(Protocol): ...
