"""Plain words for the store's terms, as template filters."""

import json
import re
from collections.abc import Callable
from datetime import date
from functools import partial
from typing import Any

from cas.core.encoding import Object
from cas.core.wording import count, exposure_line, size, unsearched_line
from cas.rights.protocols import PROTOCOLS
from cas.web.drawing import draw

_WORDS: dict[str, dict[str, str]] = {
    "reason": {
        "removed": "Taken down",
        "quality": "Dropped for low quality",
        "duplicate": "A copy of another document",
        "dropped": "Dropped by a cleaning step",
        "challenge": "The site answered with a block page",
        "status": "The site answered with an error or a redirect",
        "revisit": "Repeats an earlier capture",
        "robots_denied": "The site's robots.txt refuses the collector",
        "not_fetched": "Never received",
        "tdm_reserved": "The owner reserved text and data mining rights",
        "expired": "Its term or retention period has ended",
        "purpose": "Its contract does not cover this purpose",
        "grant": "Its contract is not in force, or does not cover training",
        "license": "Its licence does not allow this use",
        "robots_unknown": "No robots.txt is on record",
        "tdm_unknown": "Not known whether rights were reserved",
        "license_unknown": "No licence is on record",
        "pii": "Holds sensitive personal data",
        "language": "Personal data in a language that is not covered",
        "review": "Awaits review, or was rejected",
        "failed": "A cleaning step failed on it",
        "not_text": "Not text",
        "unprocessed": "Not cleaned yet",
        "evidence": "Kept as evidence, never for training",
        "where": "Not selected",
        "mix": "Not drawn by the mix",
        "erased": "Erased",
        "recleaned": "It holds another version of them",
        "not_in_dataset": "They were not in its dataset",
    },
    "rule": {
        "url": "URL",
        "domain": "Site, with its subdomains",
        "prefix": "URLs that start with",
        "subject": "Data subject",
        "record": "Record id",
        "hash": "Content digest",
        "source": "Source",
        "grant": "Contract",
    },
    "reach": {
        "hit": "Named by the request",
        "lineage": "Another version of it",
        "same_body": "An exact copy elsewhere",
        "survivor": "A near copy that stands for it",
        "duplicate": "Dropped as its duplicate",
        "earlier_row": "An earlier version of a corrected row",
        "merged_from": "Merged into the text that it is a piece of",
        "redirect": "The page that it redirects to",
        "points_to_it": "A record that points to it",
    },
    "signal": {
        "robots": "robots.txt",
        "robots_now": "robots.txt, checked later",
        "tdm": "Mining rights",
        "tdm_now": "Mining rights, checked later",
        "license": "Licence",
        "claim": "Declared licence",
        "pii": "Personal data",
        "dataset_license": "Licence of the whole dataset",
        "grant": "Contract",
        "review:copyright": "Review of a copyright notice",
        "review:sensitive": "Review of a sensitive topic",
        "review:sample": "Spot check",
        "review:version": "Review",
        **{str(name): protocol.title for name, protocol in PROTOCOLS.items()},
    },
    "finding": {
        "allowed": "Allowed",
        "denied": "Refused",
        "none": "Not reserved",
        "unknown": "Not known",
        "unneeded": "None needed, as a public web page",
        "pending": "Awaits a decision",
        "approved": "Approved",
        "rejected": "Rejected",
        **{str(name): f"Reserved, by {protocol.title}" for name, protocol in PROTOCOLS.items()},
    },
    "step": {
        "extract": "Extract the text",
        "quality": "Filter for quality",
        "copyright": "Look for copyright notices",
        "decontaminate": "Remove test material",
        "pii": "Mask personal data",
        "dedup": "Remove duplicates",
    },
    "outcome": {
        "unchanged": "Passed unchanged",
        "changed": "Passed, with its text changed",
        "dropped": "Dropped",
        "failed": "The step failed on it",
        "not_reached": "Did not go through it",
    },
    "cause": {"no_text": "No text was found", "duplicate": "A copy of another document"},
    "part": {
        "eligible": "that may be used",
        "withheld": "that are withheld",
        "left_out": "that were left out",
        "taken_in": "that were taken in",
        "erased": "that were erased",
        "elsewhere": "that are not in the dataset which was judged",
        "read": "in the steps that it has read",
        "in": "that it was given",
        "kept": "that it kept",
        "changed": "that it changed",
        "dropped": "that it dropped",
        "failed": "on which a step failed",
        "skipped": "to which it did not apply",
        "pending": "that were withheld before it, or wait for it",
    },
    "takedown": {
        "withheld": "Taken down",
        "erased": "Erased",
        "partly": "Erased in part, with copies or related pages only withheld,",
        "copy": "Withheld and still stored, as a copy or related page of what an erasure named",
        "held": "Still stored under a legal hold. Erasure was ordered",
        "waiting": "Still stored until the erasure is finished. It was ordered",
        "ordered": "Erasure was ordered",
    },
    "contract": {
        "in_force": "In force",
        "not_begun": "Not yet in force",
        "ended": "Ended",
        "no_training": "Does not cover AI training",
    },
    "history": {
        "raw": "Raw access",
        "collection": "Collection",
        "terms": "Terms and contracts",
        "access": "Access requests and searches",
        "delivery": "Deliveries and runs",
    },
    "tdm": {"none": "Not reserved", "reserved": "Reserved", "unknown": "Not known"},
    "robots": {"allowed": "Allowed", "denied": "Refused", "unknown": "Not known"},
    "version": {"fetch": "As fetched", "import": "As imported", "derive": "Cleaned", "drop": "Dropped"},
    "review": {"copyright": "Copyright notice", "sensitive": "Sensitive topic", "sample": "Spot check"},
    "report": {
        "summary": "Summary",
        "eu": "EU training content summary",
        "datasheet": "Datasheet",
        "dta": "Data provenance standards",
        "ab2013": "California AB 2013 disclosure",
        "checklist": "Governance checklist",
    },
    "about": {
        "summary": "What the snapshot holds, where it came from and what was left out.",
        "eu": "The AI Act's public summary, with the top domains.",
        "datasheet": "Motivation, composition, collection and cleaning.",
        "dta": "The Data & Trust Alliance's fields for each source.",
        "ab2013": "What a developer of generative AI posts about its training data.",
        "checklist": "Ten checks, each with its evidence.",
    },
}
_MESSAGES = (
    (r"^View record [0-9a-f]{12} raw$", "View a document unmasked"),
    (r"^(Add|Renew) the grant ", r"\1 the contract "),
    (r"^Remove by ", "Take down by "),
    (r"^(\w+(?: down)?) by url\b", r"\1 by URL"),
    (r"(?:, request)? \b[0-9a-f]{12}\b", ""),
)
_LONGEST_TITLE = 200
# Control characters and direction overrides could make one address look like another.
_INVISIBLE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def _words(term: str, kind: str) -> str:
    return _WORDS[kind].get(term, term.replace("_", " ").replace(":", ": ").capitalize())


