"""The review queue, and the signed decisions that the gate obeys."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import islice
from typing import get_args

from cas.core.encoding import blob_id, encode
from cas.core.errors import InputError, RefusedError
from cas.core.sets import Members, union
from cas.core.url_masking import masked_url
from cas.core.urls import normal_domain, split_url
from cas.core.vocabulary import FixedSignal, Value, reviewed
from cas.core.wording import count
from cas.recipes.reviews import VERSION, spread_rejections
from cas.rights.gate import been_through, decide, personal, rejected, source_name
from cas.rights.giving_way import giving_way, unless_erased
from cas.steps import copyright
from cas.steps.decisions import Decision, standing_decision
from cas.steps.engine.tasks import LARGEST_INPUT, as_document
from cas.steps.pii import sensitive
from cas.steps.pii import step as pii
from cas.steps.pii.scanning import Scanner
from cas.store import documents, graph
from cas.store.acts import who_and_when
from cas.store.documents import versions
from cas.store.naming import Name, names_of
from cas.store.segment import Entry, Segment
from cas.store.store import Store, outliving_erasures
from cas.store.transaction import Transaction
from cas.store.view import View, read_parts

_DECISIONS: dict[str, Value] = {"approve": "approved", "reject": "rejected"}
_DECISIONS |= {value: value for value in _DECISIONS.values()}
_OPPOSITE: dict[str, Value] = {"approved": "rejected", "rejected": "approved"}
_BEFORE, _LENGTH = 120, 400  # characters of a preview
_NO_PREVIEW = "[no preview: its source holds personal data, and `prov run pii` has not masked it]"


@dataclass
class Queued:
    id: str
    url: str | None
    domain: str | None
    source: str
    kinds: list[str]
    preview: str
    path: str | None = None  # these two name a document without a URL
    row: str | None = None
    causes: list[tuple[int, int]] = field(default_factory=list)  # the stretches of `preview` that sent it here


@dataclass
class Queue:
    items: list[Queued]
    pending: dict[str, int]  # by kind; a document may be of several
    total: int
    next: str | None  # the `after` of the next page
    seen: str = ""  # stands for exactly these `total` documents; `review` takes it


@dataclass
class Reviewed:
    commit: str | None  # None if there was nothing to decide
    decision: str
    documents: int
    earlier: Decision | None = None  # the decision that this one repeated or overruled


def _kinds(view: View, kind: str | None) -> list[str]:
    """The kinds of review, built in or made by a user's step; or just `kind`, checked."""
    signals, prefix = [*get_args(FixedSignal), *view.signals()], reviewed("")
    known = list(dict.fromkeys(signal.removeprefix(prefix) for signal in signals if signal.startswith(prefix)))
    known.remove(VERSION.removeprefix(prefix))
    if kind is not None and kind not in known:
        raise InputError(f"there is no kind of review {kind!r}: choose from {', '.join(known)}")
    return known if kind is None else [kind]


def _pending(view: View, dataset: str, kind: str | None, domain: str | None) -> dict[str, Members]:
    members = view.dataset(dataset) - view.members("store", "removed") - view.erased
    members = members - view.found("dropped") - rejected(view)
    if domain is not None:
        members &= _of_domain(view, domain)
    pending = {each: view.found(reviewed(each), "pending") & members for each in _kinds(view, kind)}
    if pending.get("copyright"):  # a licence or grant that came later has settled these
        pending["copyright"] -= decide(view, pending["copyright"]).licensed
    return pending


@outliving_erasures
def review_queue(
    store: Store,
    kind: str | None = None,
    domain: str | None = None,
    after: str | None = None,
    limit: int = 50,
    *,
    dataset: str = "main",
) -> Queue:
    """One page of the documents that await review. Only that page's bodies are read."""
    if limit < 0:
        raise InputError(f"the limit is {limit}: give 0 or more")
    view = store.view().within(dataset)
    pending = _pending(view, dataset, kind, domain)
    waiting = union(pending.values())
    total = len(waiting)
    if after:
        waiting.remove_range(0, view.resolve(after) + 1)
    page = Members(at for at, _ in zip(waiting, range(limit), strict=False))
    if page:
        view.folder.require_bodies()
    private = personal(view)
    unmasked = private - been_through(view, "pii")
    sources = [(source_name(view, name), of) for name, of in view.values("source").items() if of.intersect(page)]
    items, names = [], names_of(view, page)
    for at, entry, segment in read_parts(part for parts in view.parts(page) for part in parts):
        url, kinds = entry.record.get("url"), [each for each, members in pending.items() if at in members]
        text = "" if at in unmasked else _text(segment, entry)
        preview = _NO_PREVIEW if at in unmasked else _preview(text, kinds)
        if text and "copyright" in kinds and not copyright.reservations(text):
            preview = _notice_on_page(view, at, at in private) + preview
        source = ", ".join(name for name, of in sources if at in of)
        host, name = split_url(url)[0] if url else None, names.get(at, Name())
        items.append(Queued(entry.id.hex(), url, host, source, kinds, preview, *name, _causes(preview, kinds)))
    counts = {each: len(members) for each, members in pending.items()}
    return Queue(items, counts, total, items[-1].id if items and len(waiting) > limit else None, _seen(pending))


