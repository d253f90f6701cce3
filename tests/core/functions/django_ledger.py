"""`once.atomic` in Django, as a program of its own because Django's settings are global."""

import os
import signal
import sys
from contextlib import suppress
from urllib.parse import urlsplit

import django
from django.conf import settings
from django.db import connection, connections, transaction

from onceward import KeyReused, Onceward

url = urlsplit(sys.argv[1])
database = {"ENGINE": "django.db.backends.sqlite3", "NAME": url.path[1:]}
if url.scheme == "postgresql":
    database |= {"HOST": url.hostname, "PORT": url.port, "USER": url.username}
    database["ENGINE"] = "django.db.backends.postgresql"
settings.configure(DATABASES={"default": database}, DEBUG=True)
django.setup()
once = Onceward(sys.argv[1])
committed = []


def add(amount):
    with connection.cursor() as cursor:
        cursor.execute("INSERT INTO ledger VALUES (%s)", [amount])
    transaction.on_commit(lambda: committed.append(amount))


def transfer(key, amount, using=connection):
    with once.atomic(using, "transfer", key=key, params=amount) as attempt:
        if not attempt.replayed:
            add(amount)
            attempt.result = amount
    assert attempt.result == amount
    return attempt.replayed


with transaction.atomic():
    add(1)
    with suppress(ValueError), once.atomic(connection, "transfer", key="a"):
        add(2)
        raise ValueError
    assert not transfer("a", 5)
assert committed == [1, 5]
assert transfer("a", 5, connections["default"])
with suppress(KeyReused):
    transfer("a", 6)

with suppress(ValueError), transaction.atomic():
    transfer("b", 7)
    raise ValueError
assert not transfer("b", 7)  # Outside atomic(), the block commits by itself.

for amount, commits in ((8, False), (9, True)):
    connection.close()
    if not (child := os.fork()):
        with transaction.atomic():
            transfer(amount, amount)
            if not commits:
                os.kill(os.getpid(), signal.SIGKILL)
        os.kill(os.getpid(), signal.SIGKILL)
    assert os.waitpid(child, 0)[1] == signal.SIGKILL
    assert transfer(amount, amount) == commits
