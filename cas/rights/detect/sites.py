"""Judge a page by its site's opt-out files, as they stood when the page was fetched."""

import mimetypes
import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from math import inf
from operator import attrgetter
from typing import Any, Literal, NamedTuple, TypeVar, cast

from cas.core.times import DAY
from cas.core.urls import REDIRECTS
from cas.core.vocabulary import Basis, ProtocolName
from cas.rights.detect import reservations, rsl
from cas.rights.detect.crawlers import tokens
from cas.rights.detect.markup import quote
from cas.rights.detect.reservations import PERMITTED, RESERVED, UNKNOWN, Statement, narrowest
from cas.rights.detect.robots import MAX_BYTES, Robots, Rule, matches
from cas.rights.detect.signals import MAX_RSL_LINKS, RSL, Observation, Topic, absolute, site_and_path
from cas.rights.detect.unreadable_files import WEB_PAGE, flaw
from cas.rights.protocols import PROTOCOLS

ROBOTS, TDMREP, AI_TXT = SITE_FILES = ("/robots.txt", "/.well-known/tdmrep.json", "/ai.txt")
MAX_REDIRECTS = 10

_EVIDENCE_PATHS = (*SITE_FILES, "/rsl.xml", "/license.xml")
_FILE_OF: dict[Topic, str] = {"tdmrep": TDMREP, "ai_txt": AI_TXT}  # the other signals start from robots.txt
_EXTENSIONS: tuple[tuple[ProtocolName, str, Callable[[str], str | None]], ...] = (
    ("content_usage", "Content-Usage", reservations.content_usage),
    ("content_signal", "Content-Signal", reservations.content_signal),
)

RobotsState = Literal["allowed", "denied", "unknown"]
_time = attrgetter("time")
Parsed = TypeVar("Parsed")
_Preferences = list[tuple[ProtocolName, list[Statement]]]  # by protocol


class Capture(NamedTuple):
    url: str
    time: int  # UTC microseconds
    status: int | None  # None: unreachable
    headers: Sequence[tuple[str, str]]
    body: bytes
    ref: int  # the caller's name for it, returned in evidence
    truncated: bool = False  # the collector cut the body short


class Evidence(NamedTuple):
    signal: Topic
    value: str
    quote: str
    ref: int | None  # None: the page itself


class Verdict(NamedTuple):
    robots: RobotsState
    robots_basis: Basis | None
    reserved: dict[str, Basis]
    undecided: bool  # a reservation may exist that we cannot read
    evidence: list[Evidence]
    current: bool = False  # it rests on the newest capture of each file, and all could be read


def is_evidence(url: str, media_type: str) -> bool:
    """Whether a capture is an opt-out file rather than content."""
    return media_type == RSL or (url.endswith(_EVIDENCE_PATHS) and f"/{url.split('/', 3)[-1]}" in _EVIDENCE_PATHS)


def redirect_target(url: str, status: int | None, headers: Sequence[tuple[str, str]]) -> str | None:
    if status not in REDIRECTS:
        return None
    return next((absolute(url, value) for name, value in headers if name.lower() == "location"), None)


def referrals(capture: Capture) -> list[str]:
    """The URLs that an opt-out file points to, and that judging may need."""
    if target := redirect_target(capture.url, capture.status, capture.headers):
        return [target]
    if not _succeeded(capture) or b"license" not in capture.body[:MAX_BYTES].lower():
        return []
    return _resolve(capture.url, Robots(capture.body).all_values("license"))


def _resolve(base: str, references: list[str]) -> list[str]:
    urls = (absolute(base, each.encode("latin-1").decode(errors="replace")) for each in references if each)
    return list(dict.fromkeys(filter(None, urls)))


def _bare(site: str) -> str:
    """A site without its scheme and `www.`, as the normal form of a URL has it."""
    return site.partition("//")[2].removeprefix("www.")


def _succeeded(capture: Capture) -> bool:
    return capture.status is not None and 200 <= capture.status < 300


def _unreachable(capture: Capture) -> bool:
    """RFC 9309 §2.3.1.4. A 429 joins the server errors: it says "not now", not "there is no file"."""
    return capture.status is None or capture.status == 429 or capture.status >= 500


