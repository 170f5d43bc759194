"""Checking proofs and checkpoints, with no store and no I/O. docs/format.md gives the bytes.

Every byte of a proof is either under a signature or fixed by what is, and only one encoding is accepted. Whether
the root key is one to trust is the caller's question.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Annotated, NamedTuple, TypedDict, TypeVar

from cas.core import merkle, trie
from cas.core.commits import NO_AUTHORITY, Authority, Commit, follow_chain, parse_commit, role_needed
from cas.core.encoding import MALFORMED, decode, encode, object_id, record_id
from cas.core.errors import DamagedError, InputError
from cas.core.ids import CommitId, RecordId
from cas.core.records import Origin, Record
from cas.core.refs import RosterShape, SnapshotContent
from cas.core.roster import COVERED, MARKS_PER_GROUP, MEMBER, marks_id, row_id
from cas.core.schema import MisfitError, check
from cas.core.urls import NORMALISATION_VERSION, is_normal, normal_domain, split_url

PROOF, CHECKPOINT = "prov proof 1", "prov checkpoint 1"
MOST_RECORDS = 64
# Why a lineage may have gaps. That there is a gap is checked; the reason is the prover's word.
GAPS = {
    "erased": "a record was erased",
    "links": "a record's headers or tags name other URLs",
    "long": "a record was left out to keep the proof small",
    "masked": "a record's digest could confirm a guess at personal data that was masked",
    "merged": "the text was merged with another document's",
    "private": "a record holds metadata, a local path or a step's own notes",
    "redirect": "the URL redirects to a page that the snapshot holds",
    "removed": "a removal rule covers a record",
}


class ShownRecord(TypedDict):
    data: bytes
    origin: list[bytes]
    position: int
    path: list[bytes]
    marks: bytes
    marks_path: list[bytes]
    row: tuple[bytes, int, CommitId, int, bytes]
    index: int
    row_path: list[bytes]


class ProofFile(TypedDict):
    format: str
    chain: list[bytes]
    commit: bytes
    kept: list[tuple[int, list[bytes]]]
    snapshot: bytes
    kind: str
    value: str
    key: bytes
    present: bool
    bucket: bytes
    path: list[bytes]
    records: list[Annotated[ShownRecord, lambda shown, _: len(shown) == len(ShownRecord.__annotations__)]]
    gaps: list[str]


class CheckpointFile(TypedDict):
    format: str
    chain: list[bytes]
    commit: bytes
    timestamp: list[bytes]


File = TypeVar("File", ProofFile, CheckpointFile)


class Placed(NamedTuple):
    """A record that is proven to be one that the snapshot covers."""

    id: RecordId
    record: Record
    origin: Origin  # its source or step; empty if not shown
    is_member: bool
    commit: CommitId
    time: int  # the commit's


class Proof(NamedTuple):
    authority: Authority
    commit: Commit
    snapshot_id: bytes
    snapshot: SnapshotContent
    kind: str
    value: str
    present: bool
    records: list[Placed]  # children before their parents
    gaps: list[str]


class Head(NamedTuple):
    """A checkpoint's content."""

    authority: Authority
    key_commits: list[Commit]
    commit: Commit
    timestamp: bytes | None


def _open(data: bytes, declared: type[File], form: str) -> File:
    """Only one encoding is accepted, with no field to spare."""
    value: File = decode(data, "the file")
    with suppress(MisfitError):
        check(value, declared)
        if len(value) == len(declared.__annotations__) and value["format"] == form and encode(value) == data:
            return value
    raise DamagedError(f"the file is not a {form.split()[1]} in the format '{form}', or was changed")


def _require(holds: object, fault: str) -> None:
    if not holds:
        raise DamagedError(fault)


def key_of(kind: str, value: str) -> bytes:
    if kind == "hash":
        return trie.body_key(bytes.fromhex(value))
    return trie.name_key(kind, value)


def normal_form(kind: str, value: str, version: int) -> str:
    if kind == "hash":
        value = value.strip().lower()
        if len(value) != 64 or value.strip("0123456789abcdef"):
            raise InputError(f"{value!r} is not a body's digest: give all 64 hex digits, as `b3sum` prints them")
        return value
    return normal_domain(value) if kind == "domain" else split_url(value, version)[1]


def is_no_address(value: str) -> bool:
    """Format 1 proved any text absent. Such a proof still checks, and is said to show nothing."""
    return not re.match(r"(?:[a-zA-Z][\w+.-]*://)?(?:[^/\s]*@)?(?:[\w.-]+|\[[\w:]+\])(?::\d{0,4})?(?:[/?#]|$)", value)


def has_key(record: Record, key: bytes) -> bool:
    versions = range(1, NORMALISATION_VERSION + 1) if "url" in record else ()
    by_url = any(trie.name_key("url", split_url(record["url"], version)[1]) == key for version in versions)
    return by_url or ("body" in record and trie.body_key(record["body"]) == key)


def related(line: Sequence[tuple[RecordId, Record]], key: bytes) -> list[bool]:
    """Which of these records (with their ids) have the key, share a URL with one that does, or are linked to such."""
    urls = {record["url"] for _, record in line if "url" in record and has_key(record, key)}
    about = [has_key(record, key) or record.get("url") in urls for _, record in line]
    links = [at for at in range(len(line) - 1) if line[at + 1][0] in line[at][1].get("parents", ())]
    for at in (*links, *reversed(links)):
        about[at] = about[at + 1] = about[at] or about[at + 1]
    return about