def _seen(pending: dict[str, Members]) -> str:
    return blob_id(encode({kind: of.to_array().tobytes() for kind, of in pending.items() if of})).hex()[:24]


def _causes(preview: str, kinds: list[str]) -> list[tuple[int, int]]:
    found = list(copyright.reservations(preview)) if "copyright" in kinds else []
    if "sensitive" in kinds:
        found += ((span.start, span.end) for span in _topics()(preview) if span.kind in sensitive.TOPICS)
    apart: list[tuple[int, int]] = []
    for start, end in sorted(found):
        if apart and start <= apart[-1][1]:
            start, end = apart[-1][0], max(end, apart.pop()[1])
        apart.append((start, end))
    return apart


def _text(segment: Segment, entry: Entry) -> str:
    return copyright.visible_text(as_document(segment, entry)) if entry.record["size"] <= LARGEST_INPUT else ""


def _notice_on_page(view: View, at: int, private: bool) -> str:
    """The notice on the original page. A private page shows no text after it, since names there are not masked."""
    pages = view.found("format", "markup") & (graph.with_ancestors(view, Members([at])) - Members([at]))
    for _, entry, segment in read_parts(part for parts in view.parts(pages) for part in parts):
        text = pii.mask(" ".join(_text(segment, entry).split()))
        for start, end in copyright.reservations(text)[:1]:
            return f"[on its page: {text[start : end if private else end + _BEFORE]}] "
    return ""


@cache
def _topics() -> Scanner:
    return Scanner(sensitive.RULES + sensitive.PERSONAL_RULES)


def _preview(text: str, kinds: list[str]) -> str:
    text = pii.mask(text)  # before cutting, since half an identifier would not be recognised
    causes = [start for start, _ in copyright.reservations(text)[:1]] if "copyright" in kinds else []
    if "sensitive" in kinds:
        spans = (span for span in _topics()(text) if span.kind in sensitive.TOPICS)
        causes += [start for _, start in sorted((span.kind != sensitive.DISCLOSURE, span.start) for span in spans)[:1]]
    pieces, end = [], 0
    for cause in sorted(causes) or [0]:
        start = max(end, cause - _BEFORE)
        pieces += ["… " if start > end else "", text[start : start + _LENGTH]]
        end = start + _LENGTH
    return " ".join("".join([*pieces, " …" if end < len(text) else ""]).split())


def review(
    store: Store,
    decision: str,
    *,
    records: str | Sequence[str] = (),
    domain: str | None = None,
    kind: str | None = None,
    note: str | None = None,
    dataset: str = "main",
    seen: str | None = None,
    overrule: bool = True,
) -> Reviewed:
    """Approve or reject `records`, or else all that is pending of a domain, a kind or both.

    With a queue's `seen`, a domain or kind is refused unless the same documents are still pending. Naming a record
    changes an earlier decision on it, which the result names; without `overrule` that is refused.
    """
    if decision not in _DECISIONS:
        raise InputError(f"there is no decision {decision!r}: choose approve or reject")
    value, ids = _DECISIONS[decision], [records] if isinstance(records, str) else records
    if bool(ids) == (domain is not None) and (ids or kind is None):
        raise InputError("say what to decide: give ids, or else a domain, a kind or both")

    def work(transaction: Transaction) -> Reviewed:
        scoped = transaction.within(dataset)
        if ids:
            named, chosen = _named(scoped, ids, kind, value)
            chosen = chosen if overrule else _undecided(scoped, named, chosen, value)
            earlier = _earlier(transaction, named, chosen, value, overrule)
        else:
            chosen = _pending(scoped, dataset, kind, domain)
            earlier = _check_unchanged(scoped, dataset, domain, chosen, seen) if seen else None
        if domain is not None and value == "approved":  # a merge is approved only with all of its sites
            foreign = _from_elsewhere(transaction, union(chosen.values()), domain)
            chosen = {each: members - foreign for each, members in chosen.items()}
        if not (decided := union(chosen.values())):
            return Reviewed(None, value, 0, earlier)
        for each, members in chosen.items():
            signal = reviewed(each)
            verdicts = graph.handed_down(transaction, signal, {(value, "declared"): members})
            unread = _merged_with_others(transaction, members) if value == "approved" else Members()
            transaction.record_finding(signal, {verdict: of - unread for verdict, of in verdicts.items()})
        spread_rejections(transaction)
        if ids and value == "approved" and (still := decided & transaction.found(VERSION)):
            others = (versions(transaction, still) & rejected(transaction)) - transaction.found(VERSION)
            raise RefusedError(
                "a reviewer rejected another version of that document, which holds for all its versions: to change"
                f" that, approve {', '.join(each.hex()[:12] for each in islice(transaction.ids(others), 1))}"
            )
        message = f"{value.title()} {_in_words(transaction, decided, domain)} in review" + (f": {note}" if note else "")
        if len(decided) == 1:  # the message may give its URL
            unless_erased(transaction, decided)
        about = {name: given for name, given in (("domain", domain), ("kind", kind)) if given}
        commit = transaction.commit("review", message, signer=None, documents=len(decided), **about)
        return Reviewed(commit.hex(), value, len(decided), earlier)

    return giving_way(store, work)


