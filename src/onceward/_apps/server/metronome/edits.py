"""A contract is never rewritten. Each read applies its edits, in order, to its first terms."""

from collections.abc import Iterable, Iterator

from onceward._apps.server.metronome.records import present, time_of
from onceward._apps.server.metronome.shapes import Json
from onceward._apps.server.metronome.terms import (
    LISTS,
    SCHEDULES,
    complete_lists,
    new_item,
    prices,
    with_references,
)
from onceward._base.errors import InvalidInput

#: The member of an edit that sets each member of a contract. Null removes it.
_SETTERS = {
    "update_contract_name": "name",
    "update_contract_end_date": "ending_before",
    "update_net_payment_terms_days": "net_payment_terms_days",
}
_THRESHOLDS = ("spend_threshold_configuration", "prepaid_balance_threshold_configuration")
#: An update gives these complete, so nothing of the old one stays.
_REPLACED_WHOLE = {"hierarchy_configuration", "payment_gate_config"}
#: The lists whose entries can be changed, and how an update names its entry.
_ID_MEMBERS = {
    "commits": "commit_id",
    "credits": "credit_id",
    "scheduled_charges": "scheduled_charge_id",
    "recurring_commits": "recurring_commit_id",
    "recurring_credits": "recurring_credit_id",
}
CHANGEABLE_LISTS = (*_ID_MEMBERS, "overrides")
#: Besides those lists, what decides whether an edit fits.
CHECKED_MEMBERS = {"starting_at", "ending_before", "spend_trackers", *_THRESHOLDS}


def complete_edit(sent: Json, made: Json, contract: Json) -> Json:
    edit = sent | complete_lists(sent, "add_", made, contract)
    if "add_professional_services" in edit:  # The name that replies use.
        edit["add_pro_services"] = edit["add_professional_services"]
    for name, id_member in _ID_MEMBERS.items():
        for update in edit.get(f"update_{name}", ()):
            update["id"] = update.pop(id_member)
            for schedule in update.keys() & SCHEDULES:
                if added := update[schedule].get("add_schedule_items"):
                    added[:] = map(new_item, added)
    return edit | {"timestamp": made["created_at"], "created_by": made["created_by"]}


def named_entries(edit: Json) -> Iterator[tuple[str, str]]:
    """The list and the id of each entry that an edit changes."""
    for name in CHANGEABLE_LISTS:
        for verb in ("update", "archive", "remove"):
            yield from ((name, target["id"]) for target in edit.get(f"{verb}_{name}", ()))


def edited(first: Json, edits: Iterable[Json]) -> Json:
    """The contract after these edits. Raises `InvalidInput` if one does not fit it."""
    contract = dict(first)
    lists = {name: _by_id(first.get(name, ())) for name in LISTS}
    for edit in edits:
        contract |= {member: edit[name] for name, member in _SETTERS.items() if name in edit}
        _check_period(contract, "The contract")
        _edit_thresholds(contract, edit)
        _edit_spend_trackers(contract, edit)
        for name, entries in lists.items():
            entries |= _by_id(edit.get(f"add_{name}", ()))
        for name in _ID_MEMBERS:
            entries = lists[name]
            for update in edit.get(f"update_{name}", ()):
                entries[update["id"]] = _updated(_named(entries, update, name), update)
            for target in edit.get(f"archive_{name}", ()):
                entry = _named(entries, target, name)
                entries[target["id"]] = {"archived_at": edit["timestamp"]} | entry
        _remove(lists["overrides"], edit.get("remove_overrides", ()), "overrides")
    contract |= {name: [*lists[name].values()] for name in LISTS if lists[name] or name in first}
    return present(contract)


def _edit_thresholds(contract: Json, edit: Json) -> None:
    for name in _THRESHOLDS:
        if added := edit.get(f"add_{name}"):
            contract[name] = added
        if update := edit.get(f"update_{name}"):
            if name not in contract:
                raise InvalidInput(f"The contract has no {name} to update. Add one first.")
            merged = contract[name] = _merged(contract[name], update)
            discount = merged.get("discount_configuration")
            if isinstance(discount, dict) and "payment_fraction" not in discount:
                del merged["discount_configuration"]


def _edit_spend_trackers(contract: Json, edit: Json) -> None:
    trackers = contract.get("spend_trackers", [])
    archived = set(edit.get("archive_spend_trackers", ()))
    if unknown := archived - {tracker["alias"] for tracker in trackers}:
        raise InvalidInput(f"The contract has no spend tracker {min(unknown)!r:.200} to archive.")
    added = edit.get("add_spend_trackers", [])
    if archived or added:
        contract["spend_trackers"] = [t for t in trackers if t["alias"] not in archived] + added


def _merged(old: Json, changes: Json) -> Json:
    """Objects are changed member by member, and null removes one."""
    merged = dict(old)
    for name, value in changes.items():
        whole = name in _REPLACED_WHOLE or not isinstance(value, dict)
        kept = merged.get(name)
        merged[name] = value if whole else _merged(kept if isinstance(kept, dict) else {}, value)
    return present(merged)


def _updated(entry: Json, update: Json) -> Json:
    if "invoice_amount" in update and "invoice_amount" not in entry:
        raise InvalidInput(f"The recurring commit {entry['id']} has no invoice_amount to update.")
    changes = with_references(update)
    for name in update.keys() & SCHEDULES:
        # A scheduled charge has a `schedule`, which its updates call `invoice_schedule`.
        member = "schedule" if "schedule" in entry else name
        changes[member] = _rescheduled(entry.get(member, {}), changes.pop(name))
    merged = _merged(entry, changes)
    _check_period(merged, f"The entry {entry['id']}")
    return merged


def _rescheduled(schedule: Json, update: Json) -> Json:
    items = _by_id([*schedule.get("schedule_items", ()), *update.get("add_schedule_items", ())])
    for change in update.get("update_schedule_items", ()):
        item = _named(items, change, "schedule items") | change
        _check_period(item, f"The schedule item {item['id']}")
        items[item["id"]] = item | prices(change, item) if "timestamp" in item else item
    _remove(items, update.get("remove_schedule_items", ()), "schedule items")
    return schedule | {"schedule_items": [*items.values()]}


def _by_id(entries: Iterable[Json]) -> dict[str, Json]:
    return {entry["id"]: entry for entry in entries}


def _named(entries: dict[str, Json], target: Json, what: str) -> Json:
    if target["id"] not in entries:
        raise InvalidInput(
            f"The id {target['id']!r:.200} is not among the {what} that this edit changes. "
            "Read the contract to find it."
        )
    return entries[target["id"]]


def _remove(entries: dict[str, Json], targets: Iterable[Json], what: str) -> None:
    for target in targets:
        del entries[_named(entries, target, what)["id"]]


def _check_period(period: Json, what: str) -> None:
    if period.get("ending_before") and (
        time_of(period, "ending_before") <= time_of(period, "starting_at")
    ):
        raise InvalidInput(f"{what} must end after its start, which is {period['starting_at']}.")
