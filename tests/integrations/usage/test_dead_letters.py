"""Dead letters of either origin are replayed or dismissed, and go when their event is in."""

import pytest

from onceward import InvalidInput, NotFound
from onceward._base.waiting import run_blocking
from onceward._core.instance import internals
from onceward._integrations.segment.delivery import DELIVER, Delivery
from onceward.events import LetterReplay
from tests.integrations.usage.events import event, ids, stamp
from tests.integrations.usage.vendor import forward


def deliver(once, *calls):
    delivery = Delivery(once.org_name, list(calls), "context.groupId", "track")
    run_blocking(internals(once).store.submit(DELIVER, delivery))


def track(id, **fields):
    return {"messageId": id, "event": "api_call", "userId": "ann", "timestamp": stamp()} | fields


def numbers(once):
    return [letter.number for letter in once.events.dead_letters(limit=1000)]


def test_segment_calls_are_replayed_once_their_customer_is_known(url, once, events_cli):
    deliver(once, *[track(f"m{n}") for n in range(301)], track(None), track("bare", userId=None))
    replay = ("dead-letters", "replay", "--all", "--why", "Wrong field", "--store", url)

    result = events_cli(*replay, "--segment-customer-field", "userId")

    assert (result.exit_code, result.stdout) == (3, "301 accepted, 2 refused.\n")
    assert [(t.customer_id, t.count) for t in once.events.usage().unmatched] == [("ann", 301)]
    reasons = [letter.reason for letter in once.events.dead_letters()]
    assert reasons == ["The call has no userId.", "The call has no messageId."]
    assert events_cli(*replay, "--customer", "acme").stdout == "1 refused, 1 accepted.\n"
    assert once.events.search(["bare"])[0].customer_id == "acme"


def test_a_replay_never_guesses_the_customer_or_the_time(once, clock):
    deliver(once, track("no customer", timestamp=None))
    deliver(once, track("old", timestamp=stamp(days=-60), context={"groupId": "acme"}))
    old, bare = once.events.dead_letters()
    clock.advance(86400)

    def outcomes(letter, **options):
        results = LetterReplay(once, **options).replay([letter.number], why="A test")
        return [result.outcome for result in results]

    assert outcomes(bare) + outcomes(old) == ["refused", "refused"]
    assert outcomes(bare, customer="acme") + outcomes(old, backfill=True) == ["accepted"] * 2
    assert outcomes(old, backfill=True) == ["not_found"]
    [first, _] = once.events.feed()
    assert first.timestamp[:19] == f"{bare.kept_at:%Y-%m-%dT%H:%M:%S}"
    assert once.changes.list(f"dead letter {old.number}")[0].action == "dead_letters.replay"


def test_a_letter_goes_when_its_event_comes_by_another_way(once, clock):
    deliver(once, track("a"), track("b"))
    once.events.ingest([event("a")])
    assert [letter.id for letter in once.events.dead_letters()] == ["b"]
    assert once.status().attention.dead_letters == 1

    once.sweep()
    clock.advance(40 * 86400)  # The id is forgotten now, so the letter must really have gone.
    assert [letter.id for letter in once.events.dead_letters()] == ["b"]


def test_a_call_refused_anew_keeps_its_number_and_gets_the_new_reason(once):
    deliver(once, track("a"))
    [first] = once.events.dead_letters()
    deliver(once, track("a", properties="text"))
    letter = once.events.dead_letter(first.number)
    assert (letter.reason, letter.kept_at) == ("properties must be a JSON object.", first.kept_at)


def test_only_replayed_letters_are_forwarded_again(url, once, vendor, events_cli):
    def refusing(status, *bad):
        return lambda batch: status if any(one["transaction_id"] in bad for one in batch) else 200

    once.events.ingest([event(id) for id in "abcde"])
    vendor.answer = refusing(400, *"abcd")
    assert forward(once, vendor.address) == (1, 4)
    d, c, b, a = numbers(once)
    once.events.void(["c"], why="A mistake")

    LetterReplay(once).replay([a, b, c], why="They take these now")
    assert [letter.resending for letter in once.events.dead_letters()] == [False, True, True, True]
    vendor.answer = refusing(500, "b")
    assert forward(once, vendor.address) == (1, 1)
    assert (vendor.received, numbers(once)) == ([event("e"), event("a")], [d, b])
    assert "answered 500" in once.events.dead_letter(b).reason

    vendor.answer = refusing(400)
    now = ("--to", vendor.address, "--why", "Mended", "--store", url)
    assert events_cli("dead-letters", "replay", b, *now).stdout == "1 sent.\n"
    assert numbers(once) == [d]

    once.events.delete_consumer(once.events.consumers()[0].name, why="From the start")
    forward(once, vendor.address)
    assert (numbers(once), ids(once.events.feed())) == ([], list("abde"))


def test_letters_are_paged_and_dismissed_by_source(url, once, vendor, events_cli):
    once.events.ingest([event("forwarded")])
    vendor.answer = lambda batch: 400
    forward(once, vendor.address)
    deliver(once, *[track(None, n=n) for n in range(5)])
    first = once.events.dead_letters(source="segment", limit=3)
    rest = once.events.dead_letters(after=first.next, limit=3)
    assert ([len(first), len(rest)], rest.next) == ([3, 3], None)

    dismiss = ("dead-letters", "dismiss", "--why", "Tests", "--store", url)
    with pytest.raises(InvalidInput, match="--all"):
        events_cli(*dismiss)
    assert events_cli(*dismiss, "--source", "segment").stdout == "5 deleted.\n"
    assert [letter.id for letter in once.events.dead_letters()] == ["forwarded"]
    with pytest.raises(NotFound):
        once.events.dead_letter(first[0].number)
