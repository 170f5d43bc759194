"""`find`: whether the store has something, what else holds the same text, and where it went."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from itertools import islice
from typing import TypedDict

from cas.core.errors import InputError, RefusedError
from cas.core.sets import Members, union
from cas.parallel.pool import Jobs, Progress
from cas.query.exposure import Exposure
from cas.query.history import runs_using, shards_holding
from cas.query.matching import Match, Matched, clean_values, match_values, rules_given
from cas.query.places import TokenRange
from cas.query.show import Shown, describe, each_once
from cas.query.uses import ExportUse, uses_of
from cas.query.without_subjects import with_metadata, without_subject
from cas.rights import rules
from cas.rights.gate import failures
from cas.rights.reach import BY_ADDRESS, SelectorKind, not_documents, reach
from cas.rights.selectors import UrlRules
from cas.store import graph
from cas.store.erased_links import WholeGraph
from cas.store.store import Store, outliving_erasures
from cas.store.twins import has_twins
from cas.store.view import View

_LISTED_UNASKED = 100_000  # a listed hit takes 3 kB of memory
_COPIES_NAMED = 100  # for one hit; a page that a whole site repeats would otherwise make the result quadratic


class TextMatch(TypedDict):
    text: int  # the index of the text that was sought
    overlap: float
    longest: int
    passage: str | None


@dataclass(slots=True)
class Hit(Shown):
    """`snapshots` are those of the record itself; `used_in`, `runs` and `shards` count its derivatives and copies."""

    removed: bool = False
    derivatives: list[str] = field(default_factory=list)
    copies: list[str] = field(default_factory=list)  # records with the same body as it or a derivative; dedup's
    used_in: list[str] = field(default_factory=list)
    runs: list[str] = field(default_factory=list)
    shards: list[str] = field(default_factory=list)  # EXPORT/SHARD
    matches: list[TextMatch] = field(default_factory=list)


@dataclass
class Found:
    records: list[Hit]
    total: int  # hits, of which `records` may be only the first
    related: list[Shown]  # the derivatives and copies of `records`
    snapshots: list[str]  # this and the next six cover every hit, with its derivatives and copies
    runs: list[str]
    models: list[str]
    exports: list[ExportUse]
    exposure: list[Exposure]
    tokens: list[TokenRange]
    tokens_left_out: int  # records whose ranges `tokens` does not list
    rules: list[str]  # the standing rules that withhold any of it, or cover the value sought
    repeating: list[int] = field(default_factory=list)  # the indexes of the texts that were found
    values: list[Matched] = field(default_factory=list)
    without_subject: int | None = None  # by subject: the documents of sources that name none, which were not searched


class _Relatives:
    """The graph among some records, read once for all the hits."""

    def __init__(self, view: View, members: Members) -> None:
        self.shown = dict(zip(members, describe(view, members), strict=True))
        for name in view.datasets():  # a failure belongs to a dataset, and a search to none
            for step, of in failures(view.within(name), members).items():
                for at in of:
                    self.shown[at].failed = sorted({*self.shown[at].failed, step})
        self._trivial = not_documents(view)
        self._addresses = defaultdict[str | None, Members](Members)  # a join can give a record two
        self._children: defaultdict[str, list[int]] = defaultdict(list)
        self._holders: defaultdict[str | None, list[int]] = defaultdict(list)
        self._duplicates: defaultdict[str | None, list[str]] = defaultdict(list)
        for at, shown in self.shown.items():
            self._addresses[shown.id].add(at)
            for parent in shown.parents:
                self._children[parent].append(at)
            if shown.survivor:
                self._duplicates[shown.survivor] += shown.parents
            if shown.size and at not in self._trivial:
                self._holders[shown.body].append(at)

    def with_descendants(self, start: Members) -> Members:
        found = frontier = union(self._addresses[self.shown[at].id] for at in start)
        while frontier := Members(child for at in frontier for child in self._children[self.shown[at].id]) - found:
            found = found | frontier
        return found

    def ids(self, members: Members, but: str | None = None) -> list[str]:
        return [each for each in dict.fromkeys(self.shown[at].id for at in members) if each != but]

    def copies(self, line: Members) -> Members:
        def beside() -> Iterator[int]:
            for at in line - self._trivial:
                shown = self.shown[at]
                yield from self._holders[shown.body]
                for other in (shown.survivor, *self._duplicates[shown.id]):
                    yield from self._addresses.get(other, ())

        return Members(islice((at for at in beside() if at not in line), _COPIES_NAMED))


def _listed(view: View, found: Members | Mapping[int, object], limit: int | None, most: int) -> tuple[list[int], int]:
    """The first hits, and how many there are."""
    hits = list(filter(graph.distinct(view, Members(found)).__contains__, found)) if has_twins(view) else found
    if limit is None and len(hits) > most:
        raise RefusedError(
            f"{len(hits):,} records match, and find lists more than {most:,} only when asked: say how many"
            " with --limit (in Python, limit=). The total, snapshots, runs and exports always cover every hit",
            total=len(hits),
        )
    return list(islice(hits, limit)), len(hits)


def _found(
    view: View, hits: Members, listed: list[int], total: int, covering: Sequence[str] = (), match: Match | None = None
) -> Found:
    kind: SelectorKind = "record" if match and match.kind in ("record", "hash") else "url"
    reached = reach(view, kind, hits, traced=False).members
    shown = graph.everywhere(view, Members(listed))
    near = reached if len(listed) == total else reach(view, kind, shown).members
    uses = uses_of(view, reached, *match[:2]) if match else uses_of(view, reached, "text")
    relatives = _Relatives(view, near - view.erased)
    shards = {
        f"{each['export']}/{name}": held
        for each in uses.exports
        for name, held in shards_holding(view, each["export"], near).items()
    }
    records, whole = [], WholeGraph(view)
    for at in listed:
        line = relatives.with_descendants(Members([at]))
        copies = relatives.copies(line)
        family = line | relatives.with_descendants(copies)
        family |= whole.erased_heirs(family)
        records.append(
            Hit(
                **{each.name: getattr(relatives.shown[at], each.name) for each in fields(Shown)},
                removed=at in view.members("store", "removed"),
                derivatives=relatives.ids(line, but=relatives.shown[at].id),
                copies=relatives.ids(copies),
                used_in=[name for name in uses.snapshots if view.members("snapshot", name, family)],
                runs=[run["run"] for run in runs_using(view, family)] if uses.runs else [],
                shards=[name for name, held in shards.items() if held.intersect(family)],
            )
        )
    withholding = [name for name, members in view.sets("rule") if members.intersect(reached)]
    related = each_once(relatives.shown[at] for at in near - shown - view.erased)
    return Found(records, total, related, rules=list(dict.fromkeys([*covering, *withholding])), **vars(uses))


@outliving_erasures
def find(
    store: Store,
    kind: str,
    values: str | Sequence[str],
    *,
    limit: int | None = None,
    exact: bool = False,
    refuse_above: int = _LISTED_UNASKED,
    jobs: Jobs = None,
) -> Found:
    """The records that a rule of this kind would hit. `kind` may also be "text" or "metadata", which read every record.

    `find_text` has more options. With no `limit`, more hits than `refuse_above` are refused.
    """
    if kind == "text":
        return find_text(store, values, limit=limit, refuse_above=refuse_above, jobs=jobs)
    view = store.view()
    if kind == "metadata":
        hits = with_metadata(view, [values] if isinstance(values, str) else values, jobs)
        return _found(view, hits, *_listed(view, hits, limit, refuse_above))
    values = sought = clean_values(view, kind, values, exact=exact)
    if kind in ("hash", "record"):  # pad an unknown abbreviation, so that it gives "not held" and no error
        field_name = "id" if kind == "record" else "body"
        sought = [each if view.by_digest(each, field_name) else each.ljust(64, "0") for each in values]
    match, covering = match_values(view, kind, sought), list(rules_given(view, kind, sought))
    hits = match.hits
    if kind in BY_ADDRESS:
        hits = hits | union(match.named)  # with the pages that they redirect to
        covering += (
            name for name, rule in rules.standing_rules(view) if any(map(UrlRules(view, [rule]).covers, values))
        )
    found = _found(view, hits, *_listed(view, hits, limit, refuse_above), covering, match)
    found.values = match._replace(values=values).results(view)
    found.without_subject = without_subject(view, kind)
    return found


@outliving_erasures
def find_text(
    store: Store,
    texts: str | Sequence[str],
    *,
    outputs: bool = False,
    min_overlap: float = 0.5,
    limit: int | None = None,
    refuse_above: int = _LISTED_UNASKED,
    jobs: Jobs = None,
    progress: Progress | None = None,
) -> Found:
    """The records that hold at least `min_overlap` of a quotation or article. Removed ones show no text.

    With `outputs`, the texts are a model's, and a record matches if one of them repeats about 13 of its words in a row.
    """
    from cas.query.quotations import Search, search_texts  # loads stringzilla

    if not 0 < min_overlap <= 1:
        raise InputError(f"--min-overlap is {min_overlap}: give a share above 0, up to 1")
    view = store.view()
    search = Search((texts,) if isinstance(texts, str) else tuple(texts), None if outputs else min_overlap)
    matches: defaultdict[int, list[TextMatch]] = defaultdict(list)
    removed = view.members("store", "removed")
    for at, text, overlap, longest, passage in search_texts(view, search, jobs, progress):
        shown = None if at in removed else passage
        matches[at].append({"text": text, "overlap": overlap, "longest": longest, "passage": shown})
    listed, total = _listed(view, matches, limit, refuse_above)
    found = _found(view, Members(matches), listed, total)
    for at, hit in zip(listed, found.records, strict=True):
        hit.matches = matches[at]
    found.repeating = sorted({match["text"] for each in matches.values() for match in each})
    return found
