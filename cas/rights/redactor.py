"""Taking erased URLs, hosts, paths and subjects out of text.

Words are tested against the rules' keyed digests, so a note can be cleaned long after the values were typed.
"""

import json
import re
from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple

from cas.core import refs
from cas.core.encoding import Object
from cas.core.ids import SegmentRoot
from cas.core.index_keys import KEY_SIZE, split_keys
from cas.core.sets import POSITION_BITS, Members, address
from cas.core.urls import split_url
from cas.rights.reach import BY_ADDRESS
from cas.rights.selectors import UrlRules
from cas.store.index.sorted_arrays import as_numbers, distinct_keys, sort_keys
from cas.store.places import note_of, read_moves
from cas.store.shares import in_shares, is_shared
from cas.store.view import View

ERASED = "[erased]"
# A shorter subject, or a number with fewer digits, would match unrelated notes by chance.
_SHORTEST_SUBJECT, _SHORTEST_NUMBER = 3, 6
_WORD = re.compile(r"(?:(?![,;]https?://)[^\s<>\"`|，。；（）“”‘’])+")
_ASCII_WORD = re.compile(r"[!#-;=?-~]+")  # Chinese puts no space around a URL
_HOST = re.compile(r"(?<![\w.-])(?:[a-zA-Z]{2,8}://)?[\w-]+(?:\.[\w-]+)+|(?<![a-zA-Z0-9])https?://")
_LITERAL = re.compile(r"'([^']*(?:''[^']*)*)'")  # of SQL, where a list of URLs may have no space in it
_CLOSING = ".,;:!?)]}'"
_URLS_IN_A_WORD, _MOST_NEEDLES, _FEW_HOSTS = 8, 100, 1000
_EDGE = re.compile(r"(?<![a-zA-Z0-9])|(?![a-zA-Z0-9])")


def _subjects_of(rule: refs.Selector) -> list[bytes]:
    """The index keys of a rule's subjects that ignore letter case, since a note may use any."""
    return [*split_keys(rule["keys"]), *(token[:KEY_SIZE] for token in rule.get("subjects", ()))]


def _needles(kind: str, values: Sequence[str], hosts: set[str]) -> list[bytes] | None:
    """Words of which any mention must contain one; None if they are many, or can be spelt in other ways."""
    if len(values) + len(hosts) > _MOST_NEEDLES:
        return None
    named = {split_url(value)[0] for value in values} if kind in BY_ADDRESS else set()
    words = [host if host and host[-1].isalpha() else "" for host in hosts | named]  # an IP address has many forms
    words += (value.strip().lower() for value in values if kind == "subject")
    return [word.encode() for word in words] if all(word and word.isascii() for word in words) else None


def _has(keys: bytes, key: bytes) -> bool:
    """Whether sorted, joined index keys include this one."""
    starts = range(0, len(keys), KEY_SIZE)
    return keys.startswith(key, KEY_SIZE * bisect_left(starts, key, key=lambda at: keys[at : at + KEY_SIZE]))


class _Survey(NamedTuple):
    unnamed: bytes
    hosts: set[str | None]
    paths: list[tuple[int, str]]


