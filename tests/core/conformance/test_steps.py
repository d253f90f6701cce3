"""Work in steps resumes where it stopped, on every store."""

import asyncio
import contextvars
import dataclasses
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from decimal import Decimal

import pytest

from onceward import (
    RERUN,
    ConfigurationError,
    InvalidInput,
    KeyReused,
    NotFound,
    OutcomeUnknown,
    PreviousAttemptFailed,
    current,
)
from onceward._core.instance import internals
from onceward._store.contract import Mode
from tests.core.functions.children import Effects, crash, die
from tests.support.processes import eventually


@pytest.fixture
def effects(tmp_path):
    return Effects(tmp_path / "effects")


@pytest.fixture
def kill(keys_clock):
    def kill(work, *arguments):
        crash(work, *arguments)
        keys_clock.advance(31)

    return kill


class Shop:
    """Charges, then mails. `faults` holds what each place is to raise, or `die`, once."""

    def __init__(self, once, effects, on_crash="resume", mail_on_crash="hold"):
        self.faults = {}

        def meet(place):
            if (fault := self.faults.pop(place, None)) is die:
                die()
            if fault:
                raise fault

        @once.step("charge", on_crash="rerun", retry_on=ConnectionRefusedError)
        def charge(cents: int) -> Decimal:
            meet("before charge")
            effects.add("charge")
            meet("charge")
            return Decimal(cents) / 100

        @once.step("mail", retry_on=ConnectionRefusedError, on_crash=mail_on_crash)
        def mail(total: Decimal) -> str:
            meet("before mail")
            effects.add("mail")
            meet("mail")
            return f"Paid {total}"

        @once.idempotent("checkout", key=lambda key: key, on_crash=on_crash, wait=0)
        def checkout(key: str) -> str:
            total = charge(self.cents)
            meet("between")
            return mail(total)

        self.cents, self.checkout = 990, checkout

    def killed(self, place):
        self.faults[place] = die
        self.checkout("k")


@pytest.fixture
def shop(keys_once, effects):
    return Shop(keys_once, effects)


def steps(once):
    return [(step.name, step.state) for step in once.keys.get("k").steps]


def stored_steps(once):
    def count(tx):
        return sum(tx.keys.count("default/steps", s) for s in ("done", "failed", "unknown"))

    return internals(once).store.backend.run(Mode.READ, count)


def test_a_retry_after_a_crash_replays_finished_steps_and_goes_on(keys_once, shop, effects, kill):
    kill(shop.killed, "between")
    assert steps(keys_once) == [("charge", "done")]
    assert [shop.checkout("k"), shop.checkout("k")] == ["Paid 9.9"] * 2
    assert effects.all == ["charge", "mail"]
    assert [key.key for key in keys_once.keys.list()] == ["k"]


def test_a_steps_passing_error_leaves_the_work_for_a_retry(keys_once, shop, effects):
    shop.faults["before mail"] = ConnectionRefusedError()
    with pytest.raises(ConnectionRefusedError):
        shop.checkout("k")
    assert "'mail' raised ConnectionRefusedError" in keys_once.keys.get("k").cause
    assert shop.checkout("k") == "Paid 9.9"
    assert effects.all == ["charge", "mail"]


def test_a_passing_error_before_any_effect_frees_the_key(keys_once, shop):
    shop.faults["before charge"] = ConnectionRefusedError()
    with pytest.raises(ConnectionRefusedError):
        shop.checkout("k")
    assert keys_once.keys.find("k") == []


def test_work_that_did_not_declare_resume_is_not_resumed(keys_once, effects, kill):
    shop = Shop(keys_once, effects, on_crash="hold")
    kill(shop.killed, "between")
    with pytest.raises(OutcomeUnknown):
        shop.checkout("k")
    keys_once.keys.release("k", why="Only the charge happened.")
    assert keys_once.keys.get("k").state == "released"
    assert shop.checkout("k") == "Paid 9.9"
    assert effects.all == ["charge", "mail"]


@pytest.mark.parametrize(("verdict", "mails"), [("resolve", 1), ("release", 2)])
def test_an_operator_settles_the_held_step_and_the_rest_resumes(
    keys_once, keys_clock, shop, effects, kill, verdict, mails
):
    kill(shop.killed, "mail")
    with pytest.raises(OutcomeUnknown, match="'mail'"):
        shop.checkout("k")
    assert steps(keys_once) == [("charge", "done"), ("mail", "unknown")]
    keys_clock.advance(100 * 3600)
    with pytest.raises(NotFound, match="'charge', 'mail'"):
        keys_once.keys.release("k", step="post", why="A typo.")
    with pytest.raises(InvalidInput, match="does not fit"):
        keys_once.keys.resolve("k", 5, step="mail", why="It was sent.")
    result = ["Paid 9.9"] if verdict == "resolve" else []
    change = getattr(keys_once.keys, verdict)("k", *result, step="mail", why="Checked.")
    assert change.details["step"] == "mail"
    assert keys_once.keys.count("unknown") == 0
    assert shop.checkout("k") == "Paid 9.9"
    assert effects.all == ["charge"] + ["mail"] * mails


