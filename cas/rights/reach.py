"""Which records a removal covers, starting from its hits. Rules, `find` and dry runs all use this.

A *copy* holds the whole text of a named document: it has the same body, or is in the same dedup cluster. A document is
no copy if it shares only a piece, a masked form or a trivial text, or if it belongs to another data subject.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Final, Literal, NamedTuple

from cas.core import refs
from cas.core.encoding import blob_id
from cas.core.index_keys import SUBJECT_SIZE, child_key, split_keys
from cas.core.records import Record
from cas.core.sets import Members, union
from cas.core.urls import redirect_of
from cas.core.vocabulary import passed
from cas.store import documents, graph
from cas.store.corrected import Corrected
from cas.store.index.sorted_arrays import distinct_keys
from cas.store.shares import in_shares, look_up
from cas.store.twins import with_twins
from cas.store.view import View

SelectorKind = refs.RuleKind | Literal["snapshot"]
OriginKind = Literal["source", "grant"]
BY_ORIGIN: Final = ("source", "grant")  # these cover descendants only: the same text from another lawful source stays
BY_ADDRESS: Final = ("url", "prefix", "domain")
SHORTEST_COPY = 50  # bytes; many people write the same few words
MAX_HOPS = 10
_MEDIA_URL = (
    r"(?i)\.(?:jpe?g|png|gif|webp|avif|svg|bmp|tiff?|heic|mp[34]|m4[av]|wav|flac|ogg|opus|webm|mov|mkv)(?:[?#]|$)"
)
_MEDIA_COLUMN = r'(?i)"(?:image_|original_)?width":'


class Traces(NamedTuple):
    """Index keys of what a rule hit. The rule keeps them to recognise later copies, even after an erasure."""

    bodies: bytes = b""  # of the whole texts that name no subject
    owned: bytes = b""  # of those that name one
    owners: bytes = b""  # for each of the latter, a key of the text and its subject together
    targets: bytes = b""  # the URLs that its pages redirect to, and the whole texts there

    @classmethod
    def of(cls, rule: refs.Rule) -> "Traces":
        traces = cls(rule["bodies"], rule.get("owned", b""), rule.get("owners", b""), rule.get("targets", b""))
        if rule["kind"] == "subject" and traces.bodies:  # format 1 did not set owned texts apart
            return cls(owned=traces.bodies).union(traces._replace(bodies=b""))
        return traces

    def stored_in(self, rule: refs.Rule) -> refs.Rule:
        return {**rule, "bodies": self.bodies, "owned": self.owned, "owners": self.owners, "targets": self.targets}

    @property
    def texts(self) -> bytes:
        return self.bodies + self.owned

    def union(self, other: "Traces") -> "Traces":
        pairs = zip(self, other, strict=True)
        return Traces._make(distinct_keys(pair) if all(pair) else pair[0] or pair[1] for pair in pairs)


class Reach(NamedTuple):
    hits: Members
    line: Members  # the hits and their descendants; for a record, hash or subject, what they came from too
    copies: Members  # documents with the same whole text, in all their versions
    survivors: Members  # documents that dedup kept instead of one of those
    merged_from: Members  # documents that were merged and then split, where one of the pieces is a hit
    alike: Members  # later pages whose masked URL is the one that was named
    redirected: Members  # the pages that a hit redirects to, with their copies
    duplicates: Members  # the rest of their dedup clusters, which other snapshots and datasets may deliver
    earlier: Members  # rows that a hit has replaced, with their copies, unless they are in `line`
    traces: Traces

    @property
    def members(self) -> Members:
        """All that is withheld."""
        return union(self[1:-1])

    def without(self, records: Members) -> "Reach":
        return Reach._make([*(members - records for members in self[:-1]), self.traces])

    def doomed(self, kind: SelectorKind, erase_copies: bool) -> Members:
        """All that an erasure destroys."""
        if erase_copies:
            return self.line | self.copies | self.survivors | self.merged_from | self.duplicates | self.earlier
        return self.line | self.copies if kind == "subject" else self.line


def not_documents(view: View) -> Members:
    """Evidence, and error and challenge pages."""
    return view.found("role") | view.found("response")


def is_distinctive(record: Record) -> bool:
    """Whether another record with this body is a copy. Short texts, error pages and media captions are too common."""
    if record.get("size", 0) < SHORTEST_COPY or "role" in record or record.get("status", 200) != 200:
        return "erased_text" in record
    if any(signal[0] == "challenge" for signal in record.get("signals", ())):
        return False
    return record["kind"] == "fetch" or not record["type"].startswith("text/") or not is_caption(record)


def is_caption(record: Record) -> bool:
    """Whether a row's URL is that of an image, a sound or a video, which its text describes."""
    if "url" not in record:
        return False
    meta = record.get("meta", "")
    return bool(re.search(_MEDIA_URL, record["url"]) or ('idth":' in meta.lower() and re.search(_MEDIA_COLUMN, meta)))


