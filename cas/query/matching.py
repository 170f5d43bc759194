"""What a request matches, value by value. Each value is held, not held, or near something that is held."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import islice
from typing import NamedTuple

from cas.core import refs
from cas.core.errors import InputError, RefusedError
from cas.core.index_keys import KEY_SIZE
from cas.core.sets import Members, union
from cas.core.url_masking import masked_url
from cas.core.urls import parameters_of, split_url, stem_of
from cas.core.wording import count
from cas.query.requests import parse_request, rule_kind
from cas.rights import rules, selectors
from cas.rights.reach import BY_ADDRESS, BY_ORIGIN, follow_redirects, not_documents
from cas.rights.selectors import Token, token_of, tokens_of, version_of
from cas.store import documents, graph
from cas.store.view import View

NEAR_NAMED = 20  # for one value
OTHER_CASE = "an id that differs only in letter case"


@dataclass
class Matched:
    """The result for one value of a request."""

    value: str
    documents: int  # that it names, or that it redirects to
    near: list[str] = field(default_factory=list)  # the first of the held pages that it may have meant
    near_documents: int = 0


class Match(NamedTuple):
    kind: refs.RuleKind
    values: list[str]
    selector: refs.Selector
    hits: Members
    named: list[Members]  # for each value: the fetches and imports that it names or redirects to
    near: list[Members]  # for each value: those that it nearly names, and that no value names

    def results(self, view: View, settled: Members | None = None) -> list[Matched]:
        """The result for each value. The `settled` records are not reported as near."""
        results = []
        for value, named, near in zip(self.values, self.named, self.near, strict=True):
            near = near - settled if near and settled else near
            results.append(Matched(value, len(named), self._names(view, near), len(near)))
        return results

    def _names(self, view: View, near: Members) -> list[str]:
        if not near or self.kind == "subject":
            return [OTHER_CASE] if near else []
        first = view.records(Members(islice(near, 10 * NEAR_NAMED)))
        return list(dict.fromkeys(entry.record["url"] for _, entry in first))[:NEAR_NAMED]


def _keys_of(kind: str, token: Token) -> bytes:
    assert isinstance(token, bytes)
    return selectors.subject_keys(token) if kind == "subject" else token


def clean_values(view: View, kind: str, given: str | Sequence[str], *, exact: bool = False) -> list[str]:
    """Parse a request. The parser leaves a value as it is if a record has it or a rule was given it."""
    checked = rule_kind(kind)

    @cache
    def ruled() -> dict[int, set[Token]]:
        tokens = defaultdict[int, set[Token]](set)
        for _, rule in rules.standing_rules(view):
            tokens[version_of(rule)] |= tokens_of(rule) if rule["kind"] == kind else set()
        return tokens

    def known(value: str) -> bool:
        try:
            token = token_of(view, checked, value)
            if kind in BY_ORIGIN or any(token_of(view, checked, value, each) in of for each, of in ruled().items()):
                return True
        except InputError:
            return False
        return bool(view.lookup([_keys_of(kind, token)]))

    return parse_request(kind, given, known, exact=exact)


def _hits_by_value(
    view: View, kind: refs.RuleKind, values: list[str], selector: refs.Selector, hits: Members
) -> list[Members]:
    if len(values) == 1:
        return [hits]
    tokens = [token_of(view, kind, value) for value in values]
    if kind in BY_ORIGIN:
        return [view.found("source" if kind == "source" else "grant", str(token)) & hits for token in tokens]
    if kind != "prefix":
        return list(view.lookup_each([_keys_of(kind, token) for token in tokens]))
    test, found = selectors.UrlRules(view, [selector]), defaultdict[Token, Members](Members)
    for at, entry in view.records(hits):
        for key in test.matching_record(entry.record):
            found[key].add(at)
    return [found[token] for token in tokens]


class _Stem:
    """The held pages that share a stem, by their parameters."""

    def __init__(self, pages: Members, urls: Mapping[int, str]) -> None:
        self._pages = pages
        self._having = defaultdict[str | tuple[str, ...], Members](Members)
        for at in pages:
            for name, values in _parameters(urls[at]).items():
                self._having[name].add(at)
                self._having[name, *values].add(at)

    def near(self, url: str) -> Members:
        having, none = self._having.get, Members()
        differing = (having(name, none) - having((name, *values), none) for name, values in _parameters(url).items())
        return self._pages - union(differing)


def _parameters(url: str) -> dict[str, list[str]]:
    """A URL's parameters, less those that masking empties: sessions and tokens do not tell pages apart."""
    return {name: values for name, values in parameters_of(split_url(masked_url(url))[1]).items() if any(values)}


