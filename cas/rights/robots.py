"""robots.txt by RFC 9309, and the path patterns that other opt-out files borrow from it.

Files are read as Latin-1, so that one character is one octet, which is what the RFC compares.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

MAX_BYTES = 512 * 1024  # §2.5 asks for at least 500 KiB

_TOKEN = re.compile(r"[\w-]+|\*(?!\S)", re.ASCII)  # digits are not in the RFC, but AI2Bot and MJ12bot have them
_DIGITS_ON = re.compile(r"\d.*")
_RESPELT = re.compile(r"%[0-9A-Fa-f]{2}|[^A-Za-z0-9._~:/?@!$&()*+,;=-]")
_ESCAPE, _NOT_ASCII = re.compile(r"%[0-9A-Fa-f]{2}"), re.compile(r"[^!-~]")
_UNRESERVED = frozenset("ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-._~")
_RULES = frozenset({"allow", "disallow", "content-usage"})
_KEYS = _RULES | {"user-agent", "content-signal", "license", "crawl-delay"}
# §2.2.4 lets a crawler be lenient, and a misspelt refusal is still a refusal.
_SPELLINGS = {key: key for key in _KEYS} | {
    **dict.fromkeys(("dissallow", "dissalow", "disalow", "diasllow", "disallaw"), "disallow"),
    **dict.fromkeys(("useragent", "user agent"), "user-agent"),
}


def token(agent: str | None) -> str:
    """The product token that starts an agent's name, in lower case; `*` stands for no name."""
    found = _TOKEN.match(agent or "*")
    return found[0].lower() if found else ""


def octets(text: str) -> str:
    """Text as its UTF-8 octets, one character each."""
    return text.encode(errors="replace").decode("latin-1")


def _respell(found: re.Match[str]) -> str:
    character = found[0] if len(found[0]) == 1 else chr(int(found[0][1:], 16))
    return character if character in _UNRESERVED else f"%{ord(character):02X}"


def canonical_path(path: str) -> str:
    """A URL's path and query in the one spelling that patterns are compared with (§2.2.2, §2.2.3)."""
    return _RESPELT.sub(_respell, octets(path)).replace("*", "%2A").replace("$", "%24")


def canonical_pattern(pattern: str) -> str:
    """The same for a pattern given in octets, where `*` and a final `$` keep their meaning."""
    pattern = _RESPELT.sub(_respell, pattern)
    return pattern[:-1].replace("$", "%24") + pattern[-1:]


def _as_sent(text: str) -> str:
    """Octets with only the case of their escapes evened out."""
    return _ESCAPE.sub(lambda found: found[0].upper(), text)


def _spelt_alike(pattern: str, url: str) -> bool:
    """Whether a pattern with escapes matches the URL as it was recorded.

    §2.2.2 equates `%62` with `b`, but the parser that site owners test their files with does not. Where only the
    RFC's reading lets an Allow line through, the refusal stands.
    """
    written = _as_sent(_NOT_ASCII.sub(_respell, pattern))
    return "%" not in written or matches(written, _as_sent(octets("/" + "".join(url.split("/", 3)[3:]))))


def matches(pattern: str, path: str) -> bool:
    """Match from the start. The leftmost place for each piece is never worse, so nothing backtracks."""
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


class Rule(NamedTuple):
    pattern: str
    allow: bool

    def __str__(self) -> str:
        return f"{'Allow' if self.allow else 'Disallow'}: {self.pattern}"


class Group:
    """Consecutive User-agent lines share one group, whose values are kept by key."""

    def __init__(self) -> None:
        self.values: dict[str, list[str]] = {}
        self._patterns: list[tuple[str, str, str, bool]] | None = None
        self._last: tuple[tuple[str, str], Rule | None] = ("", ""), None

    def rule(self, path: str, url: str) -> Rule | None:
        last_path, last_rule = self._last  # a page is judged for many crawlers, which often share a group
        if (path, url) == last_path:
            return last_rule
        if self._patterns is None:
            self._patterns = [
                (pattern.partition("*")[0].removesuffix("$"), pattern, written, key == "allow")
                for key in ("allow", "disallow")
                for written in filter(None, self.values.get(key, ()))
                for pattern in [canonical_pattern(written)]
            ]
        rule = strongest(
            Rule(pattern, allow)
            for start, pattern, written, allow in self._patterns
            if path.startswith(start)
            and matches(pattern, path)
            and not (allow and url and not _spelt_alike(written, url))
        )
        self._last = (path, url), rule
        return rule


def strongest(rules: Iterable[Rule]) -> Rule | None:
    """The longest rule decides, and Allow wins a tie."""
    return max(rules, key=lambda rule: (len(rule.pattern), rule.allow), default=None)


class Robots:
    """One parsed file. Agents are lower-case tokens, and paths come from `canonical_path`."""

    def __init__(self, body: bytes) -> None:
        self.groups: dict[str, list[Group]] = {}
        self._ungrouped = group = Group()
        naming = False
        lines = body[:MAX_BYTES].lstrip(b"\xef\xbb\xbf").decode("latin-1").replace("\r", "\n").split("\n")
        if len(body) > MAX_BYTES:
            lines.pop()  # half an Allow line would allow more than the site wrote
        for line in lines:
            name, colon, value = line.partition("#")[0].partition(":")
            key = _SPELLINGS.get(name.strip(" \t").lower())
            if key is None or not colon:
                continue
            value = value.strip(" \t")
            if key == "user-agent":
                if not naming:
                    group, naming = Group(), True
                whole = token(value) if value else ""
                for agent in (whole, _DIGITS_ON.sub("", whole)):  # by the RFC's grammar a digit ends the token
                    named = self.groups.setdefault(agent, [])
                    if group not in named[-1:]:
                        named.append(group)
            else:
                group.values.setdefault(key, []).append(value)
                naming = naming and key not in _RULES
        self.groups.pop("", None)

    def _chosen(self, agent: str) -> list[Group]:
        return self.groups.get(agent) or self.groups.get("*", [])

    def rule(self, agent: str, path: str, url: str = "") -> Rule | None:
        """The line that decides; without one, the path is allowed."""
        if path == "/robots.txt":  # §2.2.2
            return None
        return strongest(filter(None, (group.rule(path, url) for group in self._chosen(agent))))

    def values(self, agent: str, key: str) -> list[str]:
        """An extension's lines in the agent's groups, or else those that stand before every group."""
        own = [value for group in self._chosen(agent) for value in group.values.get(key, ())]
        return own or self._ungrouped.values.get(key, [])

    def all_values(self, key: str) -> list[str]:
        """An extension's lines, whichever agent they are for."""
        groups = dict.fromkeys(group for named in [[self._ungrouped], *self.groups.values()] for group in named)
        return [value for group in groups for value in group.values.get(key, ())]
