"""Plain words for the store's terms, as template filters."""

import json
import re
from collections.abc import Callable
from typing import Any

from cas.core.wording import count, exposure_line, size
from cas.web.drawing import draw

_WORDS = {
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
        "purpose": "Not granted for this purpose",
        "grant": "Its grant is not in force, or does not cover training",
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
        "where": "Not selected by its expression",
        "mix": "Not drawn by the mix",
        "erased": "Erased",
        "recleaned": "It holds another version of them",
        "not_in_dataset": "They were not in its dataset",
    },
    "rule": {
        "url": "Address",
        "domain": "Site, with its subdomains",
        "prefix": "Addresses that start with",
        "subject": "Data subject",
        "record": "Record id",
        "hash": "Content digest",
        "source": "Source",
        "grant": "Grant",
    },
    "reach": {
        "hit": "Named by the request",
        "lineage": "Another version of it",
        "same_body": "An exact copy elsewhere",
        "survivor": "A near copy that stands for it",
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
        "pii": "Personal data level",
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
# Control characters and direction overrides could make one address look like another.
_INVISIBLE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def _words(term: str, kind: str) -> str:
    return _WORDS[kind].get(term, term.replace("_", " ").replace(":", ": ").capitalize())


FILTERS: dict[str, Callable[..., Any]] = {
    "counted": count,
    "draw": draw,
    "indented": lambda value: json.dumps(value, indent=2, ensure_ascii=False),
    "number": "{:,}".format,
    "sentence": lambda text: text[:1].upper() + text[1:].rstrip(".") + ".",
    "short": lambda identity: identity[:12],
    "size": size,
    "visible": lambda text: _INVISIBLE.sub("\ufffd", text),
    "when": lambda moment: f"{moment[:10]} {moment[11:16]} UTC" if moment else "Not recorded",
    "words": _words,
    "exposure": exposure_line,
}