def _owner_keys(view: View, record: Record) -> list[bytes]:
    """Index keys of a record's body and subject together: for the subject as it was spelt, then in any case."""
    subject = record["subject"]
    return [view.index_keys.body(blob_id(record["body"] + each)) for each in (subject, subject[:SUBJECT_SIZE])]


def pieces(view: View, members: Members) -> Members:
    """Those that hold only part of a document, since a step split it on the way to them."""
    line = graph.derived(view, graph.with_ancestors(view, members))
    children = view.lookup(child_key(entry.record["parents"][0]) for _, entry in view.records(line))
    outputs: defaultdict[tuple[bytes, bytes], dict[bytes, int]] = defaultdict(dict)
    for at, entry in view.records(children - view.found("dropped", among=children)):
        outputs[entry.record["parents"][0], entry.record["origin"]][entry.id] = at
    split = Members(at for siblings in outputs.values() if len(siblings) > 1 for at in siblings.values())
    return graph.with_descendants(view, split & line) & members


def _whole_texts(view: View, members: Members, subject_fits: Callable[[Record], bool] = bool) -> Members:
    """Those that hold one whole, distinctive document. One that names a subject must also pass `subject_fits`."""
    if not members:
        return members

    def whole(some: Members) -> Members:
        records = ((at, entry.record) for at, entry in view.records(some))
        return Members(at for at, of in records if is_distinctive(of) and ("subject" not in of or subject_fits(of)))

    kept = union(in_shares(members - view.found("merged"), whole))
    return kept - pieces(view, kept)


def copies_among(view: View, alike: Members, traces: Traces) -> Members:
    """Of records that have one of the traced texts, those that are copies."""
    known = cache(lambda: set(split_keys(traces.bodies + traces.owners)))

    def subject_fits(record: Record) -> bool:
        return "body" in record and not known().isdisjoint(
            [view.index_keys.body(record["body"]), *_owner_keys(view, record)]
        )

    return _whole_texts(view, alike, subject_fits)


def _traces(view: View, line: Members, *, every: bool = True) -> Traces:
    """The traces of documents as added, and of pages' extracted text. Later steps may make unrelated texts equal.

    Unless `every` one is wanted, some that no other record has may be left out.
    """
    extracted = view.found(passed("extract"), among=line)
    extracted &= graph.children(view, view.found("format", "markup", among=line)) if extracted else extracted
    traced = documents.originals(view, line) | (extracted - view.found("merged"))
    if not every:
        traced &= graph.bordering(view, line) | view.found("response", "status")
    shares = list(in_shares(traced, partial(_own_traces, view)))
    return Traces._make(distinct_keys(share[field] for share in shares) for field in range(len(Traces._fields)))


