"""The record of changes, page by page."""

import pytest


@pytest.mark.parametrize("subject", [None, "order-1"])
def test_pages_give_each_change_once_while_more_are_made(keys_once, subject):
    @keys_once.idempotent("pay", key=lambda order: order)
    def pay(order):
        raise RuntimeError

    def change(why):
        with pytest.raises(RuntimeError):
            pay("order-1")
        keys_once.keys.release("order-1", why=why)

    for number in range(5):
        change(str(number))
    pages = [keys_once.changes.list(subject, 2)]
    while pages[-1].next:
        change("later")
        pages.append(keys_once.changes.list(subject, 2, after=pages[-1].next))
    assert [[change.why for change in page] for page in pages] == [["4", "3"], ["2", "1"], ["0"]]
