"""`prove` and `verify --proof`: a small file that shows whether a URL, a domain or a body is in a snapshot."""

from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path

from cas.audit.checkpoints import check_revocations
from cas.audit.disclosure import has_locator, lineage_entries
from cas.core import merkle, refs, trie
from cas.core.commits import Commit
from cas.core.encoding import Object, encode
from cas.core.errors import DamagedError, InputError, RefusedError
from cas.core.index_keys import format_1_keys
from cas.core.proofs import (
    GAPS,
    MOST_RECORDS,
    PROOF,
    Placed,
    Proof,
    check_proof,
    is_no_address,
    is_whole,
    key_of,
    normal_form,
    related,
)
from cas.core.sets import Members
from cas.core.times import iso
from cas.core.url_masking import masked_url
from cas.core.urls import is_normal, split_url, stem_of
from cas.query.matching import clean_values, match_values, refuse_near
from cas.snapshots.covering import Coverer
from cas.snapshots.roster import Roster
from cas.snapshots.snapshot import Snapshot, find_snapshot
from cas.store import user_config
from cas.store.keys.keyring import ancestry
from cas.store.keys.statements import key_chain, read_evidence, require_trust, write_evidence
from cas.store.store import PathLike, Store
from cas.store.tries import trie_path
from cas.store.view import View

LARGEST = 16_000  # bytes; records are left out to stay under it
_LARGEST_ORIGIN = 1000
_NOUNS = {"url": "The URL", "domain": "The domain", "hash": "The body with the BLAKE3 digest"}
_ALWAYS = (
    "Ruled out with it: the same URL with any scheme, `www.`, case of the host, trailing slash, anchor, or common"
    " tracking parameter"
)
_SPELLINGS = {
    1: [
        f"{_ALWAYS}.",
        "Not ruled out: other parameters or their order, other escapes, a mobile or AMP host, redirects.",
    ],
    2: [
        f"{_ALWAYS}; with other escapes, Unicode forms or order of parameters; and as a redirect that the store held.",
        "Not ruled out: the URL with more or fewer parameters, on a mobile or AMP host, or with trailing punctuation.",
    ],
}


@dataclass
class Proven:
    ok: bool
    present: bool | None = None
    kind: str | None = None
    value: str | None = None  # in normal form
    snapshot: str | None = None
    snapshot_id: str | None = None
    commit: str | None = None
    time: str | None = None
    signer: str | None = None
    key: str | None = None  # the newest root
    documents: int | None = None
    without_url: int | None = None
    records: list[Object] = field(default_factory=list)  # the lineage, parents before their children
    gaps: list[str] = field(default_factory=list)
    size: int = 0
    statement: list[str] = field(default_factory=list)  # what was shown, in plain words
    problems: list[str] = field(default_factory=list)


def prove(
    store: Store,
    snapshot: str,
    output: PathLike,
    *,
    url: str | None = None,
    domain: str | None = None,
    hash: str | None = None,
    disclose: bool = False,
    lineage: bool = True,
    exact: bool = False,
) -> Proven:
    """Write a proof for one of `url`, `domain` and `hash`. It takes no private key.

    `disclose` shows the document's records even if they hold links, metadata or digests of unmasked text. Without
    `lineage`, the proof shows presence alone. Absence is refused if a near page is in the snapshot, unless `exact`.
    """
    given = {kind: value for kind, value in (("url", url), ("domain", domain), ("hash", hash)) if value is not None}
    if len(given) != 1:
        raise InputError("give one of --url, --domain and --hash")
    ((kind, asked),) = given.items()
    if len(asked) > LARGEST:
        raise InputError(f"--{kind} is past the limit of {LARGEST:,} characters: paste it again")
    view = store.view()
    frozen = find_snapshot(view, snapshot, members=False)  # a proof reads only a page of them
    shape, values = frozen.content["trie"], clean_values(view, kind, asked, exact=exact)
    if len(values) > 1:
        raise InputError(f"--{kind} has {len(values)} values, and a proof is of one: prove each in turn")
    value = normal_form(kind, values[0], shape["normalisation"])
    bucket, path = trie_path(store.folder, shape, key := key_of(kind, value))
    if kind != "hash" and key not in trie.split(bucket) and (held := _held_as(view, frozen, kind, values[0], exact)):
        value = normal_form(kind, held, shape["normalisation"])
        bucket, path = trie_path(store.folder, shape, key := key_of(kind, value))
    commit = _signing_commit(view, frozen)
    proof = {
        "format": PROOF,
        "chain": key_chain(view),
        "commit": commit.data,
        "kept": _kept(view, commit, frozen.name),
        "snapshot": view.folder.read("objects", frozen.id),
        "kind": kind,
        "value": value,
        "key": key,
        "present": key in trie.split(bucket),
        "bucket": bucket,
        "path": path,
        "records": [],
        "gaps": [],
    }
    if proof["present"] and kind != "domain":
        proof |= _lineage(view, frozen, proof, disclose) if lineage else {"gaps": ["private"]}
    data = encode(proof)
    proven = _proven(check_proof(data), len(data))
    write_evidence(store, output, data, partial(_why_keep, view))
    return proven