class Redactor:
    """Removes from text what these erasing rules name, and the URLs of `doomed` and of what they erased before.

    Given the `values` of a new rule, it can tell at a glance that most notes name nothing.
    """

    def __init__(
        self, view: View, rules: Mapping[str, refs.Selector], doomed: Members, values: Sequence[str] | None = None
    ) -> None:
        self._keys, erasing = view.index_keys, rules.values()
        self._rules = UrlRules(view, erasing)
        self._domains = UrlRules(view, (rule for rule in erasing if rule["kind"] == "domain"))
        by_subject = [rule for rule in erasing if rule["kind"] == "subject"]
        self._subjects = {key for rule in by_subject for key in _subjects_of(rule)}
        self._lengths = sorted({length for rule in by_subject for length in rule.get("lengths", ())}, reverse=True)
        self._view, self._doomed = view, doomed
        logs = (log for _, log in view.refs_of(refs.ERASED) if not rules.keys().isdisjoint(log["rules"]))
        shares = list(in_shares(doomed, self._survey))
        self.unnamed = distinct_keys(each.unnamed for each in shares)  # of the doomed records' URLs that no rule names
        self._urls = [keys for keys in (self.unnamed, *(log["urls"] for log in logs)) if keys]  # each is sorted
        # Each URL that `is_erased` has one of these keys, or its domain has.
        self.address_keys = [*self._urls, *(rule["keys"] for rule in erasing if rule["kind"] in BY_ADDRESS)]
        self.hosts = {host for each in shares for host in each.hosts if host}  # of the doomed records
        self.paths: dict[int, set[str]] = {}  # doomed documents that were whole files, by segment
        for at, row in chain.from_iterable(each.paths for each in shares):
            self.paths.setdefault(at >> POSITION_BITS, set()).add(row)
        self._needles = None
        if values is not None and all(None not in each.hosts for each in shares):
            self._needles = _needles(next(iter(erasing))["kind"], values, self.hosts)

    def _survey(self, doomed: Members) -> _Survey:
        unnamed, hosts, paths = bytearray(), set[str | None](), []
        for at, entry in self._view.records(doomed):
            if "url" in entry.record:
                host, normal = split_url(entry.record["url"])
                if not (self._rules and self._rules.covers(entry.record["url"])):
                    unnamed += self._keys.key("url", normal)
                hosts.add(host)
            if isinstance(row := entry.record.get("row"), str) and '"path":' in entry.record.get("meta", ""):
                paths.append((at, row))
        return _Survey(bytes(unnamed), hosts, paths)

    def may_change(self, note: bytes) -> bool:
        """False only if a note's JSON names nothing erased. Without escapes, only its letter case can hide a word."""
        if self._needles is None or not note.isascii() or b"%" in note or b"\\" in note:
            return True
        return any(map(note.lower().__contains__, self._needles))

    def _remains(self, kind: str, value: str) -> bool:
        """Whether a record that stays has this URL or domain."""
        return is_shared(self._view, self._keys.key(kind, value), self._doomed)

    def without_places(self, note: Object) -> Object:
        """A note of moves loses only the erased records. Like records, it must keep the paths of those that stay."""
        root = SegmentRoot(bytes.fromhex(note["segment"]))
        first, moves = address(self._view.numbers[root]), read_moves(json.dumps(note).encode())
        gone = self._doomed | self._view.erased
        kept = {position: move for position, move in moves.items() if first + position not in gone}
        return note if len(kept) == len(moves) else note_of(root, kept)

    def emptied_hosts(self, hosts: Iterable[str]) -> set[str]:
        """The hosts that will have no record left after the erasure."""
        keys = {host: self._keys.key("domain", host) for host in hosts}
        if len(keys) <= _FEW_HOSTS:
            return {host for host in keys if not self._remains("domain", host)}
        gone = self._doomed | self._view.erased
        found = self._view.matches(sort_keys(as_numbers(b"".join(keys.values()))))
        living = {key for key, addresses in found if addresses[0] not in gone or not Members(addresses) <= gone}
        return {host for host, key in keys.items() if int.from_bytes(key) not in living}

    def is_erased(self, url: str) -> bool:
        host, normal = split_url(url)
        forms = {normal, split_url(url, 1)[1]}
        went = any(_has(keys, self._keys.key("url", form)) for keys in self._urls for form in forms)
        if not ((went and not self._remains("url", normal)) or self._rules.covers(url)):
            return False
        # A bare host means the site, and not its home page.
        return self._domains.covers(url) if host and "/" not in url and self._remains("domain", host) else True

    def text(self, text: str, *, is_reason: bool = False) -> str:
        """In the reason for a subject's rule (`is_reason`), even a very short subject is removed."""
        return self.without_subjects(self.without_urls(text), is_reason=is_reason)

    def without_subjects(self, text: str, *, is_reason: bool, mark: str = ERASED) -> str:
        for length in self._lengths:
            text = self._without_subjects(text, length, is_reason, mark)
        return text

    def without_urls(self, text: str) -> str:
        if not (self._urls or self._rules):
            return text
        text = _WORD.sub(self._without_url, _LITERAL.sub(self._literal_without_url, text))
        return text if text.isascii() else _ASCII_WORD.sub(self._without_url, text)

    def requested(self, value: str | None, kind: str) -> str | None:
        """A value of a takedown that only withholds. It is one whole value, so no word has to be picked out."""
        if value is None:
            return None
        if kind == "subject":
            return None if self._keys.subject(value)[:KEY_SIZE] in self._subjects else value
        if kind in ("url", "domain", "prefix") and (self._urls or self._rules) and self.is_erased(value):
            return None
        names_more = kind == "source" or self._lengths or value.count("://") > 1
        return None if names_more and self.text(value) != value else value

    def names_subject_of(self, rule: refs.Selector) -> bool:
        return rule["kind"] == "subject" and not self._subjects.isdisjoint(_subjects_of(rule))

    def value(self, value: Any, is_reason: bool) -> Any:
        """Redact any JSON value. Field names lose only URLs, since a subject may be spelt like one."""
        if isinstance(value, dict):
            clean = {self.without_urls(key): self.value(each, is_reason) for key, each in value.items()}
            return clean | {"where": ERASED} if self._hides_erased(clean.get("where")) else clean
        if isinstance(value, list):
            return [self.value(each, is_reason) for each in value]
        return self.text(value, is_reason=is_reason) if isinstance(value, str) else value

    def _hides_erased(self, expression: object) -> bool:
        """Whether an SQL expression still names something erased once its quoting and wildcards are undone."""
        if not isinstance(expression, str):
            return False
        plain = re.sub(r"%(?![0-9A-F]{2})|[$^*(),|]", " ", expression.replace("''", "'").replace("\\", ""))
        plain = re.sub(r"(?<=[' ])\.|(?<!\w)'", " ", plain)
        return self.text(plain) != plain

    def _literal_without_url(self, found: re.Match[str]) -> str:
        value = found[1].replace("''", "'").strip("%")  # it may be a pattern of LIKE
        return f"'{ERASED}'" if _WORD.fullmatch(value) and _HOST.match(value) and self.is_erased(value) else found[0]

    def _without_url(self, found: re.Match[str]) -> str:
        word = found[0]
        for host in islice(_HOST.finditer(word), _URLS_IN_A_WORD):
            start, bare = host.start(), len(word.rstrip(_CLOSING))
            for end in dict.fromkeys((bare, min(bare + 1, len(word)), len(word))):
                if self.is_erased(word[start:end]):
                    return word[:start] + ERASED + word[end:]
            # A file that is named after a site: example.org.warc.gz, example.org-2026.warc
            for cut in islice(re.finditer(r"[._-]|$", host[0]), _URLS_IN_A_WORD if self._domains else 0):
                name = host[0][: cut.start()]
                if "." in name and "//" not in name and self._domains.covers(name):
                    return word[:start] + ERASED + word[start + len(name) :]
        return word

    def _without_subjects(self, text: str, length: int, is_reason: bool, mark: str) -> str:
        edges = dict.fromkeys(edge.start() for edge in _EDGE.finditer(text))
        pieces: list[str] = []
        done = 0
        for start in edges:
            if start < done or start + length not in edges:
                continue
            word = text[start : start + length]
            shortest = 2 if is_reason else _SHORTEST_NUMBER if word.isdigit() else _SHORTEST_SUBJECT
            distinctive = word == word.strip() and len(word.encode(errors="replace")) >= shortest
            if distinctive and self._keys.subject(word)[:KEY_SIZE] in self._subjects:
                pieces += (text[done:start], mark)
                done = start + length
        return "".join(pieces) + text[done:]