class _Held(NamedTuple):
    """The capture that a verdict rests on, after following the redirects that are held."""

    capture: Capture
    basis: Basis


def _in_force(captures: list[Capture], time: int) -> _Held | None:
    """The last capture in the day before `time`, or else the first answer in the day after."""
    after = bisect_right(captures, time, key=_time)
    if after and time - captures[after - 1].time <= DAY:
        return _Held(captures[after - 1], "observed")
    # A later outage says nothing of the time of the fetch.
    later = captures[after : bisect_right(captures, time + DAY, key=_time)]
    return next((_Held(each, "inferred") for each in later if not _unreachable(each)), None)


class _Case:
    """One page being judged, and what has been found so far."""

    def __init__(self, site: str, path: str, time: int | None, latest: bool, *, readable_only: bool = False) -> None:
        self.site, self.path, self.time, self.latest = site, path, time, latest
        self.readable_only = readable_only  # skip captures that cannot be read
        self.flawed = False
        self.outdated = False  # the latest state would rest on another capture
        self.evidence: list[Evidence] = []
        self.reserved: dict[str, Basis] = {}
        self.undecided = False

    def note(self, signal: Topic, value: str | None, line: str, held: _Held | None = None) -> None:
        self.evidence.append(Evidence(signal, str(value), quote(line), held.capture.ref if held else None))
        if value == UNKNOWN and signal != "robots":
            self.undecided = True
        elif value == RESERVED and self.reserved.get(signal) != "observed":
            self.reserved[signal] = held.basis if held else "observed"

    def cannot_read(self, signal: Topic, line: str, held: _Held | None) -> None:
        self.flawed = True
        self.note(signal, UNKNOWN, line, held)


