from typing import Protocol


class DeadLetterTable(Protocol): ...