def _own_traces(view: View, members: Members) -> Traces:
    bodies, owned, owners, targets = bytearray(), bytearray(), bytearray(), bytearray()
    for _, entry in view.records(members):
        record = entry.record
        if "role" in record:
            continue
        if "body" in record and is_distinctive(record):
            (owned if "subject" in record else bodies).extend(view.index_keys.body(record["body"]))
            owners += _owner_keys(view, record)[0] if "subject" in record else b""
        elif target := redirect_of(record):
            targets += view.index_keys.url(target)
    return Traces._make(map(bytes, (bodies, owned, owners, targets)))


def redirects(view: View, members: Members) -> Iterator[tuple[int, bytes]]:
    """Each of these that is a page's redirect, with the key of its target."""
    responses = view.found("response", "status", among=members) - view.found("role", among=members)
    for at, entry in view.records(responses):
        if target := redirect_of(entry.record):
            yield at, view.index_keys.url(target)


def follow_redirects(view: View, start: Members) -> tuple[Members, bytes]:
    """The records at the URLs that these lead to, hop by hop, and those URLs' keys."""
    reached, frontier, targets = Members(), start, set[bytes]()
    for _ in range(MAX_HOPS):
        if not (keys := {key for _, key in redirects(view, frontier)} - targets):
            break
        targets |= keys
        frontier = view.lookup(keys) - view.found("role")
        reached |= frontier
    return reached, b"".join(sorted(targets))


def _drops(view: View, among: Members) -> Members:
    """Those that record the drop of a duplicate."""
    return union(of for value, of in view.values("dropped", among).items() if value.endswith("/duplicate"))


def _cluster(view: View, members: Members, subject: bytes | None, settled: Members) -> tuple[Members, Members]:
    """The documents that dedup kept instead of these, directly or not, and the cluster's other duplicates and copies.

    Unless `subject` is None, documents of other subjects are skipped. So are the `settled` duplicates.
    """

    def subject_fits(record: Record) -> bool:
        return subject is None or subject in (record["subject"], record["subject"][:SUBJECT_SIZE])

    def kept_instead(dropped: Members) -> Members:
        return graph.survivors(view, _drops(view, graph.children(view, dropped))) - seen

    stand_ins, seen, duplicates = view.members("store", "stand_ins"), members, Members()
    frontier, dropped_for = members, Members()
    while frontier or dropped_for:
        dropped = graph.parents(view, _drops(view, frontier))
        if survivors := kept_instead(dropped):  # otherwise their records need not be read
            survivors = kept_instead(_whole_texts(view, dropped))
        others = graph.parents(view, graph.duplicates(view, frontier | survivors | dropped_for)) - seen - duplicates
        dropped_for = _whole_texts(view, others - settled, subject_fits)
        duplicates |= dropped_for
        frontier = (
            documents.versions(view, _whole_texts(view, survivors, subject_fits) | (dropped_for & stand_ins)) - seen
        )
        seen = seen | frontier
    same_text = look_up(view, _traces(view, (seen - members) | documents.versions(view, duplicates)).texts, seen)
    return seen - members, (duplicates | _whole_texts(view, same_text, subject_fits)) - seen


def _clusters(view: View, line: Members, unowned: Members, owned: Members) -> tuple[Members, Members]:
    """`_cluster` for each subject. `unowned` are copies of hits that name nobody, and `owned` the other copies."""
    if view.is_within("store", "survivors", Members()):
        return Members(), Members()
    members = line | unowned | owned
    clustered = _drops(view, members) | view.members("store", "survivors", members)
    starts = defaultdict[bytes | None, Members](Members, {None: clustered & unowned, b"": clustered & view.erased})
    for at, entry in view.records(clustered - unowned):
        starts[entry.record.get("subject", None if at in line else b"")].add(at)
    # An original in the line has its copies found already. With several subjects, it may still connect them.
    settled = documents.originals(view, line) if sum(map(bool, starts.values())) == 1 else Members()
    found = [_cluster(view, some, subject, settled) for subject, some in starts.items() if some]
    standing = union(some for some, _ in found) - members
    return standing, documents.versions(view, union(some for _, some in found)) - members - standing


