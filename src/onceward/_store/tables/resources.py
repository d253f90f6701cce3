"""Resources in the store. One unique index holds the uniqueness keys of every kind."""

from collections.abc import Collection, Mapping
from typing import Protocol


class ResourceTable(Protocol):
    def insert(
        self, org: str, id: str, kind: str, parent: str, key: str | None, document: bytes
    ) -> bool:
        """Store the resource, unless another holds its uniqueness key."""

    def update(self, org: str, id: str, key: str | None, document: bytes) -> None: ...

    def get(self, org: str, id: str, *, lock: bool = False) -> bytes | None:
        """With `lock`, nobody else changes the resource until this transaction ends."""

    def get_by_key(self, org: str, key: str) -> bytes | None: ...

    def page(
        self, org: str, kind: str, parent: str, after: int, limit: int
    ) -> list[tuple[int, bytes]]:
        """Sequence numbers and documents, oldest first. Past `PAGE_BYTES`, documents are empty."""

    def parts(self, org: str, id: str, names: Collection[bytes]) -> dict[bytes, bytes]:
        """Documents that are kept beside a resource, so that each can be read without the rest."""

    def put_parts(self, org: str, id: str, parts: Mapping[bytes, bytes]) -> None: ...
