"""robots.txt by RFC 9309, and the path patterns that other opt-out files borrow from it.

Files are read as Latin-1, so that one character is one octet, which is what the RFC compares.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

from cas.rights.detect.crawlers import ADDRESS, TOKEN, tokens

MAX_BYTES = 4 << 20  # of an opt-out file; §2.5 asks for at least 500 KiB

_RESPELT = re.compile(r"%[0-9A-Fa-f]{2}|[^A-Za-z0-9._~:/?@!$&()*+,;=-]")
# §2.2.2 compares reserved characters in one spelling. Only those that divide a URL differ from their escapes.
_PLAIN = frozenset("ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-._~:@!()+,;")
_BEFORE_QUERY = re.compile(r"[^?*]*+(?:\?|[^?&=]*+[?&=])")
_BETWEEN_WORDS = re.compile(r"[*$?/]|%[23]F")

_RULES = frozenset({"allow", "disallow", "content-usage"})
_KEYS = _RULES | {"user-agent", "content-signal", "license", "crawl-delay", "sitemap"}
# §2.2.4 lets a crawler be lenient, and a misspelt refusal is still a refusal.
_SPELLINGS = {key: key for key in _KEYS} | {
    **dict.fromkeys(("dissallow", "dissalow", "disalow", "diasllow", "disallaw"), "disallow"),
    **dict.fromkeys(("useragent", "user agent", "user_agent"), "user-agent"),
}
# What editors leave around a key: zero-width and no-break spaces, and the full-width colon.
_TYPED = {b"\xe2\x80\x8b": b"", b"\xc2\xa0": b" ", b"\xef\xbc\x9a": b":"}
_TYPED_START = re.compile(rb"(?im)^(?:[ \t]|%b)*+[a-z _-]++(?:[ \t:]|%b)*+" % ((b"|".join(_TYPED),) * 2))
_BOM = "\xef\xbb\xbf"
_RECORD = re.compile(r"[\w -]+", re.ASCII)
_BURIED = re.compile(r"(?:user-agent|disallow)\s*+:", re.IGNORECASE)
_NO_COLON = re.compile(r"[ \t]*+(user-agent|disallow)([ \t]++)(\S++)[ \t]*+", re.IGNORECASE)
_LISTED = re.compile(r"(?<![\w./-])[a-z][\w-]*+|(?<![^\s,;|\"'])\*(?![^\s,;|\"'])", re.ASCII)
_DIGITS_ON = re.compile(r"\d.*")


def octets(text: str) -> str:
    """Text as its UTF-8 octets, one character each."""
    return text.encode(errors="replace").decode("latin-1")


def _respell(found: re.Match[str]) -> str:
    character = found[0] if len(found[0]) == 1 else chr(int(found[0][1:], 16))
    return character if character in _PLAIN else f"%{ord(character):02X}"


def canonical_path(path: str) -> str:
    """A URL's path and query in the one spelling that patterns are compared with (§2.2.2, §2.2.3)."""
    return _RESPELT.sub(_respell, octets(path)).replace("*", "%2A").replace("$", "%24")


def canonical_pattern(pattern: str) -> str:
    """The same for a pattern given in octets, where `*` and a final `$` keep their meaning."""
    pattern = _RESPELT.sub(_respell, pattern)
    return pattern[:-1].replace("$", "%24") + pattern[-1:]


def _plain_query(text: str) -> str | None:
    """A path or pattern with `/` and `?` unescaped in its query, where they divide nothing; None without a query.

    A wildcard may stand for the `?`, so after one a `&` or `=` shows the query too.
    """
    before = _BEFORE_QUERY.match(text)
    return before and before[0] + text[before.end() :].replace("%2F", "/").replace("%3F", "?")


def matches(pattern: str, path: str) -> bool:
    if _matches(pattern, path):
        return True
    plain = "?" in path and ("%" in path or "%" in pattern) and _plain_query(pattern)
    return bool(plain and _matches(plain, _plain_query(path) or path))


