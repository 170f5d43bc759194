"""The vocabularies in which sites reserve their content from training. Parsers only: no precedence across files."""

import re
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import orjson

from cas.rights.robots import MAX_BYTES, canonical_pattern, matches, octets

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element

RESERVED = "reserved"
PERMITTED = "permitted"

# `train-ai`, and the labels that earlier drafts of the IETF vocabulary had for it or for something wider.
_USAGE_LABELS = ("train-ai", "train-genai", "genai", "ai", "tdm", "all", "bots")
_RSL_TRAINING = frozenset({"all", "ai-all", "ai-train", "train-ai"})
_SITE = re.compile(r"https?://[^/]*", re.IGNORECASE)


class Statement(NamedTuple):
    """What a file says of the paths that match a pattern; `value` is None where it is silent on training."""

    pattern: str
    value: str | None
    quote: str


def combine(values: Iterable[str | None]) -> str | None:
    """Among statements of equal standing, a reservation wins."""
    stated = set(values)
    return RESERVED if RESERVED in stated else PERMITTED if PERMITTED in stated else None


def narrowest(statements: Iterable[Statement], path: str) -> Statement | None:
    """The statement with the longest matching pattern, if it speaks of training."""
    best = max(
        (statement for statement in statements if matches(statement.pattern, path)),
        key=lambda statement: (len(statement.pattern), statement.value == RESERVED, statement.value is not None),
        default=None,
    )
    return best if best and best.value else None


def tdm_reservation(value: object) -> str | None:
    return {"1": RESERVED, "true": RESERVED, "0": PERMITTED}.get(str(value).strip().lower())


def content_usage(field: str) -> str | None:
    """Read an RFC 9651 dictionary, in which only the tokens `y` and `n` count."""
    import http_sf

    try:
        members: Any = http_sf.parse(field.strip().encode(errors="replace"), tltype="dictionary")
    except ValueError:
        return None
    said = {label: str(value) for label, (value, _) in members.items() if isinstance(value, http_sf.Token)}
    if any(said.get(label) == "n" for label in _USAGE_LABELS):
        return RESERVED
    return PERMITTED if said.get("train-ai") == "y" else None


def content_signal(field: str) -> str | None:
    said = "".join(field.lower().split()).split(",")
    return RESERVED if "ai-train=no" in said else PERMITTED if "ai-train=yes" in said else None


def robots_statements(name: str, lines: Iterable[str], read: Callable[[str], str | None]) -> list[Statement]:
    """Lines of the form `[/path ]preferences`."""
    statements = []
    for line in lines:
        path, _, field = line.replace("\t", " ").partition(" ") if line.startswith("/") else ("/", "", line)
        statements.append(Statement(canonical_pattern(path), read(field), f"{name}: {line}"))
    return statements


def tdmrep_statements(body: bytes) -> list[Statement]:
    """The entries of a tdmrep.json, in order. Real sites also publish one bare object, meant for the whole site."""
    try:
        document = orjson.loads(body.removeprefix(b"\xef\xbb\xbf"))
    except orjson.JSONDecodeError:
        return []
    statements = []
    for entry in document if isinstance(document, list) else [document]:
        if isinstance(entry, dict) and isinstance(location := entry.get("location", "/"), str):
            stated = 1 if entry.get("type") == "Reservation" else None
            if value := tdm_reservation(entry.get("tdm-reservation", stated)):
                quote = f"location {location}: tdm-reservation {int(value == RESERVED)}"
                statements.append(Statement(_pattern(location), value, quote))
    return statements


def rsl_statements(body: bytes) -> list[Statement] | None:
    """One statement for each `content` element; None when this is no RSL document."""
    from xml.etree import ElementTree

    if len(body) > MAX_BYTES or b"<!ENTITY" in body:
        return None
    try:
        root = ElementTree.fromstring(body.strip())
    except (ElementTree.ParseError, ValueError, LookupError):
        return None
    if root.tag.rpartition("}")[2] != "rsl":
        return None
    statements = []
    for content in root.iterfind("{*}content"):
        value, reason = _rsl_terms(content)
        scope = content.get("url", "")
        statements.append(Statement(_pattern(scope), value, f'<content url="{scope}"> {reason}'))
    return statements


def _pattern(location: str) -> str:
    site = _SITE.match(location)
    return canonical_pattern(octets(location[site.end() :] if site else location))


def _rsl_terms(content: "Element") -> tuple[str, str]:
    """Training is permitted only where some licence offers it to everyone, with nothing to pay or to ask for."""
    for prohibits in content.iterfind("{*}license/{*}prohibits"):
        if uses := _RSL_TRAINING.intersection((prohibits.text or "").replace(",", " ").split()):
            return RESERVED, f"prohibits {min(uses)}"
    if content.get("server"):
        return RESERVED, "needs a token from a licence server"
    obstacles = [_rsl_obstacle(offer) for offer in content.iterfind("{*}license")]
    if None in obstacles:
        return PERMITTED, "permits ai-train"
    return RESERVED, next(filter(None, obstacles), "offers no licence")


def _rsl_obstacle(offer: "Element") -> str | None:
    permitted: set[str] = set()
    for term in offer:
        name, kind = term.tag.rpartition("}")[2], term.get("type")
        if name == "payment" and kind not in (None, "free", "attribution"):
            return f"asks for payment ({kind})"
        if name in ("permits", "prohibits") and kind in ("user", "geo"):
            return f"is limited by {kind}"
        if name == "permits":
            permitted.update((term.text or "").replace(",", " ").split())
    return f"permits only {' '.join(sorted(permitted))}" if permitted and not permitted & _RSL_TRAINING else None
