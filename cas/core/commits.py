"""Commits, and the rule for who may sign one: its authority comes from its parent's key list."""

from collections.abc import Callable
from typing import Any, NamedTuple

from cas.core.encoding import FORMAT_VERSION, Object, commit_id
from cas.core.errors import DamagedError, RefusedError
from cas.core.signing import Signed, fingerprint, open_signed

ROLES = ("root", "writer", "eraser")


def _is_id(value: object) -> bool:
    return isinstance(value, bytes) and len(value) == 32


def _are_ids(value: object) -> bool:
    return isinstance(value, list) and all(map(_is_id, value))


def _is_segment(value: Any) -> bool:
    return isinstance(value, list) and len(value) == 2 and _is_id(value[0]) and type(value[1]) is int


def _is_key(value: Any) -> bool:
    match value:
        case {"public": bytes(), "name": str(), "roles": list(roles)}:
            return all(role in ROLES for role in roles)
    return False


_FIELDS: dict[str, Callable[[Any], bool]] = {
    "operation": lambda value: isinstance(value, str),
    "time": lambda value: type(value) is int and 0 <= value < 2**57,
    "format": lambda value: type(value) is int,
    "secret": _is_id,
    "parent": _is_id,
    "joins": _is_id,
    "authority": _is_id,
    "note": _is_id,
    "changes": _is_id,
    "erasure": _is_id,
    "blobs": _are_ids,
    "objects": _are_ids,
    "tries": _are_ids,
    "segments": lambda value: isinstance(value, list) and all(map(_is_segment, value)),
    "refs": lambda value: (
        isinstance(value, dict) and all(isinstance(name, str) and _is_id(to) for name, to in value.items())
    ),
    "keys": lambda value: isinstance(value, list) and all(map(_is_key, value)),
}


class Commit(NamedTuple):
    id: bytes
    data: bytes
    signed: Signed

    @property
    def content(self) -> Object:
        return self.signed.content

    @property
    def parent(self) -> bytes | None:
        return self.content.get("parent")

    @property
    def name(self) -> str:
        return f"commit {self.id.hex()[:12]}"


def parse_commit(data: bytes) -> Commit:
    identity = commit_id(data)
    commit = Commit(identity, data, open_signed("commit", data, f"commit {identity.hex()[:12]}"))
    version = commit.content.get("format", FORMAT_VERSION)
    if version != FORMAT_VERSION:
        raise RefusedError(f"the store has format {version!r}, and this prov reads {FORMAT_VERSION}: upgrade prov")
    required = ("operation", "time", *(("authority",) if commit.parent else ("format", "secret", "keys")))
    for field in (*required, *commit.content):
        if field not in _FIELDS or not _FIELDS[field](commit.content.get(field)):
            raise DamagedError(f"{commit.name} has a missing or malformed field {field!r}")
    return commit


def role_needed(content: Object) -> str:
    """It follows from what a commit does, never from what it calls itself."""
    return "root" if "keys" in content else "eraser" if "erasure" in content else "writer"


def has_role(key: Object, role: str) -> bool:
    return role in key["roles"] or "root" in key["roles"]


class Authority(NamedTuple):
    """The key list in force."""

    commit: bytes | None  # the commit that set it
    keys: dict[str, Object]  # by fingerprint
    roots: list[str]  # every root key so far, oldest first

    def admit(self, commit: Commit) -> "Authority":
        """Check a commit's signature and role, and return the authority that holds after it."""
        listed = {fingerprint(key["public"]): key for key in commit.content.get("keys", ())}
        signer = commit.signed.signer
        key = (self.keys if self.commit else listed).get(signer)
        role = role_needed(commit.content)
        if commit.content.get("authority") != self.commit:
            raise DamagedError(f"{commit.name} names another key list than the one in force")
        if key is None or not has_role(key, role):
            raise DamagedError(f"{commit.name} is signed by {signer[:12]}, which does not hold the {role} role")
        if not commit.signed.is_signed_by(key["public"]):
            raise DamagedError(f"{commit.name} has a bad signature")
        if "keys" not in commit.content:
            return self
        # A key counts as a root only once it has signed as one: anyone can list a stranger's public key.
        return Authority(commit.id, listed, self.roots if signer in self.roots else [*self.roots, signer])


NO_AUTHORITY = Authority(None, {}, [])