def _near_urls(view: View, urls: list[str], taken: Members) -> Iterator[Members]:
    def originals(records: Members) -> Members:
        return documents.among(view, view.found("located", among=records)) - taken if records else records

    keys, forms = view.index_keys, [split_url(url) for url in urls]
    stems = list(dict.fromkeys(stem_of(normal) for host, normal in forms if host))
    found = list(view.lookup_each([keys.key("stem", stem) + keys.key("url", stem) for stem in stems]))
    counted = originals(union(found))
    pages = {stem: of for stem, each in zip(stems, found, strict=True) if (of := each & counted)}
    urls_held = {at: entry.record["url"] for at, entry in view.records(union(pages.values()))}
    held = {stem: _Stem(of, urls_held) for stem, of in pages.items()}
    for url, (host, normal) in zip(urls, forms, strict=True):
        near = held[stem].near(url) if host and (stem := stem_of(normal)) in held else Members()
        if host and re.fullmatch("[^/]+/", normal):  # a bare site
            near = near | originals(view.lookup([keys.key("domain", host)]))
        yield near


def match_request(view: View, kind: str, given: str | Sequence[str], *, exact: bool = False) -> Match:
    """Parse a request and look each value up. Nothing is refused here for being near."""
    return match_values(view, kind, clean_values(view, kind, given, exact=exact))


def match_values(view: View, kind_name: str, values: list[str]) -> Match:
    kind = rule_kind(kind_name)
    if kind in ("record", "hash"):  # an abbreviation names nothing once its record is erased
        values = list(dict.fromkeys(selectors.whole_digest(view, kind, value).hex() for value in values))
    selector = selectors.make_selector(view, kind, values)
    hits, others, responses = selectors.hits(view, selector), not_documents(view), view.found("response", "status")

    def reached(found: Members) -> Members:
        if kind in BY_ADDRESS and found.intersect(responses):
            return found | follow_redirects(view, found)[0]
        return graph.with_ancestors(view, found) if found and kind in ("record", "hash") else found

    def documents_of(sets: Iterable[Members]) -> list[Members]:
        records = list(map(reached, sets))
        counted = documents.among(view, union(records))
        return [each & counted if each else each for each in records]

    named = documents_of(_hits_by_value(view, kind, values, selector, hits))
    near = [Members()] * len(values)
    if kind == "url":
        taken = union(named)
        near = [pages - others - taken if pages else pages for pages in documents_of(_near_urls(view, values, taken))]
    elif kind == "subject":
        folded = view.lookup_each([view.index_keys.subject(value)[:KEY_SIZE] for value in values])
        near = [documents.originals(view, found - hits) for found in folded]
    return Match(kind, values, selector, hits, named, near)


def in_doubt(kind: str, results: Sequence[Matched]) -> list[Matched]:
    """The values with near matches. A subject held exactly as typed is not in doubt: another case is someone else."""
    return [each for each in results if each.near and not (kind == "subject" and each.documents)]


def refuse_near(kind: str, results: Sequence[Matched], remedy: str = "name them too") -> None:
    if not (doubts := in_doubt(kind, results)):
        return
    lines = ["nothing was signed, since the request may mean more than it names:"]
    for each in doubts[:NEAR_NAMED]:
        lines.append(f"  {each.value} is near {count(each.near_documents)}:")
        lines += (f"    {name if kind == 'subject' else masked_url(name)}" for name in each.near)
    if kind == "subject":
        remedy = "write the id as its source does"
    elif any(re.fullmatch("[^/]+/", split_url(each.value)[1]) for each in doubts):
        remedy += ", use --domain for a whole site"
    lines.append(f"If those are meant, {remedy}. If not, add --exact")
    raise RefusedError("\n".join(lines), values=[vars(each) for each in doubts])


def rules_given(view: View, kind: str, values: Sequence[str]) -> dict[str, tuple[refs.Rule, set[Token]]]:
    """The standing rules that were given any of these values, each with its tokens for those values."""

    @cache
    def tokens(version: int) -> set[Token]:
        return {token_of(view, rule_kind(kind), value, version) for value in values}

    return {
        name: (rule, named)
        for name, rule in rules.standing_rules(view)
        if rule["kind"] == kind and (named := tokens(version_of(rule)) & tokens_of(rule))
    }


def choose_rules(
    view: View, name: str | None, kind: str | None, given: str | Sequence[str]
) -> tuple[dict[str, tuple[refs.Rule, set[Token]]], list[str]]:
    """The standing rule with this id, or those that were given any of these values; and the values, clean."""
    if (name is None) == (kind is None):
        raise InputError("give either a rule's id or one of its values: `prov rules` lists the rules")
    if kind is None:
        standing = rules.standing_rules(view)
        chosen = {each: (rule, tokens_of(rule)) for each, rule in standing if name and each.startswith(name)}
        if len(chosen) != 1:
            raise InputError(f"{name!r} does not name one standing rule: `prov rules` lists them")
        return chosen, []
    values = clean_values(view, kind, given, exact=True)
    if not (chosen := rules_given(view, kind, values)):
        raise InputError(
            f"no standing rule was given that {kind}: `prov find --{kind} VALUE` shows those that reach it"
        )
    return chosen, values