def _day(moment: str | None) -> str:
    if not moment:
        return "Not recorded"
    try:
        day = date.fromisoformat(str(moment)[:10])
    except ValueError:  # someone's own words, or a stranger's file
        return str(moment)
    return f"{day.day} {day:%b} {day.year}"


def _when(moment: str | None) -> str:
    return f"{_day(moment)}, {str(moment)[11:16]} UTC" if moment else _day(moment)


def _sentence(text: str) -> str:
    """A message of the library for someone without a terminal: a clause that names a command or an option goes."""
    text = re.sub(r"\badd --exact\b", "tick “Exactly as written”", text).replace("use --domain for", "choose")
    text = re.sub(r"(^|\n)--(?=\w+ (?:is|has) )", r"\1the ", text)
    text = re.sub(r" ?\(in Python[^)]*\)", "", text)
    clauses = re.split(r"(?=[:;.,] )", text)
    text = "".join(clauses[:1] + [each for each in clauses[1:] if not re.search(r"`prov |\s--[a-z]", each)])
    text = re.sub(r"\b\d{4}-(?:0\d|1[012])-[0-3]\dT\d\d:\d\d[\d:.]*Z", lambda found: _when(found[0]), text)
    return text[:1].upper() + text[1:].rstrip(".") + "."


def _change(said: str) -> str:
    """A change of recipe, as `recipes.describing.changes` puts it."""
    if found := re.fullmatch(r"(with|without) (\S+)", said):
        return f"A step was {'added' if found[1] == 'with' else 'left out'}: {_words(found[2], 'step').lower()}"
    subject, colon, rest = re.sub(r"^where: ", "selection: ", said).partition(": ")
    return _words(subject, "step") + colon + re.sub(r"(\S+) -> ", r"from \1 to ", rest)


def _entry(entry: Object) -> str:
    """A commit's message, less the ids that its links stand for."""
    if entry["operation"] == "read" or (entry["operation"] == "access" and entry["run"]):
        return "Stream a snapshot" + (f" ({entry['commits']:,} entries of one job)" if entry["commits"] > 1 else "")
    if entry["operation"] == "pin":
        return "Record what a run uses, or how far it has come"
    if entry["operation"] == "restore":
        return "Lift a takedown, or part of one"
    message: str = entry["message"]
    if step := re.fullmatch(r"Run (\S+) on ([\d,]+ documents?)", message):
        return f"{_words(step[1], 'step')}: {step[2]}"
    for said, plain in _MESSAGES:
        message = re.sub(said, plain, message)
    return message


def _title(record: Object) -> str:
    name = record["url"] or record["path"] or (record["row"] and f"Row {record['row']}") or "A document without a URL"
    return _INVISIBLE.sub("\ufffd", name if len(name) <= _LONGEST_TITLE else f"{name[:_LONGEST_TITLE]}…")


FILTERS: dict[str, Callable[..., Any]] = {
    "counted": count,
    "draw": partial(draw, day=_day),
    "indented": lambda value: json.dumps(value, indent=2, ensure_ascii=False, default=str),
    "number": "{:,}".format,
    "sentence": _sentence,
    "unsearched": unsearched_line,
    "change": _change,
    "day": _day,
    "entry": _entry,
    "named": _title,
    "person": lambda author: author.rpartition(" through ")[0] or author,
    "short": lambda identity: identity[:12],
    "size": size,
    "visible": lambda text: _INVISIBLE.sub("\ufffd", text),
    "when": _when,
    "words": _words,
    "exposure": exposure_line,
}