class Sites:
    """Opt-out files by URL and time. Each is parsed when first needed, once."""

    def __init__(self, captures: Iterable[Capture], agent: str | None, crawlers: Sequence[str]) -> None:
        self._agent, *self._aliases = tokens(agent)
        self._crawlers = {name.lower(): name for name in crawlers}
        self._captures: dict[tuple[str, str], list[Capture]] = {}
        self._sites: set[str] = set()
        self._spellings: dict[str, set[str]] = {}  # sites, by their host without `www.`
        self._parsed: dict[tuple[int, object], Any] = {}
        for capture in sorted(captures, key=_time):
            self.add(capture)

    def add(self, capture: Capture) -> None:
        """Hold one more capture."""
        if capture.status != 304 and (key := site_and_path(capture.url)):  # a 304 has no body to read
            held = self._captures.setdefault(key, [])
            held.insert(bisect_right(held, capture.time, key=_time), capture)
            self._sites.add(key[0])
            self._spellings.setdefault(_bare(key[0]), set()).add(key[0])

    def judge(
        self,
        url: str,
        time: int | None,
        media_type: str,
        observations: Sequence[Observation] = (),
        *,
        latest: bool = False,
    ) -> Verdict:
        """Combine the site's files with the page's own observations. `latest` asks for today's state instead."""
        if not observations and not (self._captures and (latest or time is not None)):
            return Verdict("unknown", None, {}, False, [])
        site, path = (self._captures and site_and_path(url)) or ("", "/")
        verdict = self._on_site(_Case(site, path, time, latest), media_type, observations)
        for other in sorted(self._spellings.get(_bare(site), ())):
            if other != site:
                verdict = verdict._replace(current=False)
                if latest:
                    theirs = self._on_site(_Case(other, path, time, latest), media_type, ())
                    verdict = self._with_refusals(verdict, site, theirs, other)
        return verdict

    def _with_refusals(self, verdict: Verdict, site: str, theirs: Verdict, other: str) -> Verdict:
        """Add the refusals of the `other` spelling of a site (scheme, `www.`), where its files are the newer ones."""
        newer = {path for path in SITE_FILES if self._last(other, path) > self._last(site, path, readable=True)}
        refusals = [
            each
            for each in theirs.evidence
            if each.value in ("denied", RESERVED) and _FILE_OF.get(each.signal, ROBOTS) in newer
        ]
        robots = verdict[:2]
        if any(each.signal == "robots" for each in refusals):
            robots = "denied", "inferred"
        elif theirs.robots == "allowed" and all(each.signal != "robots" for each in verdict.evidence):
            robots = "unknown", "inferred"  # this lifts that spelling's earlier refusal, but does not allow the page
        reserved: dict[str, Basis] = {each.signal: "inferred" for each in refusals if each.value == RESERVED}
        return Verdict(*robots, reserved | verdict.reserved, verdict.undecided, verdict.evidence + refusals)

    def _last(self, site: str, path: str, *, readable: bool = False) -> float:
        """When a request for a file was last answered; if `readable`, with something that can be read."""
        answered = (each for each in reversed(self._captures.get((site, path), ())) if not _unreachable(each))
        return next((each.time for each in answered if not (readable and self._flaw(each))), -inf)

    def _on_site(self, case: _Case, media_type: str, observations: Sequence[Observation]) -> Verdict:
        verdict = self._judge(case, media_type, observations)
        if not case.flawed:
            return verdict
        # A capture that cannot be read must not hide the refusal in one that can.
        retry = _Case(case.site, case.path, case.time, case.latest, readable_only=True)
        other = self._judge(retry, media_type, observations)
        refusals = [each for each in other.evidence if each.value in ("denied", RESERVED) and each not in case.evidence]
        robots = other if other.robots == "denied" != verdict.robots else verdict
        return Verdict(*robots[:2], other.reserved | case.reserved, case.undecided, case.evidence + refusals)

    def _judge(self, case: _Case, media_type: str, observations: Sequence[Observation]) -> Verdict:
        own = {each.signal: each for each in observations if each.signal in PROTOCOLS}
        for each in own.values():
            case.note(*each)
        settled = {each.signal for each in own.values() if each.value != UNKNOWN}
        state: RobotsState = "unknown"
        basis, licenses = None, []
        if case.site in self._sites:
            if held := self._follow(case, (case.site, ROBOTS)):
                state = self._robots(case, held)
                basis = None if state == "unknown" else held.basis
                if _succeeded(held.capture):
                    self._extensions(case, held, denied=state == "denied")
                    licenses = self._licenses(held)
            if "tdmrep" not in settled:
                self._tdmrep(case)
            self._ai_txt(case, media_type)
        # The most specific RSL that covers the page wins: inline RSL, then the page's links, then robots.txt.
        links = [each.value for each in observations if each.signal == "rsl_link"]
        if "rsl" not in settled and not (links and self._rsl(case, links)) and licenses:
            self._rsl(case, licenses)
        return Verdict(state, basis, case.reserved, case.undecided, case.evidence, not (case.outdated or case.flawed))

    def crawl_delay(self, url: str) -> float:
        """The seconds that the newest robots.txt asks this agent to leave between requests."""
        held = self._newest_robots(url)
        if not held:
            return 0.0
        asked = self._parse(held, Robots).values(self._agent, "crawl-delay")
        return max((float(value) for value in asked if re.fullmatch(r"[0-9]+\.?[0-9]*|\.[0-9]+", value)), default=0.0)

    def serves_page_for_robots(self, url: str) -> bool:
        """Whether the newest robots.txt is an ordinary web page, with no trace of a rule."""
        held = self._newest_robots(url)
        return held is not None and self._robots_flaw(held) == WEB_PAGE

    def _newest_robots(self, url: str) -> _Held | None:
        parts = site_and_path(url)
        held = self._follow(_Case(*parts, None, True), (parts[0], ROBOTS)) if parts else None
        return held if held and _succeeded(held.capture) else None

    def _governing(self, case: _Case, key: tuple[str, str] | None) -> _Held | None:
        captures = self._captures.get(key) if key else None
        if not captures:
            return None
        if case.readable_only:
            readable = (each for each in captures if not _unreachable(each) and not self._flaw(each))
            captures = self._once(captures[0], ("readable", len(captures)), lambda: list(readable))
        if case.latest:  # the last answer stands through an outage
            return next((_Held(each, "observed") for each in reversed(captures) if not _unreachable(each)), None)
        held = None if case.time is None else _in_force(captures, case.time)
        if held is None or held.capture is not captures[-1] or _unreachable(held.capture):
            case.outdated = True
        return held

    def _follow(self, case: _Case, key: tuple[str, str] | None) -> _Held | None:
        held = self._governing(case, key)
        for _ in range(MAX_REDIRECTS):
            target = held and redirect_target(held.capture.url, held.capture.status, held.capture.headers)
            if not held or not target or not (hop := self._governing(case, site_and_path(target))):
                break
            held = hop if held.basis == "observed" else _Held(hop.capture, "inferred")
        return held

    def _parse(self, held: _Held, parser: Callable[[bytes], Parsed]) -> Parsed:
        return self._once(held.capture, parser, lambda: parser(held.capture.body))

    def _once(self, capture: Capture, name: object, make: Callable[[], Parsed]) -> Parsed:
        key = id(capture), name
        if key not in self._parsed:
            self._parsed[key] = make()
        return cast(Parsed, self._parsed[key])

    def _flaw(self, capture: Capture) -> str | None:
        status = capture.status
        if status is None or _unreachable(capture) or status in REDIRECTS:
            return None
        return self._once(capture, flaw, lambda: flaw(status, capture.headers, capture.body, capture.truncated))

    def _rules_flaw(self, held: _Held, parser: Callable[[bytes], Robots]) -> str | None:
        """The flaw of a file in the syntax of robots.txt."""
        found = self._flaw(held.capture)
        if found not in (None, WEB_PAGE) or not _succeeded(held.capture):
            return found
        file = self._parse(held, parser)
        if file.garbled and not file.garbled.isdisjoint(("*", self._agent, *self._aliases, *self._crawlers)):
            return "has a rule that cannot be read"
        return found

    def _robots_flaw(self, held: _Held) -> str | None:
        found = self._rules_flaw(held, Robots)
        if found in (None, WEB_PAGE) and _succeeded(held.capture):
            file = self._parse(held, Robots)
            if found and file.named():
                return "has its rules inside markup"
            if not found and file.is_prose:
                return "has text, but no line of a robots.txt"
        return found

    def _robots(self, case: _Case, held: _Held) -> RobotsState:
        status = held.capture.status
        state: RobotsState
        if status is None or _unreachable(held.capture):
            state, line = "denied", f"robots.txt {_outage(status)}"
        elif status >= 400:
            state, line = "allowed", f"there is no robots.txt (status {status})"
        elif not _succeeded(held.capture):
            state, line = "unknown", f"robots.txt leads to no file that is held (status {status})"
        else:
            rule = self._parse(held, Robots).rule(self._agent, case.path, self._aliases)
            state, line = "denied" if rule and not rule.allow else "allowed", str(rule or "no rule matches")
        # In a partly unreadable file, refusals stand, but nothing counts as allowed: the rest may hold more.
        if found := self._once(held.capture, "robots flaw", lambda: self._robots_flaw(held)):
            case.flawed = case.undecided = True
            if state == "allowed":
                # A collector that could not get at the file had to keep out, as in an outage (RFC 9309 §2.3.1.4).
                barred = self._flaw(held.capture) not in (None, WEB_PAGE) and held.basis == "observed"
                state, line = "denied" if barred and not case.latest else "unknown", f"robots.txt {found}"
        case.note("robots", state, line, held)
        return state

    def _extensions(self, case: _Case, held: _Held, *, denied: bool) -> None:
        robots = self._parse(held, Robots)
        own, others = self._once(held.capture, "extensions", lambda: self._read_extensions(robots))
        for protocol, statements in own:
            # The IETF draft gives a disallowed path no preference.
            if not (denied and protocol == "content_usage") and (stated := narrowest(statements, case.path)):
                case.note(protocol, stated.value, stated.quote, held)
        for crawler, preferences in others:
            said = filter(None, (narrowest(statements, case.path) for _, statements in preferences))
            reserving = next((each.quote for each in said if each.value == RESERVED), None) if preferences else None
            if line := robots.refusal(crawler, case.path) or reserving:
                case.note("ai_crawler", RESERVED, f"User-agent: {self._crawlers[crawler]}, {line}", held)
                break

    def _read_extensions(self, robots: Robots) -> tuple[_Preferences, list[tuple[str, _Preferences]]]:
        """What is said to this agent, and to each training crawler by name."""
        named = [name for name in robots.named() if name in self._crawlers]
        return _preferences(robots.values, self._agent), [
            (name, _preferences(robots.own_values, name)) for name in named
        ]

    def _licenses(self, held: _Held) -> list[str]:
        robots, capture = self._parse(held, Robots), held.capture
        return self._once(capture, "license", lambda: _resolve(capture.url, robots.values(self._agent, "license")))

    def _optional_file(self, case: _Case, protocol: ProtocolName, path: str) -> _Held | None:
        """A 4xx or a web page means that the site does not use the protocol. Any other failure leaves that open."""
        held = self._follow(case, (case.site, path)) if (case.site, path) in self._captures else None
        if not held:
            return None
        found = self._rules_flaw(held, _ai_txt) if path == AI_TXT else self._flaw(held.capture)
        if _unreachable(held.capture):
            found = _outage(held.capture.status)
        elif held.capture.status in REDIRECTS:
            found = "redirects to a file that is not held"
        if found and found != WEB_PAGE:
            case.cannot_read(protocol, f"{path} {found}", held)
        return held if _succeeded(held.capture) else None

    def _tdmrep(self, case: _Case) -> None:
        if held := self._optional_file(case, "tdmrep", TDMREP):
            statements = self._parse(held, reservations.tdmrep_statements)
            if statements is None:
                case.cannot_read("tdmrep", f"{TDMREP} is not valid JSON", held)
            for stated in statements or ():
                # The first entry wins, not the longest. Only an offer must name this site, which may have aliases.
                if matches(stated.pattern, case.path) and (stated.value != PERMITTED or stated.is_for(case.site)):
                    case.note("tdmrep", stated.value, stated.quote, held)
                    break

    def _ai_txt(self, case: _Case, media_type: str) -> None:
        if held := self._optional_file(case, "ai_txt", AI_TXT):
            path, file = case.path.partition("?")[0], self._parse(held, _ai_txt)
            # Rules name kinds of media by extension, which a URL need not show.
            paths = path, path + (mimetypes.guess_extension(media_type) or "")
            crawlers = [name for name in file.named() if name in self._crawlers and name in file.groups]
            said = [
                _by_kind(file.rule(agent, each, self._aliases) for each in paths) for agent in (self._agent, *crawlers)
            ]
            said += (file.refusal(name, path) for name in file.mentions if name in self._crawlers)
            if rule := next((each for each in said if each and not each.allow), said[0]):
                case.note("ai_txt", PERMITTED if rule.allow else RESERVED, str(rule), held)

    def _rsl(self, case: _Case, links: list[str]) -> bool:
        """Whether any of these documents covers the page."""
        spoke = False
        if len(links) > MAX_RSL_LINKS:
            case.note("rsl", UNKNOWN, f"more than {MAX_RSL_LINKS} RSL documents are linked")
        for link in links[:MAX_RSL_LINKS]:
            held = self._follow(case, site_and_path(link))
            document = self._parse(held, rsl.statements) if held and _succeeded(held.capture) else None
            if not document or (held and held.capture.truncated):
                case.cannot_read("rsl", f"no whole, readable RSL document is held for {link}", held)
            if document and (stated := rsl.decide(document, case.site, case.path)):
                case.note("rsl", stated.value, stated.quote, held)
                spoke |= stated.value != UNKNOWN
        return spoke


def _preferences(values: Callable[[str, str], list[str]], agent: str) -> _Preferences:
    return [
        (protocol, reservations.robots_statements(name, lines, read))
        for protocol, name, read in _EXTENSIONS
        if (lines := values(agent, name.lower()))
    ]


def _by_kind(rules: Iterable[Rule | None]) -> Rule | None:
    """In ai.txt a rule for an extension comes first, and then a refusal."""
    return min(filter(None, rules), key=lambda rule: (not rule.pattern.startswith("*."), rule.allow), default=None)


def _outage(status: int | None) -> str:
    return f"was unreachable ({f'status {status}' if status else 'no response'})"


def _ai_txt(body: bytes) -> Robots:
    """Here `*.js` is an extension, so it must not match `/a.json`. Rules before any group are for everyone."""
    rules = re.sub(rb"(\*\.\w++)(?=\s|$)", rb"\1$", body[:MAX_BYTES])
    return Robots(b"User-agent: *\nDisallow:\n" + rules)