def _matches(pattern: str, path: str) -> bool:
    """Match from the start. Each piece takes its leftmost match, which needs no backtracking."""
    anchored = pattern.endswith("$")
    first, *pieces = pattern.removesuffix("$").split("*")
    if not path.startswith(first):
        return False
    if not pieces:
        return not anchored or path == first
    last = pieces.pop() if anchored else ""
    position = len(first)
    for piece in pieces:
        position = path.find(piece, position)
        if position < 0:
            return False
        position += len(piece)
    return path.endswith(last, position)


def specificity(pattern: str) -> int:
    """A pattern's length, the same however its query is spelt."""
    return len(("%" in pattern and _plain_query(pattern)) or pattern)


class Rule(NamedTuple):
    pattern: str
    allow: bool

    def __str__(self) -> str:
        return f"{'Allow' if self.allow else 'Disallow'}: {self.pattern}"


def _longest_word(pattern: str) -> str:
    """A text that every matching path holds, however its query is spelt."""
    return str(max(_BETWEEN_WORDS.split(pattern), key=len))


class Group:
    """Consecutive User-agent lines share one group, whose values are kept by key."""

    def __init__(self) -> None:
        self.values: dict[str, list[str]] = {}
        self._patterns: list[tuple[str, str, str, bool]] | None = None
        self._last: tuple[str, Rule | None] = "", None

    def rule(self, path: str) -> Rule | None:
        last_path, last_rule = self._last  # a page is judged for many crawlers, which often share a group
        if path == last_path:
            return last_rule
        if self._patterns is None:
            self._patterns = [
                (
                    pattern.partition("*")[0].partition("?")[0].removesuffix("$"),
                    _longest_word(pattern),
                    pattern,
                    key == "allow",
                )
                for key in ("allow", "disallow")
                for pattern in map(canonical_pattern, filter(None, self.values.get(key, ())))
            ]
        rule = strongest(
            Rule(pattern, allow)
            for start, word, pattern, allow in self._patterns
            if word in path and path.startswith(start) and matches(pattern, path)
        )
        self._last = path, rule
        return rule


def strongest(rules: Iterable[Rule]) -> Rule | None:
    """The longest rule decides, and Allow wins a tie."""
    found = list(rules)
    if len(found) < 2:
        return found[0] if found else None
    return max(found, key=lambda rule: (specificity(rule.pattern), rule.allow))


def _rule(groups: Iterable[Group], path: str) -> Rule | None:
    if path == "/robots.txt":  # §2.2.2
        return None
    return strongest(filter(None, (group.rule(path) for group in groups)))


def _refusal(groups: Iterable[Group], path: str) -> Rule | None:
    rule = _rule(groups, path)
    return rule if rule and not rule.allow else None


def _retyped(start: re.Match[bytes]) -> bytes:
    text = start[0]
    for typed, meant in _TYPED.items():
        text = text.replace(typed, meant)
    return text


def _lines(body: bytes) -> list[str]:
    # Drop zero bytes and the byte order mark, so that the refusals in a UTF-16 file are read too.
    text = body[:MAX_BYTES].replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xfe\xff").replace(b"\r", b"\n")
    if not text.isascii() and any(typed in text for typed in _TYPED):
        text = _TYPED_START.sub(_retyped, text)
    # A byte order mark before a group starts a new line: one file was appended to another there.
    return re.sub(f"{_BOM}(?=(?i:user-agent))", "\n", text.decode("latin-1")).split("\n")