def test_releasing_failed_work_runs_the_failed_step_and_not_those_before(keys_once, shop, effects):
    shop.faults["before mail"] = ValueError("No such address")
    with pytest.raises(ValueError, match="address"):
        shop.checkout("k")
    with pytest.raises(PreviousAttemptFailed):
        shop.checkout("k")
    keys_once.keys.release("k", why="The address is mended.")
    assert shop.checkout("k") == "Paid 9.9"
    assert effects.all == ["charge", "mail"]
    keys_once.keys.release("k", why="Refunded, so start over.", force=True, forget_steps=True)
    shop.checkout("k")
    assert effects.all == ["charge", "mail"] * 2


@pytest.mark.parametrize(("found", "mails"), [("Found", 1), (RERUN, 2)])
def test_a_step_may_ask_a_callback_what_happened(keys_once, effects, kill, found, mails):
    shop = Shop(keys_once, effects, mail_on_crash=lambda total: found)
    kill(shop.killed, "mail")
    assert shop.checkout("k") == ("Paid 9.9" if found is RERUN else found)
    assert effects.all == ["charge"] + ["mail"] * mails


@pytest.mark.parametrize("place", ["charge", "between"])
def test_a_step_with_other_arguments_stops_the_work(keys_once, shop, effects, kill, place):
    kill(shop.killed, place)
    shop.cents = 1000
    with pytest.raises(KeyReused, match="'charge' has other arguments"):
        shop.checkout("k")
    assert effects.all == ["charge"]
    assert keys_once.keys.get("k").state == "unknown"
    shop.cents = 990
    assert shop.checkout("k") == "Paid 9.9"


@pytest.mark.parametrize("fault", [die, ConnectionRefusedError()])
def test_nothing_resumes_by_itself_after_a_day(keys_clock, shop, effects, fault):
    if fault is die:
        crash(shop.killed, "between")
    else:
        shop.faults["before mail"] = fault
        with suppress(ConnectionRefusedError):
            shop.checkout("k")
    keys_clock.advance(25 * 3600)
    with pytest.raises(OutcomeUnknown, match="rerun_within"):
        shop.checkout("k")
    assert effects.all == ["charge"]


def test_steps_are_kept_exactly_as_long_as_their_work(keys_once, keys_clock, shop, effects, kill):
    kill(shop.killed, "mail")
    keys_clock.advance(1000 * 86_400)
    keys_once.sweep()
    assert steps(keys_once) == [("charge", "done"), ("mail", "unknown")]
    keys_once.keys.resolve("k", "By hand", why="Checked.", retention=60)
    assert steps(keys_once) == [("charge", "done")]
    keys_clock.advance(61)
    shop.checkout("k")
    assert effects.all == ["charge", "mail"] * 2
    keys_clock.advance(86_401)
    keys_once.sweep()
    assert stored_steps(keys_once) == 0


def test_calls_in_a_loop_are_distinct_steps_with_keys_of_their_own(keys_once, effects, kill):
    @keys_once.step("pay", on_crash="rerun", retry_on=TimeoutError)
    def pay(who: str) -> None:
        if who in faults:
            faults.remove(who)
            raise TimeoutError
        effects.add(f"{who} {current().derive_key()}")
        if who == last:
            die()

    @keys_once.idempotent("payroll", key=str, on_crash="resume")
    def payroll(key: str) -> None:
        for who in ("ann", "ann", "bob", "cy"):
            with suppress(TimeoutError):
                pay(who)

    faults, last = ["bob"], "cy"
    kill(payroll, "k")
    faults, last = [], None
    payroll("k")
    assert [line.split()[0] for line in effects.all] == ["ann", "ann", "cy", "bob", "cy"]
    assert len(set(effects.all)) == 4


def test_a_step_that_is_retried_in_place_is_not_run_again_on_resuming(keys_once, effects, kill):
    @keys_once.step("mail", retry_on=TimeoutError)
    def mail() -> None:
        if faults:
            raise faults.pop()
        effects.add("mail")

    @keys_once.idempotent("checkout", key=str, on_crash="resume")
    def checkout(key: str) -> None:
        for _ in range(3):
            with suppress(TimeoutError):
                mail()
                break
        end()

    faults, end = [TimeoutError(), TimeoutError()], die
    kill(checkout, "k")
    faults, end = [], tuple
    checkout("k")
    assert effects.all == ["mail"]