def _may_be_near_erased(view: View, frozen: Snapshot, url: str) -> bool:
    """An erased page is in no index, but the trie still has its URL, its stem and its domain."""
    host, normal = split_url(url)
    if not (host and Roster(view, frozen.content).members(view.erased)):
        return False
    stem, keys = stem_of(normal), view.index_keys
    if not view.lookup([keys.key("domain", host)]):
        return frozen.lists(view, "domain", host) if "." in host else False
    is_held = view.lookup([keys.url(stem), keys.key("stem", stem)])
    return not is_held and (frozen.lists(view, "url", stem) or frozen.lists(view, "stem", stem))


def _held_as(view: View, frozen: Snapshot, kind: str, value: str, exact: bool) -> str | None:
    """The trie lacks the value. Refuse to call it absent if the store knows better, or give its spelling there."""
    match = match_values(view, kind, [value])
    version = frozen.content["trie"]["normalisation"]
    if not is_normal(kind, normal_form(kind, value, version), version):
        raise InputError(f"{value!r} is not a well-formed {kind}, so its absence would show nothing: correct it")
    if kind == "url" and not (exact or match.near[0]) and _may_be_near_erased(view, frozen, value):
        raise RefusedError(
            f"nothing was signed: {frozen.name} held a page that may be near {value}, and has been erased since."
            " Prove the domain or the page's own URL or, to prove this spelling alone, add --exact"
        )
    if not (match.named[0] or match.near[0]):
        return None
    covered = spoken_for = Roster(view, frozen.content).covered(match.named[0] | match.near[0])
    if version == 1:  # which left out duplicates that are two hops from their survivor
        covered = covered | Coverer(1).covered_by(view, view.members("snapshot", frozen.name))
    for at, entry in view.records(Members(islice(match.named[0] & covered, 1))):
        url: str = entry.record["url"]
        if kind == "url" and at in spoken_for and split_url(url)[1] == split_url(value)[1] and version == 1:
            return url
        raise RefusedError(
            f"{value} leads to {masked_url(url)}, which is in {frozen.name}, but the snapshot's signed list does not"
            f" have it under that name: prove record {entry.id.hex()[:12]}'s own URL, or make a new snapshot"
        )
    if not exact:
        refuse_near(kind, match.results(view, match.near[0] - covered), "prove one of them")
    return None


def _why_keep(view: View, old: bytes) -> str | None:
    try:
        proof = check_proof(old)
    except (DamagedError, RefusedError):
        return "is not a proof"
    ours = view.refs.get(refs.SNAPSHOT / proof.snapshot["name"])
    return None if ours and ours.object == proof.snapshot_id else "is a proof about a snapshot that this store lacks"


