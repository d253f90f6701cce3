from typing import Protocol


class ActivityTable(Protocol): ...