def test_concurrent_steps_may_resume_in_another_order(keys_once, effects, kill):
    @keys_once.step("ship")
    async def ship(item: int) -> int:
        effects.add(item)
        return item * 10

    @keys_once.idempotent("order", key=str, on_crash="resume")
    async def order(key: str) -> list[int]:
        async def in_turn(item):
            await asyncio.to_thread(eventually, lambda: turns[0] == item)
            if item == fatal:
                await asyncio.to_thread(
                    eventually, lambda: [state for _, state in steps(keys_once)] == ["done"] * 2
                )
                die()
            turns.remove(item)
            return await ship(item)

        return await asyncio.gather(*map(in_turn, (1, 2, 3)))

    turns, fatal = [1, 2, 3], 3
    kill(lambda: asyncio.run(order("k")))
    turns, fatal = [3, 2, 1], None
    assert asyncio.run(order("k")) == [10, 20, 30]
    assert sorted(effects.all) == ["1", "2", "3"]


def test_work_that_fails_waits_for_the_steps_that_it_left_running(keys_once, effects):
    @keys_once.step("ship", retry_on=TimeoutError)
    async def ship(item: int) -> None:
        if item in failing:
            await second_began.wait()
            raise TimeoutError
        second_began.set()
        await work_failed.wait()
        effects.add(item)

    @keys_once.idempotent("order", key=str, on_crash="resume")
    async def order(key: str) -> None:
        try:
            await asyncio.gather(ship(1), ship(2))
        finally:
            work_failed.set()

    failing, second_began, work_failed = [1], asyncio.Event(), asyncio.Event()
    with pytest.raises(TimeoutError):
        asyncio.run(order("k"))
    failing = []
    asyncio.run(order("k"))
    assert effects.all == ["2", "1"]


def test_a_cancelled_step_leaves_its_work_unknown_rather_than_failed(keys_once):
    @keys_once.step("mail")
    async def mail() -> None:
        limit.reschedule(0)
        await asyncio.sleep(60)

    @keys_once.idempotent("order", key=str, on_crash="resume")
    async def order(key: str) -> None:
        nonlocal limit
        async with asyncio.timeout(None) as limit:
            await mail()

    limit = None
    with pytest.raises(TimeoutError):
        asyncio.run(order("k"))
    with pytest.raises(OutcomeUnknown, match="'mail'"):
        asyncio.run(order("k"))


def test_steps_may_hold_steps_and_run_on_threads(keys_once, effects, kill):
    mail = keys_once.step("mail")(effects.add)

    @keys_once.step("notify", on_crash="resume")
    def notify(who: str) -> None:
        mail("hello")
        end(who)

    @keys_once.idempotent("invite", key=str, on_crash="resume")
    def invite(key: str) -> None:
        with ThreadPoolExecutor(1) as pool:
            for who in ("ann", "bob"):
                pool.submit(contextvars.copy_context().run, notify, who).result()
        mail("hello")

    end = lambda who: who == "bob" and die()  # noqa: E731
    kill(invite, "k")
    end = str
    invite("k")
    assert effects.all == ["hello"] * 3
    names = ["notify", "notify > mail", "notify#2", "notify#2 > mail", "mail"]
    assert sorted(name for name, _ in steps(keys_once)) == sorted(names)


def test_a_step_outside_guarded_work_is_refused(keys_once):
    with pytest.raises(ConfigurationError, match="outside guarded work"):
        keys_once.step("mail")(lambda: None)()


@dataclasses.dataclass
class Declined(Exception):
    code: str
    amount: Decimal


class Stolen(Declined):
    def __init__(self, card):
        super().__init__("stolen", Decimal("9.90"))
        self.args, self.card, self.connection = ("Call the bank",), card, object()


def test_a_listed_exception_is_raised_again_with_its_plain_data(keys_once, kill):
    @keys_once.step("charge", reraise=Declined)
    def charge() -> None:
        raise Stolen("4242")

    @keys_once.idempotent("checkout", key=str, on_crash="resume", reraise=(Declined,))
    def checkout(key: str) -> None:
        try:
            charge()
        finally:
            end()

    end = die
    kill(checkout, "k")
    end = tuple
    for _ in range(2):
        with pytest.raises(Stolen, match="Call the bank") as caught:
            checkout("k")
        assert vars(caught.value) == {"code": "stolen", "amount": Decimal("9.90"), "card": "4242"}


def test_any_other_exception_is_named(keys_once):
    @keys_once.idempotent("checkout", key=str)
    def checkout(key: str) -> None:
        raise Stolen("4242")

    with pytest.raises(Stolen):
        checkout("k")
    with pytest.raises(PreviousAttemptFailed) as caught:
        checkout("k")
    assert caught.value.error_type == "Stolen"
