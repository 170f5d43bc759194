"""A store's keys: adding, rotating and revoking them, and finding the commits that a revocation disowns.

A revocation names the last good commit. The key's later commits cannot be taken out of the history, so `verify`
reports them until a root vouches for them, which is the same revocation again with a later last good commit.
"""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from cas.core import merkle, refs
from cas.core.commits import ROLES, Commit, KeptList, ListedKey, Revocation, has_role
from cas.core.errors import DamagedError, InputError, RefusedError
from cas.core.ids import CommitId
from cas.core.signing import fingerprint
from cas.store import user_config
from cas.store.folder import Folder
from cas.store.store import Store
from cas.store.view import View, is_hex_id

_LONGEST_NAME = 100
_NAMED = 10  # commits named in one problem


@dataclass
class NewKey:
    key: str  # the fingerprint
    public: str  # what `add_key` takes
    path: str
    encrypted: bool


@dataclass
class Key:
    key: str
    name: str
    roles: list[str]
    public: str
    held: bool  # whether this user has the private key
    revoked: bool = False
    last_good: str | None = None
    disowned: list[str] = field(default_factory=list)  # its commits after the last good one


@dataclass
class KeyChange:
    commit: str
    key: Key
    replaced: str | None = None


def key_commits(view: View) -> list[Commit]:
    """Every commit that set a key list, oldest first."""
    commits, at = [], view.authority.commit
    while at:
        commits.append(view.folder.commit(at))
        at = commits[-1].content.get("authority")
    return commits[::-1]


def revocations(commits: Iterable[Commit]) -> dict[str, CommitId]:
    """Each revoked key's last good commit, given commits oldest first."""
    stated = (commit.content["revokes"] for commit in commits if "revokes" in commit.content)
    return {each["key"].hex(): each["last_good"] for each in stated}


def ancestry(folder: Folder, head: CommitId) -> dict[CommitId, Commit]:
    """A commit and all that it descends from, through joins too."""
    return {identity: folder.commit(identity) for identity in folder.ancestry(head)}


def _disowned(history: dict[CommitId, Commit], key: str, last_good: CommitId) -> list[Commit]:
    if last_good not in history:
        raise DamagedError(f"the revocation of key {key[:12]} names a commit that is not in the history")
    good, waiting = set(), [last_good]
    while waiting:
        if (at := waiting.pop()) not in good:
            good.add(at)
            waiting += history[at].parents
    return [commit for commit in history.values() if commit.signed.signer == key and commit.id not in good]


def revocation_problems(folder: Folder, commits: Sequence[Commit]) -> list[str]:
    """What `verify` reports of a history, given oldest first."""
    revoked, problems = revocations(commits), []
    history = ancestry(folder, commits[-1].id) if revoked else {}
    for key, last_good in revoked.items():
        if late := _disowned(history, key, last_good):
            named = ", ".join(f"{each.id.hex()[:12]} ({each.content['operation']})" for each in late[:_NAMED])
            problems.append(
                f"the revoked key {key[:12]} signed {len(late):,} commit(s) after its last good one,"
                f" {last_good.hex()[:12]}: {named}. Read them in `prov log`, take out what should not stand with"
                f" `prov remove`, then have a root run `prov key vouch {key[:12]}`"
            )
    return problems


def _keys(view: View) -> dict[str, Key]:
    commits, held = key_commits(view), user_config.held_keys()
    entries = {fingerprint(entry["public"]): entry for commit in commits for entry in commit.content["keys"]}
    keys = {
        key: Key(
            key, entry["name"], [*entry["roles"]], entry["public"].hex(), key in held, key not in view.authority.keys
        )
        for key, entry in entries.items()
    }
    revoked = {key: last_good for key, last_good in revocations(commits).items() if key in keys}
    history = ancestry(view.folder, view.head) if revoked else {}
    for key, last_good in revoked.items():
        keys[key].last_good = last_good.hex()
        keys[key].disowned = [commit.id.hex() for commit in _disowned(history, key, last_good)]
    return keys


def list_keys(store: Store) -> list[Key]:
    """Every key that the store has listed, oldest first."""
    return list(_keys(store.view()).values())


def _find_key(view: View, text: str) -> Key:
    keys = _keys(view).values()
    found = [key for key in keys if key.name == text or (is_hex_id(text) and key.key.startswith(text.lower()))]
    found = [key for key in found if not key.revoked] or found
    if len(found) != 1:
        fault = "names several keys" if found else "names no key of this store"
        raise InputError(f"{text!r} {fault}: give a fingerprint from `prov key list`")
    return found[0]


