"""Bearer tokens, on every store."""

import asyncio
from hashlib import sha256

import pytest

from onceward import Onceward
from onceward._base.errors import InvalidInput, NotFound


def test_a_secret_names_its_token_and_org(once):
    token, secret = once.org("acme").tokens.create("ci\0🙂")
    assert (token.org, token.name) == ("acme", "ci\0🙂")
    assert once.tokens.authenticate(secret) == token
    for wrong in (secret[:-1], secret.upper(), token.id, "", "\0", "\ud800"):
        assert once.tokens.authenticate(wrong) is None


def test_a_revocation_is_seen_at_once_by_other_connections(url, once):
    token, secret = once.tokens.create()
    with Onceward(url) as elsewhere:
        assert elsewhere.tokens.authenticate(secret) == token
        once.tokens.revoke(token.id)
        assert elsewhere.tokens.authenticate(secret) is None
    assert once.tokens.list()[0].revoked_at


def test_an_org_lists_and_revokes_only_its_own(once):
    ours, secret = once.tokens.create()
    other = once.org("other").tokens
    theirs, _ = other.create()
    assert other.list() == [theirs]
    assert {token.id for token in once.tokens.list(all_orgs=True)} == {ours.id, theirs.id}
    for id in (ours.id, "\0"):
        with pytest.raises(NotFound):
            other.revoke(id)
    assert once.tokens.authenticate(secret) == ours


def test_a_name_is_checked(once):
    with pytest.raises(InvalidInput, match="name must have"):
        once.tokens.create("")
    with pytest.raises(InvalidInput, match="org's name"):
        once.org("a b")


def test_only_the_hash_reaches_the_disk(sqlite_url, tmp_path):
    with Onceward(sqlite_url) as once:
        _, secret = once.tokens.create()
    stored = b"".join(file.read_bytes() for file in tmp_path.iterdir())
    assert sha256(secret.encode()).digest() in stored
    assert secret.encode() not in stored


@pytest.mark.anyio
async def test_async_callers_who_share_a_lookup_each_get_their_own_token(once):
    made = await asyncio.gather(*(once.org(f"org{n}").tokens.create.aio() for n in range(10)))
    asked = [*made, (None, "wrong"), *made]
    found = await asyncio.gather(*(once.tokens.authenticate.aio(secret) for _, secret in asked))
    assert found == [token for token, _ in asked]


def test_scopes_are_checked_and_are_admin_by_default(once):
    assert once.tokens.create()[0].scopes == ["admin"]
    assert once.tokens.create(scopes=["read", "ingest", "read"])[0].scopes == ["ingest", "read"]
    for scopes in ([], ["write"], "read", None):
        with pytest.raises(InvalidInput, match="one or more of ingest"):
            once.tokens.create(scopes=scopes)
    first = once.tokens.list(limit=1)
    assert [*first, *once.tokens.list(after=first.next)] == once.tokens.list()
