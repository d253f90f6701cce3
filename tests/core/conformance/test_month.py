"""The check of a whole month in `bench/month.py`, on few events."""

from bench import month


def test_a_closed_month_keeps_the_totals_that_it_had(once, capsys):
    month.check(month.Month(once), events=10_000)
    assert "are right" in capsys.readouterr().out