def _find_commit(view: View, text: str) -> CommitId:
    found = [each for each in view.commits if is_hex_id(text) and each.hex().startswith(text.lower())]
    if len(found) != 1:
        raise InputError(f"{text!r} does not name one commit of this store: `prov log` lists them")
    return found[0]


def _described(key: str, public: bytes) -> NewKey:
    return NewKey(key, public.hex(), str(user_config.key_path(key)), user_config.is_encrypted(key))


def new_key(*, passphrase: str | None = None) -> NewKey:
    """Make a key for this user. It can sign nothing until a root adds its public half to a store."""
    public = user_config.create_key(passphrase).public_key().public_bytes_raw()
    return _described(fingerprint(public), public)


def set_passphrase(key: str | None, passphrase: str) -> NewKey:
    """Encrypt one of this user's keys anew; with an empty passphrase, not at all. None means the only key."""
    found = [each for each in user_config.held_keys() if each.startswith((key or "").lower())]
    if len(found) != 1:
        held = ", ".join(each[:12] for each in user_config.held_keys()) or "none"
        raise InputError(f"give the fingerprint of one key in {user_config.home() / 'keys'} (it holds: {held})")
    private = user_config.load_key(found[0])
    return _described(user_config.save_key(private, os.fsencode(passphrase)), private.public_key().public_bytes_raw())


def _kept(view: View, keys: list[ListedKey], revokes: Revocation | None) -> list[CommitId]:
    """The snapshots' commits that stay good although their signers are gone. Proofs show a place in this list."""
    listed = {fingerprint(entry["public"]) for entry in keys}
    revoked = revocations(key_commits(view)) | ({revokes["key"].hex(): revokes["last_good"]} if revokes else {})
    history = ancestry(view.folder, view.head) if revoked else {}
    late = {commit.id for key, last_good in revoked.items() for commit in _disowned(history, key, last_good)}
    made = {view.commits[view.refs[refs.SNAPSHOT / name].commit] for name in view.ref_names(refs.SNAPSHOT)}
    return sorted(each for each in made - late if each in history and history[each].signed.signer not in listed)


def _commit_keys(
    store: Store,
    seen: View,
    keys: list[ListedKey],
    message: str,
    revokes: Revocation | None = None,
    signer: str | None = None,
) -> bytes:
    with store.transaction() as transaction:
        if transaction.authority.commit != seen.authority.commit:
            raise RefusedError("another command changed the keys meanwhile: see `prov key list`, then try again")
        transaction.fields = {"keys": keys}
        if revokes:
            transaction.fields["revokes"] = revokes = {**revokes, "last_good": revokes["last_good"] or transaction.head}
        if kept := _kept(transaction, keys, revokes):
            listing = transaction.put_object(KeptList(commits=kept))
            transaction.fields["kept"] = {"root": merkle.root(kept), "count": len(kept), "list": listing}
        return transaction.commit("key", message, signer=signer)


def _change(store: Store, commit: bytes, key: str, replaced: str | None = None) -> KeyChange:
    return KeyChange(commit.hex(), _keys(store.view())[key], replaced)


def add_key(store: Store, public: str, *, name: str, roles: Sequence[str] = ("writer",)) -> KeyChange:
    """Let a key sign. `public` is what `new_key` gave its holder. The name is signed, and so cannot be erased."""
    public = public.strip().lower()
    if len(public) != 64 or not is_hex_id(public):
        raise InputError(f"{public!r} is not a public key: give the 64 hex digits that `prov key new` printed")
    if not roles or not set(roles) <= set(ROLES):
        raise InputError(f"give one or more of the roles {', '.join(ROLES)}")
    if not 0 < len(name) <= _LONGEST_NAME or not name.isprintable():
        raise InputError(f"{name!r} cannot name a key: use up to {_LONGEST_NAME} printable characters")
    view, key = store.writable_view("root"), fingerprint(bytes.fromhex(public))
    known = _keys(view)
    if public in known or public in user_config.held_keys():
        raise InputError(f"{public[:12]} is a fingerprint: give the public key, which `prov key new` printed with it")
    if key in known:
        state = "was revoked" if known[key].revoked else "is listed already"
        raise RefusedError(f"the key {key[:12]} {state}: make another with `prov key new`")
    if any(entry["name"] == name for entry in view.authority.keys.values()):
        raise RefusedError(f"a key is named {name} already: choose another name, or run `prov key rotate`")
    entry = ListedKey(public=bytes.fromhex(public), name=name, roles=[role for role in ROLES if role in roles])
    message = f"Add the key {key[:12]} as {' and '.join(entry['roles'])}"
    return _change(store, _commit_keys(store, view, [*view.authority.keys.values(), entry], message), key)