def _in_words(view: View, decided: Members, domain: str | None) -> str:
    """What a message calls them. It gives a URL only if that names nobody, and an erasure would find it there."""
    if domain or len(decided) > 1:
        return count(len(decided)) + (f" of {domain}" if domain else "")
    entry = view.record(decided.min())
    url = entry.record.get("url", "")
    plain = re.fullmatch(r"https?://[\w./%=&?~+-]{1,200}[\w/]", url, re.A) and masked_url(url) == url
    return url if plain and not decided.intersect(personal(view)) else f"the document {entry.id.hex()[:12]}"


def _undecided(view: View, named: Members, chosen: dict[str, Members], value: Value) -> dict[str, Members]:
    """Only the questions that are open, if there are any: passing a spot check settles nothing about copyright."""
    if named <= rejected(view):
        return {} if value == "rejected" else chosen
    pending = {kind: of for kind in chosen if (of := view.found(reviewed(kind), "pending") & named)}
    return pending if union(pending.values()) == named else chosen


def _earlier(view: View, named: Members, chosen: dict[str, Members], value: Value, overrule: bool) -> Decision | None:
    """The decision that stands on named records, if this one repeats it or goes against it."""
    opposed = union(view.found(reviewed(kind), _OPPOSITE[value]) & named for kind in chosen)
    if value == "approved":
        opposed |= rejected(view) & named
    if not opposed:
        return None if any(chosen.values()) else standing_decision(view, named)
    earlier = standing_decision(view, opposed) or standing_decision(view, documents.versions(view, opposed))
    if not overrule:
        made = f" {who_and_when(earlier.by, earlier.time)}" if earlier else ""
        raise RefusedError(
            f"it was {_OPPOSITE[value]}{made}, so nothing was changed: undo that decision first",
            earlier=earlier and earlier.commit,
        )
    return earlier


def _check_unchanged(
    view: View, dataset: str, domain: str | None, pending: dict[str, Members], seen: str
) -> Decision | None:
    """If nothing is pending any more, the last decision on those documents."""
    if not (waiting := union(pending.values())):
        flagged = union(view.found(reviewed(kind)) for kind in pending) & view.dataset(dataset)
        return standing_decision(view, flagged & _of_domain(view, domain) if domain else flagged)
    if _seen(pending) != seen:
        raise RefusedError(
            f"the queue has changed since it was shown, and now has {count(len(waiting))}, so nothing was decided:"
            " look at it again",
            pending=len(waiting),
        )
    return None


def _of_domain(view: View, domain: str) -> Members:
    return graph.with_merges(view, view.lookup([view.index_keys.key("domain", normal_domain(domain))]))


def _from_elsewhere(view: View, members: Members, domain: str) -> Members:
    """The merged members that hold a document from outside the domain."""
    originals = graph.with_ancestors(view, members & view.found("merged")) - graph.derived(view)
    return graph.with_descendants(view, originals - view.lookup([view.index_keys.key("domain", normal_domain(domain))]))


def _merged_with_others(view: View, read: Members) -> Members:
    """The descendants of these records that also have other parents, whose text an approval does not cover."""
    line = graph.with_descendants(view, read)
    others = graph.parents(view, (line - read) & view.found("merged")) - line
    return graph.with_descendants(view, graph.children(view, others) & (line - read))


def _named(view: View, ids: Sequence[str], kind: str | None, value: str) -> tuple[Members, dict[str, Members]]:
    """The records, and by kind those that need the decision. One may have been sent to review in any dataset."""
    views = [view, *map(view.within, view.datasets())]
    kinds = [kind] if kind and any(reviewed(kind) in each.signals() for each in views) else []
    kinds = kinds or list(dict.fromkeys(name for each in views for name in _kinds(each, kind)))
    flagged = {name: union(each.found(reviewed(name)) for each in views) for name in kinds}
    named = Members()
    for identity in ids:
        # After a join, one record can have two addresses.
        same = union(view.by_digest(identity, "id").values()) or Members([view.resolve(identity)])
        if not any(map(same.intersect, flagged.values())):
            raise InputError(
                f"record {identity} was not sent to {kind + ' ' if kind else ''}review: `prov review` lists those"
                " that were, and `prov remove --record ID` withholds any other"
            )
        named |= same
    return named, {
        each: (named & of) - (view.found(reviewed(each), value) - view.found(reviewed(each), _OPPOSITE[value]))
        for each, of in flagged.items()
    }
