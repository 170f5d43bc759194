"""Selectors: the values that a rule, a hold or a search names, as keyed digests, and the records that they hit."""

from collections.abc import Iterable, Iterator
from typing import get_args

from cas.core import refs
from cas.core.errors import InputError
from cas.core.ids import BlobId
from cas.core.index_keys import KEY_SIZE, SUBJECT_SIZE, format_1_keys, id_key, split_keys
from cas.core.records import Record
from cas.core.sets import Members, union
from cas.core.url_masking import masked_url
from cas.core.urls import NORMALISATION_VERSION, host_suffixes, in_given_order, normal_domain, split_prefix, split_url
from cas.rights.reach import BY_ADDRESS, BY_ORIGIN, OriginKind, SelectorKind
from cas.store.shares import in_shares
from cas.store.view import View, is_hex_id

KINDS: tuple[refs.RuleKind, ...] = get_args(refs.RuleKind)

Token = bytes | str  # one value as a selector stores it: an index key, or the id of a source or grant


def version_of(selector: refs.Selector) -> int:
    """The version of URL and subject normalisation that its index keys were made with."""
    return selector.get("normalisation", 1)


def token_of(view: View, kind: SelectorKind, value: str, version: int = NORMALISATION_VERSION) -> Token:
    keys = view.index_keys
    if kind in BY_ORIGIN:
        return _origin_id(view, kind, value)
    if kind == "url":
        return keys.key("url", split_url(value, version)[1])
    if kind == "prefix":
        return keys.key("prefix", split_prefix(value, version)[1])
    if kind == "domain":
        return keys.key("domain", normal_domain(value))
    if kind == "subject":
        digest = keys.subject(value)
        return digest[:KEY_SIZE] + (b"" if version == 1 else digest[SUBJECT_SIZE:])
    digest = whole_digest(view, kind, value)
    return id_key(digest) if kind == "record" else keys.body(digest)


def whole_digest(view: View, kind: str, value: str) -> bytes:
    """Of a record's id or a body's hash, which may be abbreviated."""
    if len(value) == 64 and is_hex_id(value):
        return bytes.fromhex(value)
    for digest in view.by_digest(value, "id" if kind == "record" else "body"):
        return digest
    raise InputError(f"no {kind} starts with {value}: give all 64 hex digits")


def _origin_id(view: View, kind: OriginKind, value: str) -> str:
    for name in (value, view.index_keys.source(value)) if kind == "source" else (value,):
        if view.ref(refs.SOURCE / name) if kind == "source" else view.ref(refs.GRANT / name):
            return name
    raise InputError(f"there is no {kind} {value!r}: `prov {kind} list` shows them")


def make_selector(view: View, kind: SelectorKind, values: Iterable[str]) -> refs.Selector:
    """The values must be clean: `requests.parse_request` makes them so."""
    values, selector = list(values), refs.Selector(kind=kind, normalisation=NORMALISATION_VERSION, keys=b"")
    if kind == "prefix":
        starts = set(map(split_prefix, values))
        hosts = {view.index_keys.key("domain", host) for host, _ in starts}
        prefixes = sorted((len(start), view.index_keys.key("prefix", start)) for _, start in starts)
        return selector | {"keys": b"".join(sorted(hosts)), "prefixes": prefixes}
    if kind in BY_ORIGIN:
        return selector | {"names": sorted({_origin_id(view, kind, value) for value in values})}
    keys = sorted({key for value in values if isinstance(key := token_of(view, kind, value), bytes)})
    if kind == "subject":  # with the lengths, an erasure can find a subject in notes
        return selector | {"subjects": keys, "lengths": sorted(set(map(len, values)))}
    return selector | {"keys": b"".join(keys)}


def tokens_of(selector: refs.Selector) -> set[Token]:
    if selector["kind"] == "prefix":
        return {key for _, key in selector["prefixes"]}
    return {*selector.get("names", ()), *selector.get("subjects", ()), *split_keys(selector["keys"])}


def limited_to(rule: refs.Rule, tokens: set[Token]) -> refs.Rule:
    """The rule with only these of its values."""
    if rule["kind"] == "prefix":
        return rule | {"prefixes": [pair for pair in rule["prefixes"] if pair[1] in tokens]}
    if "names" in rule:
        rule = rule | {"names": [name for name in rule["names"] if name in tokens]}
    if "subjects" in rule:
        rule = rule | {"subjects": [key for key in rule["subjects"] if key in tokens]}
    return rule | {"keys": b"".join(key for key in split_keys(rule["keys"]) if key in tokens)}


