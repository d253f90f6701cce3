"""Resources of any kind, and the uniqueness keys that let each be created only once."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any
from uuid import uuid4

from msgspec import Struct

from onceward._base import jsontext
from onceward._base.errors import InvalidInput, NotFound, UniquenessKeyUsed
from onceward._base.times import from_ms
from onceward._core.mechanism import (
    Mechanism,
    Page,
    check_limit,
    check_text,
    is_record_id,
    page_of,
    position_of,
    reads,
    within,
    writes,
)
from onceward._store.contract import Transaction

MAX_KEY_LENGTH = 128
_MAX_NAME_LENGTH = 128
#: The one kind whose key can be used again. Every other key is used for good.
ALERT = "alert"


class Resource(Struct):
    """A record of any kind, such as a contract or a credit."""

    id: str
    kind: str
    #: What it belongs to, such as a customer's id.
    parent: str | None
    uniqueness_key: str | None
    data: dict[str, Any]
    created_at: datetime
    archived_at: datetime | None = None


_decode = jsontext.Reader(Resource).trusted
_data = jsontext.Reader(dict[str, Any])


class Resources(Mechanism):
    """`once.resources`: records that a uniqueness key lets you create only once."""

    @writes
    def create(
        self,
        tx: Transaction,
        kind: str,
        data: Mapping[str, Any],
        *,
        uniqueness_key: str | None = None,
        parent: str | None = None,
    ) -> Resource:
        """Store a resource, or raise `UniquenessKeyUsed` if any resource of the org has its key."""
        key = None if uniqueness_key is None else _check_key(uniqueness_key)
        place = _check_place(kind, parent)
        resource = Resource(str(uuid4()), kind, parent, key, _data.convert(data), from_ms(tx.now))
        document = jsontext.encode(resource)
        # If the key's holder is gone by the time we look, it was released, so we try again.
        while not tx.resources.insert(self.org, resource.id, *place, key, document):
            if key and (holder := within(tx, self.find, key)):
                self._count_in_transaction("uniqueness_keys", "conflict")
                raise UniquenessKeyUsed(
                    "This uniqueness key has already been used.",
                    conflicting_id=holder.id,
                    conflicting_value=key,
                )
        if key:
            self._count_in_transaction("uniqueness_keys", "new")
        return resource

    @writes
    def archive(
        self, tx: Transaction, id: str, *, release_uniqueness_key: bool = False
    ) -> Resource:
        """Archive a resource. Archiving it again succeeds, and can still release an alert's key."""
        resource = self._get(tx, id, lock=True)
        if release_uniqueness_key:
            if resource.kind != ALERT:
                raise InvalidInput(
                    f"Only an alert's uniqueness key can be released, and this is a "
                    f"{resource.kind!r}. Use a new key."
                )
            resource.uniqueness_key = None
        resource.archived_at = resource.archived_at or from_ms(tx.now)
        tx.resources.update(self.org, id, resource.uniqueness_key, jsontext.encode(resource))
        return resource

    @reads
    def get(self, tx: Transaction, id: str) -> Resource:
        """The resource with this id. Raises `NotFound`."""
        return self._get(tx, id)

    @reads
    def find(self, tx: Transaction, uniqueness_key: str) -> Resource | None:
        """The resource that holds a uniqueness key."""
        document = tx.resources.get_by_key(self.org, _check_key(uniqueness_key))
        return None if document is None else _decode(document)

    @reads
    def list(
        self,
        tx: Transaction,
        kind: str,
        *,
        parent: str | None = None,
        after: str | None = None,
        limit: int = 100,
    ) -> Page[Resource]:
        """The resources of a kind that have this parent (or none), oldest first."""
        rows = tx.resources.page(
            self.org, *_check_place(kind, parent), position_of(after), check_limit(limit) + 1
        )
        return page_of(rows, limit, _decode)

    def _get(self, tx: Transaction, id: str, *, lock: bool = False) -> Resource:
        if resource := look_up(tx, self.org, id, lock=lock):
            return resource
        raise NotFound(f"No resource has the id {id!r:.200}.")


def look_up(tx: Transaction, org: str, id: str, *, lock: bool = False) -> Resource | None:
    """With `lock`, whoever else locks or changes it waits until this transaction ends."""
    document = tx.resources.get(org, id, lock=lock) if is_record_id(id) else None
    return None if document is None else _decode(document)


def _check_key(key: str) -> str:
    return check_text("uniqueness_key", key, MAX_KEY_LENGTH)


def _check_place(kind: str, parent: str | None) -> tuple[str, str]:
    parent = "" if parent is None else check_text("parent", parent, _MAX_NAME_LENGTH)
    return check_text("kind", kind, _MAX_NAME_LENGTH), parent
