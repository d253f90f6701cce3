from typing import Protocol


class ConsumerTable(Protocol): ...