def _revocation(view: View, key: str, last_good: str | None) -> Revocation:
    """With no commit named, `_commit_keys` fills in the head that it finds under the lock."""
    return {"key": bytes.fromhex(key), "last_good": _find_commit(view, last_good) if last_good else CommitId(b"")}


def _others(view: View, key: str) -> dict[str, ListedKey]:
    return {other: entry for other, entry in view.authority.keys.items() if other != key}


def revoke_key(store: Store, key: str, *, last_good: str | None = None) -> KeyChange:
    """End a key's authority. Its commits after `last_good` (default: the head) are disowned."""
    view = store.writable_view("root")
    found = _find_key(view, key)
    if found.revoked and last_good is None:
        raise RefusedError(f"the key {found.key[:12]} is revoked already: --last-good moves its last good commit")
    others = _others(view, found.key)
    if not any(has_role(entry, "root") for entry in others.values()):
        raise RefusedError("the last root key cannot be revoked: replace it with `prov key rotate`")
    signer = user_config.choose_signer(view.authority._replace(keys=others), "root")
    revokes = _revocation(view, found.key, last_good)
    commit = _commit_keys(store, view, list(others.values()), f"Revoke the key {found.key[:12]}", revokes, signer)
    return _change(store, commit, found.key)


def vouch(store: Store, key: str, *, through: str | None = None) -> KeyChange:
    """Accept a revoked key's disowned commits, up to `through` (default: all of them). The key stays revoked."""
    view = store.writable_view("root")
    wanted = [each for each in _keys(view).values() if each.disowned and each.name == key]
    found = wanted[0] if len(wanted) == 1 else _find_key(view, key)
    if not found.disowned:
        raise RefusedError(f"the key {found.key[:12]} has no disowned commit to vouch for")
    last_good = _find_commit(view, through) if through else view.head
    if len(_disowned(ancestry(view.folder, view.head), found.key, last_good)) >= len(found.disowned):
        raise RefusedError(f"no disowned commit lies at or before {through}: `prov key list` shows them")
    revokes = Revocation(key=bytes.fromhex(found.key), last_good=last_good)
    message = f"Vouch for the commits of key {found.key[:12]} through {last_good.hex()[:12]}"
    return _change(store, _commit_keys(store, view, list(view.authority.keys.values()), message, revokes), found.key)


def rotate_key(
    store: Store, key: str | None = None, *, last_good: str | None = None, passphrase: str | None = None
) -> KeyChange:
    """Replace a key (default: this user's root) by a new one of the same name and roles, which this user keeps.

    Unless `passphrase` is given, the new key has that of the root key that signs.
    A root takes two commits: the old key lists the new, then the new revokes the old. A second call finishes the job.
    """
    view = store.writable_view("root")
    keys, held = view.authority.keys, user_config.held_keys()
    begun = {entry["replaces"].hex(): new for new, entry in keys.items() if "replaces" in entry and new in held}
    begun = {old: new for old, new in begun.items() if old in keys}
    named = [old for old in begun if key in (None, keys[old]["name"])]
    old = named[0] if named else _find_key(view, key).key if key else user_config.choose_signer(view.authority, "root")
    if old not in keys:
        raise RefusedError(f"the key {old[:12]} is revoked: add another with `prov key add`")
    revokes = _revocation(view, old, last_good)
    is_root = has_role(keys[old], "root")
    if (new := begun.get(old)) is None:
        signer = user_config.choose_signer(view.authority, "root")
        user_config.load_key(signer)  # first, so that a wrong passphrase leaves no stray key
        passphrase = user_config.typed_passphrase(signer) if passphrase is None else passphrase
        public = user_config.create_key(passphrase).public_key().public_bytes_raw()
        new, entry = fingerprint(public), ListedKey(public=public, name=keys[old]["name"], roles=keys[old]["roles"])
        if not is_root:
            listed = [*_others(view, old).values(), entry]
            commit = _commit_keys(store, view, listed, f"Replace the key {old[:12]} by {new[:12]}", revokes)
            return _change(store, commit, new, old)
        listed = [*keys.values(), {**entry, "replaces": bytes.fromhex(old)}]
        _commit_keys(store, view, listed, f"Add the root key {new[:12]}", signer=signer)
        view = store.view()
    user_config.trust(new)
    listed = [
        ListedKey(public=each["public"], name=each["name"], roles=each["roles"]) for each in _others(view, old).values()
    ]
    commit = _commit_keys(store, view, listed, f"Replace the root key {old[:12]} by {new[:12]}", revokes, new)
    return _change(store, commit, new, old)
