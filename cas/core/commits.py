"""Commits, and the rule for who may sign one: its authority comes from its parent's key list."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, NamedTuple, NotRequired, Required, TypedDict, cast, get_args

from cas.core.encoding import FORMAT_VERSION, commit_id
from cas.core.errors import DamagedError, RefusedError
from cas.core.ids import BlobId, CommitId, Digest, NoteId, ObjectId, SegmentRoot, TrieRoot
from cas.core.recipes import StoredSet
from cas.core.records import Count
from cas.core.schema import Fits, MisfitError, Needs, check
from cas.core.signing import Signed, fingerprint, open_signed
from cas.core.vocabulary import Basis

Role = Literal["root", "writer", "eraser"]
ROLES: tuple[Role, ...] = get_args(Role)


class ListedKey(TypedDict):
    public: Digest
    name: str
    roles: Annotated[list[Role], lambda roles, _: roles]
    replaces: NotRequired[Digest]  # a root that this one is about to revoke


class Revocation(TypedDict):
    key: Digest
    last_good: CommitId


class KeptList(TypedDict):
    commits: list[CommitId]


class KeptCommits(TypedDict):
    root: Digest
    count: int
    list: ObjectId[KeptList]


class CommitNote(TypedDict, total=False):
    message: str
    files: list[str]
    refused: dict[str, Count]  # of an add: the records that it left out, by reason, and the damage that it met
    damaged: list[Any]
    amended: dict[str, str]  # of a pin: the values that it replaced
    actor: str  # for whom a server acted, with their role and token
    role: str
    token: str
    dataset: str
    sources: list[str]
    where: str
    reverts: str
    conflicts: list[str]
    documents: Count  # of a review, with its domain and kind
    domain: str
    kind: str
    reason: str | None  # of a restore, with how many values it took out of each rule
    narrowed: dict[str, Count]
    task: str  # of a case
    done: bool


class StatedVerdict(TypedDict):
    value: str
    basis: Basis
    set: StoredSet


class Change(TypedDict, total=False):
    """An edit of a named set, or a finding."""

    group: Annotated[str, Needs(("name", "add", "remove"))]
    name: str
    add: StoredSet
    remove: StoredSet
    signal: Annotated[str, Needs(("verdicts",))]
    verdicts: Annotated[list[StatedVerdict], Needs(("signal",))]
    clear: StoredSet
    agent: str | None
    evaluator: str
    evidence: StoredSet
    reverts: bool


class Changes(TypedDict):
    changes: list[Annotated[dict[str, Any], Fits(Change), lambda change, _: "group" in change or "signal" in change]]


class Erasure(TypedDict):
    set: StoredSet
    blobs: list[tuple[BlobId, BlobId | None]]  # each with its redacted copy


class CommitContent(TypedDict, total=False):
    operation: Required[str]
    time: Required[Annotated[int, lambda time, _: 0 <= time < 2**57]]
    format: int
    secret: Digest
    parent: Annotated[CommitId, Needs(("authority",))]
    joins: CommitId
    authority: CommitId
    note: NoteId[CommitNote]
    changes: ObjectId[Changes]
    erasure: ObjectId[Erasure]
    blobs: list[BlobId]
    objects: list[ObjectId[Any]]
    tries: list[TrieRoot]
    segments: list[tuple[SegmentRoot, int]]
    refs: dict[str, ObjectId[Any]]
    keys: Annotated[list[ListedKey], lambda keys, _: len({key["public"] for key in keys}) == len(keys)]
    revokes: Annotated[Revocation, Needs(("keys",))]  # so that only a root can state these two
    kept: Annotated[KeptCommits, Needs(("keys",))]


class Commit(NamedTuple):
    id: CommitId
    data: bytes
    signed: Signed

    @property
    def content(self) -> CommitContent:
        return cast(CommitContent, self.signed.content)

    @property
    def parent(self) -> CommitId | None:
        return self.content.get("parent")

    @property
    def parents(self) -> list[CommitId]:
        """The first parent, then the head that a join names."""
        return [each for each in (self.parent, self.content.get("joins")) if each]

    @property
    def name(self) -> str:
        return f"commit {self.id.hex()[:12]}"


def parse_commit(data: bytes) -> Commit:
    identity = commit_id(data)
    commit = Commit(identity, data, open_signed("commit", data, f"commit {identity.hex()[:12]}"))
    version = commit.content.get("format", FORMAT_VERSION)
    if version not in range(1, FORMAT_VERSION + 1):
        raise RefusedError(
            f"the store has format {version!r}, and this prov reads up to {FORMAT_VERSION}: upgrade prov"
        )
    try:
        check(commit.content, CommitContent)
        if unknown := commit.content.keys() - CommitContent.__annotations__:
            raise MisfitError(f"has the unknown field {min(map(repr, unknown))}")
        if not (commit.parent or commit.content.keys() >= {"format", "secret", "keys"}):
            raise MisfitError("lacks a parent, or else format, secret and keys")
    except MisfitError as misfit:
        raise DamagedError(f"{commit.name} has a missing or malformed field: {misfit}") from None
    return commit


def role_needed(content: CommitContent) -> str:
    """It follows from what a commit does, never from what it calls itself. A `+` joins roles that are both needed."""
    if "keys" in content:
        return "root"
    if "erasure" not in content:
        return "writer"
    # Otherwise an eraser could add data by erasing something in the same commit.
    adds = "segments" in content or any(name.startswith("snapshot/") for name in content.get("refs", ()))
    return "writer+eraser" if adds else "eraser"


def has_role(key: ListedKey, role: str) -> bool:
    return "root" in key["roles"] or all(each in key["roles"] for each in role.split("+"))


def _check_signer(keys: dict[str, ListedKey], signed: Signed, role: str, what: str) -> None:
    key = keys.get(signed.signer)
    if key is None or not has_role(key, role):
        raise DamagedError(f"{what} is signed by {signed.signer[:12]}, which does not hold the {role} role")
    if not signed.is_signed_by(key["public"]):
        raise DamagedError(f"{what} has a bad signature")


class Authority(NamedTuple):
    """The key list in force."""

    commit: CommitId | None  # the commit that set it
    keys: dict[str, ListedKey]  # by fingerprint
    roots: list[str]  # every key that has signed a key list; the last signed this one

    def check(self, signed: Signed, role: str, what: str) -> None:
        _check_signer(self.keys, signed, role, what)

    def admit(self, commit: Commit) -> "Authority":
        """Check the next commit of a history, and return the authority that holds after it."""
        if commit.content.get("authority") != self.commit or (commit.parent is None) != (self.commit is None):
            raise DamagedError(f"{commit.name} names another key list than the one in force")
        if "keys" in commit.content:
            return self._succeed(commit)
        self.check(commit.signed, role_needed(commit.content), commit.name)
        return self

    def _succeed(self, commit: Commit) -> "Authority":
        """The signer of a key list is a root before it and in it.

        So a store always has a root that has shown its private key, and replacing a root takes the old and the new.
        """
        listed = {fingerprint(key["public"]): key for key in commit.content.get("keys", ())}
        signer = commit.signed.signer
        _check_signer(self.keys if self.commit else listed, commit.signed, "root", commit.name)
        if signer not in listed or not has_role(listed[signer], "root"):
            raise DamagedError(f"{commit.name} takes the root role from its own signer, which only another root may do")
        if "revokes" in commit.content and commit.content["revokes"]["key"].hex() in listed:
            raise DamagedError(f"{commit.name} lists the key that it revokes")
        # A key counts as a root only once it has signed as one: anyone can list a stranger's public key.
        return Authority(commit.id, listed, [*(root for root in self.roots if root != signer), signer])


NO_AUTHORITY = Authority(None, {}, [])


def shorten_chain(commits: Sequence[Commit]) -> list[Commit]:
    """Of the key lists that one root signed in a row, the last says all that an outsider needs."""
    following = [commit.signed.signer for commit in commits[1:]]
    return [each for each, signer in zip(commits, [*following, None], strict=True) if each.signed.signer != signer]


def follow_chain(chain: Sequence[bytes]) -> Authority:
    """Check a shortened chain: each list is signed by a root of the one before. Trusting a root is the caller's part.

    Leaving lists out gives a revoked root nothing, since it could as well cut the chain before its revocation.
    """
    authority = NO_AUTHORITY
    for commit in map(parse_commit, chain):
        if authority.roots[-1:] == [commit.signed.signer]:
            raise DamagedError("the key chain has a commit to spare")
        authority = authority._succeed(commit)
    if not chain:
        raise DamagedError("the key chain is empty")
    return authority