class Robots:
    """One parsed file. Agents are lower-case tokens, and paths come from `canonical_path`.

    A User-agent line names one token. Sites also list several on a line, or paste a whole header. Such a group
    *mentions* the agents: it can refuse them, but allows nothing that the RFC's reading would not.
    """

    def __init__(self, body: bytes) -> None:
        self.groups: dict[str, list[Group]] = {}
        self.mentions: dict[str, list[Group]] = {}
        self.garbled: set[str] = set()  # agents for which a line seems to be a rule but is none; `*` for any
        self._ungrouped = group = Group()
        naming = records = prose = False
        for line in _lines(body):
            line = line.partition("#")[0]
            name, colon, value = line.partition(":")
            if line and not colon and (bare := _NO_COLON.fullmatch(line)):
                name, colon, value = bare.groups()
            key = _SPELLINGS.get(name.strip(" \t").lower())
            if key is None or not colon:
                if line.strip(_BOM + " \t\0\x1a"):
                    records, prose = records or bool(colon and _RECORD.fullmatch(name)), True
                    if _BURIED.search(line) and _BOM[-1] not in line[:3]:  # skip a line with a stray byte order mark
                        self.garbled.add("*")
                continue
            records, value = True, value.strip(" \t")
            if key == "user-agent":
                if not naming:
                    group, naming = Group(), True
                self._name(value.lower(), group)
            else:
                group.values.setdefault(key, []).append(value)
                naming = naming and key not in _RULES
        self.is_prose = prose and not records  # such as an error message

    def _name(self, value: str, group: Group) -> None:
        found = TOKEN.match(value)
        named = found[0] if found else ""
        others = [] if named.isalpha() else [_DIGITS_ON.sub("", named)]  # by the RFC's grammar a digit ends the token
        if named == "mozilla" and " " in value:
            named, others = "", list(tokens(value)[:-1] or [named])
        elif named != value:
            others += _LISTED.findall(ADDRESS.sub(" ", value))
        if named != value and ("<" in value or _BURIED.search(value)):  # markup, or lines that were run together
            self.garbled.update(["*"] if value.startswith("*") else [named, *others])
        for agent in (named, *others):
            if (
                agent
                and group not in (held := (self.groups if agent == named else self.mentions).setdefault(agent, []))[-1:]
            ):
                held.append(group)

    def _chosen(self, agent: str) -> tuple[list[Group], list[Group]]:
        """The groups that govern an agent, and those that can only refuse it."""
        mentions = self.mentions.get(agent, [])
        if agent in self.groups:
            return self.groups[agent], mentions
        return self.groups.get("*", []), mentions or self.mentions.get("*", [])

    def rule(self, agent: str, path: str, aliases: Iterable[str] = ()) -> Rule | None:
        """The line that decides; without one, the path is allowed. A group for an alias can only refuse."""
        groups, mentions = self._chosen(agent)
        if mentions and (rule := self.refusal(agent if agent in self.mentions else "*", path)):
            return rule
        for alias in aliases:
            if rule := _refusal(self.groups.get(alias, ()), path):
                return rule
        return _rule(groups, path)

    def refusal(self, agent: str, path: str) -> Rule | None:
        """The line that refuses an agent by name. The `*` group does not count."""
        groups, mentions = self.groups.get(agent, []), self.mentions.get(agent)
        return _refusal(groups, path) or (_refusal(groups + mentions, path) if mentions else None)

    def named(self) -> list[str]:
        return list(self.groups | self.mentions)

    def values(self, agent: str, key: str) -> list[str]:
        """An extension's lines in the agent's groups, or else those that stand before every group."""
        groups, mentions = self._chosen(agent)
        return (_values(groups, key) or self._ungrouped.values.get(key, [])) + _values(mentions, key)

    def own_values(self, agent: str, key: str) -> list[str]:
        """An extension's lines in the groups that have the agent's name."""
        return _values(self.groups.get(agent, []) + self.mentions.get(agent, []), key)

    def all_values(self, key: str) -> list[str]:
        """An extension's lines, whichever agent they are for."""
        named = [[self._ungrouped], *self.groups.values(), *self.mentions.values()]
        return _values(dict.fromkeys(group for groups in named for group in groups), key)


def _values(groups: Iterable[Group], key: str) -> list[str]:
    return [value for group in groups for value in group.values.get(key, ())]