def _lookup(view: View, new: bytes, earlier: bytes, among: Members | None, unless: Members) -> Members:
    """The records with the `new` keys, and those `among` some that have the `earlier` ones."""
    found = look_up(view, earlier, unless) if among is None or among else Members()
    return look_up(view, new, unless) | (found if among is None else found & among)


def _lineage(view: View, kind: SelectorKind | Literal["redirect"], hits: Members) -> tuple[Members, Members]:
    """A reach's `line` and `merged_from`. A piece of a merged document may come from any of its parents."""
    if kind not in ("record", "hash"):
        return graph.with_descendants(view, hits), Members()
    merged = view.found("merged")
    split = pieces(view, hits & merged) | (hits & merged & view.found("dropped"))
    behind = graph.with_ancestors(view, hits - split) | (graph.with_ancestors(view, split) & merged)
    line = graph.with_descendants(view, with_twins(view, behind))
    split -= graph.with_descendants(view, hits - split) if split else split  # its own parent is a hit too
    return line, (documents.versions(view, split) - line if split else split)


def _earlier_rows(view: View, line: Members) -> Members:
    """The rows that these have replaced, but for those of another subject."""
    corrected, by_subject = Corrected(view), defaultdict[bytes | None, Members](Members)
    for at, entry in view.records(corrected.among(line)):
        by_subject[entry.record.get("subject")].add(at)
    return Members(
        at
        for subject, rows in by_subject.items()
        for at, entry in view.records(corrected.earlier(rows))
        if subject is None or entry.record.get("subject", subject) == subject
    )


def reach(
    view: View,
    kind: SelectorKind | Literal["redirect"],
    hits: Members,
    known: Traces | None = None,
    among: Members | None = None,
    *,
    erased: Members | None = None,
    alike: Members | None = None,
    traced: bool = True,
) -> Reach:
    """All that a rule of this kind covers, given its hits.

    `known` are the rule's earlier traces; their copies are sought only `among` some records, if those are given.
    `erased` are the rule's erased records, which another clone's dedup may have kept as survivors.
    `alike` are pages whose URL is the same as a hit's only once it is masked.
    Without `traced`, the result's traces are incomplete, which is quicker.
    """
    nothing, known = Members(), known or Traces()
    line, merged_from = _lineage(view, kind, hits)
    if kind in BY_ORIGIN:
        return Reach(hits, line, nothing, nothing, nothing, nothing, nothing, nothing, nothing, known)
    replaced = _earlier_rows(view, line) - line
    if kind in ("record", "hash", "subject"):
        line, replaced = line | graph.with_descendants(view, replaced), nothing
    found = _traces(view, line, every=traced)
    found = found if kind in BY_ADDRESS else found._replace(targets=b"")
    traces = known.union(found)

    def copies_of(new: bytes, earlier: bytes) -> Members:
        return documents.versions(view, copies_among(view, _lookup(view, new, earlier, among, line), traces)) - line

    unowned, owned = copies_of(found.bodies, known.bodies), copies_of(found.owned, known.owned)
    copies = unowned | owned
    survivors, duplicates = _clusters(view, line | (erased or nothing), unowned, owned)
    redirected = nothing
    if targets := _lookup(view, found.targets, known.targets, among, line) - view.found("role"):
        further, keys = follow_redirects(view, targets)
        beyond = reach(view, "redirect", (targets | further) - line)
        redirected = beyond.members - line - copies - survivors - duplicates
        traces = traces.union(Traces(targets=distinct_keys([keys, beyond.traces.texts])))
    printed_alike = graph.with_descendants(view, alike or nothing) - line
    earlier = reach(view, "record", replaced).members if replaced else nothing
    earlier = earlier - line - copies - survivors - duplicates
    return Reach(hits, line, copies, survivors, merged_from, printed_alike, redirected, duplicates, earlier, traces)