def _signing_commit(view: View, frozen: Snapshot) -> Commit:
    """A join restates a snapshot among much else. The commit that made it is smaller, and has the right date."""
    commit = view.folder.commit(frozen.commit)
    for each in ancestry(view.folder, commit.content["joins"]).values() if "joins" in commit.content else ():
        sets_it = each.content.get("refs", {}).get(f"snapshot/{frozen.name}") == frozen.id
        if sets_it and "joins" not in each.content and each.signed.signer in view.authority.keys:
            return each
    return commit


def _kept(view: View, commit: Commit, snapshot: str) -> list[list[object]]:
    """Where the newest key list keeps the snapshot's commit, if its signer is gone."""
    signer = commit.signed.signer
    if signer in view.authority.keys or view.authority.commit is None:
        return []
    kept = view.folder.commit(view.authority.commit).content.get("kept")
    commits = view.object(kept["list"])["commits"] if kept else []
    if commit.id not in commits:
        raise RefusedError(
            f"the snapshot {snapshot} was signed by the revoked key {signer[:12]} after its last good commit:"
            f" if the snapshot is sound, have a root run `prov key vouch {signer[:12]}`"
        )
    index = commits.index(commit.id)
    return [[index, merkle.prove_inclusion(commits, index)]]


def _lineage(view: View, frozen: Snapshot, proof: Object, disclose: bool) -> Object:
    kind, value, key = proof["kind"], proof["value"], proof["key"]
    roster = Roster(view, frozen.content)
    wanted = view.index_keys.key("url", value) if kind == "url" else view.index_keys.body(bytes.fromhex(value))
    found = roster.covered(view.lookup([wanted, format_1_keys(wanted)]))
    if kind == "url" and found and found == view.found("response", "status", among=found):
        return {"gaps": ["redirect"]}
    steps = list(lineage_entries(view, kind, key, found, roster, disclose))
    gaps = {step.gap for step in steps if step.gap}
    line = [(step.entry.id, step.entry.record) for step in steps]
    if not steps or not is_whole(line, bool(roster.members(Members([steps[0].at])))):
        gaps.add("erased" if steps or not found else "private")  # asked for as an export prints it
    shown, room = {}, LARGEST - len(encode(proof)) - len(encode(list(GAPS)))
    # The two ends say most, so they get the room first.
    for step in (*steps[-1:], *steps[: MOST_RECORDS - 1][: len(steps) - 1]):
        if not step.gap:
            origin = view.object(step.entry.record["origin"])
            fit = len(encode(origin)) <= _LARGEST_ORIGIN and not has_locator(origin)
            each = {"data": step.entry.data, "origin": [encode(origin)] if fit else [], **roster.inclusion(step.at)}
            if (size := len(encode(each))) <= room:
                shown[step.at], room = each, room - size
    if len(shown) < sum(not step.gap for step in steps):
        gaps.add("long")
    steps = [step for step in steps if step.at in shown]
    about = related([(step.entry.id, step.entry.record) for step in steps], key)
    return {"records": [shown[step.at] for step, keep in zip(steps, about, strict=True) if keep], "gaps": sorted(gaps)}


def verify_proof(file: PathLike, *, trust: str | None = None, since: PathLike | None = None) -> Proven:
    """Check a proof with no store. `since` names a checkpoint, whose revocations the proof must know of."""
    if trust is not None:
        user_config.parse_fingerprint(trust)
    data = read_evidence(file)
    try:
        proof = check_proof(data)
        require_trust(proof.authority, trust)
        if since is not None:
            check_revocations(proof, since)
        return _proven(proof, len(data))
    except (DamagedError, RefusedError) as error:
        return Proven(False, size=len(data), problems=[f"{file}: {error}"])


def checker_source() -> str:
    """The stand-alone checker: one Python file that needs only cbor2, blake3 and cryptography."""
    return (Path(__file__).parent / "data" / "check.py").read_text(encoding="utf-8")