def is_whole(line: Sequence[tuple[RecordId, Record]], starts_at_member: bool) -> bool:
    """Whether a line leads from a member, or the drop of a duplicate, by parent ids to a fetch or an import."""
    return (
        bool(line)
        and (starts_at_member or "survivor" in line[0][1])
        and all(parent in child.get("parents", ()) for (_, child), (parent, _) in pairwise(line))
        and "parents" not in line[-1][1]
    )


def _check_commit(proof: ProofFile, authority: Authority) -> Commit:
    """The newest key list decides, so a revoked key cannot sign a snapshot afterwards and date it back."""
    commit = parse_commit(proof["commit"])
    if commit.signed.signer in authority.keys or not proof["kept"]:
        _require(not proof["kept"], "the proof has a path to spare")
        authority.check(commit.signed, role_needed(commit.content), commit.name)
        return commit
    ((index, path),) = proof["kept"]
    kept = parse_commit(proof["chain"][-1]).content.get("kept")
    _require(
        kept and merkle.check_inclusion(commit.id, index, kept["count"], path, kept["root"]),
        f"{commit.name} is signed by a revoked key, and is not among the commits that the root kept",
    )
    return commit


def _check_record(shown: ShownRecord, roster: RosterShape) -> Placed:
    identity, position = record_id(shown["data"]), shown["position"]
    root, count, commit, time, marks_root = shown["row"]
    (group, slot), groups = divmod(position, MARKS_PER_GROUP), -(-count // MARKS_PER_GROUP)
    _require(
        merkle.check_inclusion(row_id(shown["row"]), shown["index"], roster["count"], shown["row_path"], roster["root"])
        and merkle.check_inclusion(identity, position, count, shown["path"], root)
        and merkle.check_inclusion(marks_id(shown["marks"]), group, groups, shown["marks_path"], marks_root)
        and shown["marks"][slot] in (COVERED, MEMBER),
        f"record {identity.hex()[:12]} is not shown to belong to the snapshot",
    )
    record = decode(shown["data"], "a record")
    _require(list(map(object_id, shown["origin"])) in ([], [record["origin"]]), "a record comes with another's origin")
    origin: Origin = decode(shown["origin"][0], "an origin") if shown["origin"] else {}
    return Placed(identity, record, origin, shown["marks"][slot] == MEMBER, commit, time)


def _check_lineage(proof: ProofFile, roster: RosterShape) -> list[Placed]:
    if not proof["present"] or proof["kind"] == "domain":
        _require(not proof["records"] and not proof["gaps"], "the proof has a lineage to spare")
        return []
    _require(len(proof["records"]) <= MOST_RECORDS, f"the lineage is past the limit of {MOST_RECORDS} records")
    records = [_check_record(shown, roster) for shown in proof["records"]]
    line = [(each.id, each.record) for each in records]
    _require(len(dict(line)) == len(line) and all(related(line, proof["key"])), "the lineage has a record to spare")
    _require(proof["gaps"] == sorted(GAPS.keys() & proof["gaps"]), "the proof gives an unknown reason for a gap")
    whole = is_whole(line, bool(records) and records[0].is_member)
    _require(whole != bool(proof["gaps"]), "the lineage does not have the gaps that the proof states")
    return records


def _check_proof(proof: ProofFile) -> Proof:
    authority = follow_chain(proof["chain"])
    commit = _check_commit(proof, authority)
    identity, snapshot = object_id(proof["snapshot"]), decode(proof["snapshot"], "the snapshot")
    signed = commit.content.get("refs", {}).get(f"snapshot/{snapshot['name']}")
    _require(signed == identity, f"{commit.name} does not sign this snapshot")
    kind, value, shape = proof["kind"], proof["value"], snapshot["trie"]
    _require(key_of(kind, value) == proof["key"], "the proof's key is not that of its value")
    found = trie.check_path(proof["key"], proof["bucket"], proof["path"], shape["depth"], shape["root"])
    _require(found is not None, "the path does not lead to the snapshot's signed root")
    _require(found == proof["present"], "the path shows the opposite of what the proof states")
    _require(kind in ("url", "domain", "hash"), "the proof is of an unknown kind")
    if kind == "hash":
        _require(re.fullmatch("[0-9a-f]{64}", value), f"{value!r} is not in normal form")
    elif not found:  # any other spelling of a URL that is there would be found absent
        version = shape["normalisation"]
        _require(version in range(1, NORMALISATION_VERSION + 1), "it needs another version of prov")
        well_formed = is_normal(kind, value, version) or (version == 1 and is_no_address(value))
        _require(well_formed, f"{value!r} is not in normal form, so its absence shows nothing")
    records = _check_lineage(proof, snapshot["roster"])
    return Proof(authority, commit, identity, snapshot, kind, value, proof["present"], records, proof["gaps"])


def check_proof(data: bytes) -> Proof:
    try:
        return _check_proof(_open(data, ProofFile, PROOF))
    except (InputError, *MALFORMED) as error:
        raise DamagedError(f"the proof is malformed ({error})") from error


def check_checkpoint(data: bytes) -> Head:
    """Its chain is whole, not shortened, so that it also tells of every revocation."""
    checkpoint = _open(data, CheckpointFile, CHECKPOINT)
    _require(checkpoint["chain"] and len(checkpoint["timestamp"]) <= 1, "the checkpoint is malformed")
    key_commits, head = list(map(parse_commit, checkpoint["chain"])), parse_commit(checkpoint["commit"])
    authority = NO_AUTHORITY
    for commit in key_commits:
        _require("keys" in commit.content, "the key chain has a commit to spare")
        authority = authority.admit(commit)
    if head.id != authority.commit:
        _require("keys" not in head.content, "the key chain is cut short")
        authority.admit(head)
    return Head(authority, key_commits, head, next(iter(checkpoint["timestamp"]), None))
