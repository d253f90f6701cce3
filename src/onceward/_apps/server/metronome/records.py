"""Keeps the API's objects as resources, and pages through them."""

from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from itertools import islice

from onceward._apps.server.call import Call
from onceward._apps.server.metronome.shapes import Json, check_size
from onceward._base.errors import InvalidInput, NotFound
from onceward._core.mechanism import within
from onceward._core.resources import Resource, look_up
from onceward._store.contract import Transaction

CONTRACT, CONTRACT_EDIT, COMMIT, CREDIT = "contract", "contract_edit", "commit", "credit"

#: Python may store any data under these kinds. The API shows only what it has marked as its own.
_MARK = "metronome_api"
#: Lists hold many records in memory at once, so each is bounded.
_SCAN = 50
_MAX_RECORD_BYTES = 256 * 1024
_MAX_RECORD_VALUES = 20_000


class Records:
    def __init__(self, call: Call, tx: Transaction) -> None:
        self._resources = call.once.resources
        self._tx = tx

    def create(self, kind: str, members: Json, parent: str | None) -> Json:
        data: Json = {**members, _MARK: True}
        check_size(kind, members, _MAX_RECORD_BYTES, _MAX_RECORD_VALUES)
        key = data.pop("uniqueness_key", None)
        return _shown(
            within(self._tx, self._resources.create, kind, data, uniqueness_key=key, parent=parent)
        )

    def get(self, kind: str, id: str, customer_id: str | None, *, lock: bool = False) -> Json:
        """With `customer_id`, another customer's record is not found."""
        found = look_up(self._tx, self._resources.org, id, lock=lock)
        if found and found.kind == kind and _MARK in found.data:
            if customer_id is None or found.parent in (None, customer_id):
                return _shown(found)
            raise NotFound(f"The {kind} {id} belongs to another customer. Check `customer_id`.")
        raise NotFound(f"No {kind} has the id {id!r:.200}.")

    def each(self, kind: str, parent: str | None) -> Iterator[Json]:
        """Oldest first."""
        after: str | None = ""
        while after is not None:
            page = within(
                self._tx, self._resources.list, kind, parent=parent, after=after, limit=_SCAN
            )
            yield from (_shown(found) for found in page.items if _MARK in found.data)
            after = page.next


def _shown(resource: Resource) -> Json:
    optional = {"uniqueness_key": resource.uniqueness_key, "archived_at": resource.archived_at}
    record = {"id": resource.id, **resource.data, **present(optional)}
    del record[_MARK]
    return record


def present(members: Json) -> Json:
    return {name: value for name, value in members.items() if value is not None}


def time_of(members: Json, name: str) -> datetime:
    return datetime.fromisoformat(members[name])


def skip_to(cursor: str | None, records: Iterable[Json]) -> Iterator[Json]:
    """What follows a page. A cursor is the id of the page's last record, so none can shift it."""
    rest = iter(records)
    if cursor and not any(record["id"] == cursor for record in rest):
        raise InvalidInput("The cursor is not of this list. Pass it exactly as a reply gave it.")
    return rest


def first_page(
    records: Iterable[Json], wanted: Callable[[Json], bool], limit: int
) -> tuple[list[Json], str | None]:
    found = list(islice(filter(wanted, records), limit + 1))
    return found[:limit], found[limit - 1]["id"] if len(found) > limit else None
