"""Who may sign what. Each name is a threat."""

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from cas.core.commits import NO_AUTHORITY, follow_chain, parse_commit, shorten_chain
from cas.core.errors import DamagedError
from cas.core.signing import fingerprint, sign

ROOT, HEIR, WRITER, ERASER, STRANGER = (Ed25519PrivateKey.from_private_bytes(bytes([n]) * 32) for n in range(5))
ID = bytes(32)


def entry(key, *roles):
    return {"public": key.public_key().public_bytes_raw(), "name": "k", "roles": list(roles)}


def print_of(key):
    return fingerprint(key.public_key().public_bytes_raw())


def commit(signer, **fields):
    return parse_commit(sign("commit", {"operation": "x", "time": 1, **fields}, signer))


KEYS = [entry(ROOT, "root"), entry(WRITER, "writer"), entry(ERASER, "eraser")]
FIRST = commit(ROOT, format=1, secret=ID, keys=KEYS)
AUTHORITY = NO_AUTHORITY.admit(FIRST)


def after(before, signer, **fields):
    return commit(signer, parent=before.id, authority=before.id, **fields)


@pytest.mark.parametrize(
    ("fields", "allowed"),
    [
        ({}, [ROOT, WRITER]),
        ({"erasure": ID}, [ROOT, ERASER]),
        ({"erasure": ID, "segments": [[ID, 1]]}, [ROOT]),
        ({"erasure": ID, "refs": {"snapshot/v1": ID}}, [ROOT]),
        ({"keys": [*KEYS, entry(STRANGER, "root")]}, [ROOT]),
    ],
)
def test_a_key_cannot_act_beyond_its_role(fields, allowed):
    for signer in (ROOT, WRITER, ERASER, STRANGER):
        if signer in allowed:
            assert AUTHORITY.admit(after(FIRST, signer, **fields)).roots == [print_of(ROOT)]
        else:
            with pytest.raises(DamagedError, match="does not hold"):
                AUTHORITY.admit(after(FIRST, signer, **fields))


def test_a_revoked_key_cannot_sign_under_the_old_list_or_the_new():
    revocation = after(FIRST, ROOT, keys=KEYS[:1])
    authority = AUTHORITY.admit(revocation)
    for named in (FIRST, revocation):
        with pytest.raises(DamagedError):
            authority.admit(commit(WRITER, parent=revocation.id, authority=named.id))


@pytest.mark.parametrize("keys", [[], [entry(HEIR, "root")], [entry(ROOT, "writer"), entry(HEIR, "root")]])
def test_a_root_cannot_hand_over_alone(keys):
    with pytest.raises(DamagedError, match="its own signer"):
        AUTHORITY.admit(after(FIRST, ROOT, keys=keys))


def test_listing_a_trusted_key_does_not_borrow_its_trust():
    forged = commit(STRANGER, format=1, secret=ID, keys=[entry(STRANGER, "root"), entry(ROOT, "root")])
    assert NO_AUTHORITY.admit(forged).roots == [print_of(STRANGER)]


def test_a_second_beginning_is_refused():
    with pytest.raises(DamagedError):
        AUTHORITY.admit(commit(ROOT, format=1, secret=ID, keys=KEYS, authority=FIRST.id))


@pytest.mark.parametrize(
    "fields",
    [
        {"keys": [*KEYS, entry(WRITER, "root")]},
        {"keys": [entry(ROOT)]},
        {"revokes": {"key": ID, "last_good": ID}},
        {"kept": {"root": ID, "list": ID, "count": 1}},
        {"surprise": 1},
    ],
)
def test_ambiguous_and_misplaced_fields_are_refused(fields):
    with pytest.raises(DamagedError, match="malformed field"):
        after(FIRST, WRITER, **fields)


def test_a_shortened_chain_links_every_root_and_admits_no_former_one():
    both = after(FIRST, ROOT, keys=[*KEYS, entry(HEIR, "root")])
    heir = after(both, HEIR, keys=[entry(HEIR, "root")])
    last = after(heir, HEIR, keys=[entry(HEIR, "root"), entry(WRITER, "writer")])
    assert shorten_chain([FIRST, both, heir, last]) == [both, last]
    assert follow_chain([both.data, last.data]).roots == [print_of(ROOT), print_of(HEIR)]
    comeback = after(last, ROOT, keys=KEYS)
    for chain in ([], [FIRST, last], [both, last, comeback], [both, last, last], [both, after(both, HEIR)]):
        with pytest.raises(DamagedError):
            follow_chain([each.data for each in chain])