def subject_keys(token: bytes) -> bytes:
    """A subject's index keys. Records of format 1 did not keep its spelling, so they match in any letter case."""
    return token[KEY_SIZE:] + format_1_keys(token[:KEY_SIZE])


def index_keys(selector: refs.Selector) -> bytes:
    keys = selector["keys"] + b"".join(map(subject_keys, selector.get("subjects", ())))
    by_old_form = version_of(selector) == 1 and selector["kind"] in BY_ADDRESS
    return keys + format_1_keys(keys) if by_old_form else keys


def hits(view: View, selector: refs.Selector, among: Members | None = None) -> Members:
    if (kind := selector["kind"]) in BY_ORIGIN:
        found = view.found(kind, *selector["names"]) - view.erased if selector["names"] else Members()
    else:
        found = view.lookup([index_keys(selector)])
    if among is not None:
        found = found & among
    if selector["kind"] == "prefix":
        test = UrlRules(view, [selector])

        def covered(some: Members) -> Members:
            return Members(at for at, entry in view.records(some) if any(test.matching_record(entry.record)))

        found = union(in_shares(found, covered))
    return found


def own_urls(view: View, members: Members) -> bytes:
    """The index keys of these records' unmasked URLs, where masking would change them."""
    urls = {entry.record["url"] for _, entry in view.records(members)}
    return b"".join(sorted({view.index_keys.url(url) for url in urls if masked_url(url) != url}))


def printed_alike(view: View, rule: refs.Rule, found: Members) -> Members:
    """The hits that match the rule only once their URL is masked. They may be other people's pages."""
    if rule["kind"] != "url" or version_of(rule) == 1 or not found:
        return Members()
    named = set(split_keys(rule["keys"] + rule.get("unmasked", b"")))
    return Members(at for at, entry in view.records(found) if view.index_keys.url(entry.record["url"]) not in named)


def named_by_hash(view: View, selectors: Iterable[refs.Selector], digests: Iterable[BlobId]) -> set[BlobId]:
    """The loose blobs that a selector names by hash. This is how a rule covers a contract, which has no record."""
    keys = {key for selector in selectors if selector["kind"] == "hash" for key in split_keys(selector["keys"])}
    return {digest for digest in digests if view.index_keys.body(digest) in keys} if keys else set()


class UrlRules:
    """Tests whether rules cover a URL, which need not be in the store."""

    def __init__(self, view: View, rules: Iterable[refs.Selector]) -> None:
        self._key = view.index_keys.key
        self._keys: dict[int, set[bytes]] = {}  # by version of the normal form
        self._lengths: set[int] = set()
        self._last: tuple[int, str, set[bytes]] = 0, "", set()
        for rule in rules:
            keys = split_keys(rule["keys"]) if rule["kind"] in ("url", "domain") else []
            for length, key in rule.get("prefixes", ()):
                keys.append(key)
                self._lengths.add(length)
            if keys:
                self._keys.setdefault(version_of(rule), set()).update(keys)

    def __bool__(self) -> bool:
        return bool(self._keys)

    def covers(self, url: str) -> bool:
        return any(self.matching(url))

    def matching(self, url: str) -> Iterator[bytes]:
        """The index keys of the values that cover it."""
        for version, wanted in self._keys.items():
            host, normal = split_url(url, version)
            yield from self._by_domain(version, host) if host else ()
            forms = {normal} if version == 1 else {normal, split_url(masked_url(url))[1]}
            keys = [self._key("url", form) for form in forms]
            for form in {*forms, normal if version == 1 else in_given_order(url)} if self._lengths else ():
                keys += (self._key("prefix", form[:length]) for length in self._lengths if length <= len(form))
            yield from wanted.intersection(keys)

    def _by_domain(self, version: int, host: str) -> set[bytes]:
        """The last answer is kept, since a large removal is mostly of one host."""
        if (last := self._last)[:2] != (version, host):
            keys = (self._key("domain", suffix) for suffix in host_suffixes(host))
            last = self._last = version, host, self._keys[version].intersection(keys)
        return last[2]

    def matching_record(self, record: Record) -> Iterator[bytes]:
        """`matching` for a record. An opt-out file matches only with its whole site, since other pages need it."""
        url = record["url"]
        return self.matching(split_url(url)[0] or url if record.get("role") == "opt_out" else url)