def _proven(proof: Proof, size: int) -> Proven:
    try:
        proven = Proven(
            True,
            proof.present,
            proof.kind,
            proof.value,
            proof.snapshot["name"],
            proof.snapshot_id.hex(),
            proof.commit.id.hex(),
            iso(proof.commit.content["time"]),
            proof.commit.signed.signer,
            proof.authority.roots[-1],
            proof.snapshot["documents"],
            proof.snapshot["without_url"],
            [_described(each) for each in reversed(proof.records)],
            proof.gaps,
            size,
        )
        proven.statement = [*_verdict(proven, proof.snapshot["trie"]["normalisation"]), *_story(proven)]
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise DamagedError(f"the signed snapshot or a record is malformed ({error})") from error
    return proven


def _described(placed: Placed) -> Object:
    record = placed.record
    return {
        "id": placed.id.hex(),
        "kind": record["kind"],
        "url": record.get("url"),
        "fetched_at": iso(record["time"]) if "time" in record else None,
        "status": record.get("status"),
        "body": record["body"].hex() if "body" in record else None,
        "size": record.get("size"),
        "collector": placed.origin.get("collector"),
        "step": placed.origin.get("step"),
        "parents": [parent.hex() for parent in record.get("parents", ())],
        "survivor": record["survivor"].hex() if "survivor" in record else None,
        "member": placed.is_member,
        "commit": placed.commit.hex(),
        "committed_at": iso(placed.time),
    }


def _verdict(proven: Proven, version: int) -> list[str]:
    kind, value = proven.kind or "", proven.value or ""
    lines = [f"{_NOUNS[kind]} {value} {'IS' if proven.present else 'is NOT'} in the snapshot {proven.snapshot}."]
    has = {"url": "has this URL", "domain": "has a URL in this domain or under it", "hash": "has exactly these bytes"}
    if proven.present:
        others = "a duplicate of one, or a redirect to one" if version > 1 else "or a duplicate of one"
        lines.append(f"A member, a record that one was made from, {others} {has[kind]}.")
    elif kind != "hash" and version == 1 and is_no_address(value) and not is_normal(kind, value, 1):
        lines = [f"The text {value} is not a well-formed {kind}, so this proof shows nothing about any page."]
    else:
        lines.append(f"No member, no record that one was made from and no duplicate of one {has[kind]}.")
        if kind == "hash":
            lines.append("A copy that differs by one byte has another digest, and is not ruled out.")
        else:
            lines += _SPELLINGS[version] if kind == "url" else []
            lines.append(
                f"{proven.without_url:,} of its {proven.documents:,} members have no URL. The same text under another"
                " URL, or under none, is not ruled out."
            )
    lines.append(
        f"The snapshot ({proven.snapshot_id}; members: {proven.documents:,}) was signed at {proven.time} by its"
        f" signer's clock, with the key {(proven.signer or '')[:12]} under the root {proven.key}."
    )
    return lines


def _story(proven: Proven) -> list[str]:
    lines = ["Lineage:"] if proven.records else []
    shown = {record["id"] for record in proven.records}
    for record in proven.records:
        by = record["step"] or record["collector"]
        facts = [
            {"fetch": "fetched", "import": "imported", "derive": "made", "drop": "dropped"}[record["kind"]],
            by and f"by {by}",
            record["url"] and (f"for {record['url']}" if record["parents"] else f"from {record['url']}"),
            record["kind"] == "fetch" and record["fetched_at"] and f"at {record['fetched_at']}",
            *(f"from {each[:12]}{'' if each in shown else ' (not shown)'}" for each in record["parents"][:3]),
            record["survivor"] and f"as a duplicate of {record['survivor'][:12]}",
        ]
        member = "; a member of the snapshot" if record["member"] else ""
        lines.append(f"  {record['id'][:12]} {' '.join(filter(None, facts))}; commit {record['commit'][:12]}{member}")
    if proven.gaps:
        extent = "The lineage has gaps" if proven.records else "No lineage is shown"
        lines.append(
            f"{extent}. The prover's reason, which is not checked: {'; '.join(map(GAPS.__getitem__, proven.gaps))}."
        )
    return lines
