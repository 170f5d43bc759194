"""Numbers and users' text as people read them."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

# Control characters and direction overrides could make a page or a terminal show other words than it holds.
_UNSAFE = "[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"


def plain(value: object) -> str:
    """Text with such characters spelt out. Tabs and line feeds stay."""
    text = str(value)
    return (
        text if text.isprintable() else re.sub(_UNSAFE, lambda found: found[0].encode("unicode_escape").decode(), text)
    )


def count(number: int, noun: str = "document") -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def in_dataset(name: str) -> str:
    """What a suggested command needs after it to work in this dataset."""
    return "" if name == "main" else f" --dataset {name}"


def size(number: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB"):
        if number < 1000:
            return f"{number:.0f} bytes" if unit == "bytes" else f"{number:.1f} {unit}"
        number /= 1000
    return f"{number:,.1f} TB"


def exposure_line(found: Mapping[str, Any], it: str = "it") -> str:
    """One run's `Exposure` in words, for commands, receipts, reports and pages."""
    first, clean, read = found["first_step"], found["last_clean_step"], found["read"]
    if found.get("only_erased"):
        return (
            f"Run {found['run']} is not known to have had {it}. It had documents that are now erased, and whether"
            " one had the same text can no longer be told, so none of its weights are known to be clean."
        )
    if found["state"] == "unknown":
        return (
            f"Run {found['run']} read in an order that is not on record, so none of its weights are known to be clean."
        )
    if found["state"] == "unseen":
        saw = f"was not given {it}" + ("" if read is None else f" up to step {read:,}, the last on record")
    else:
        saw = (
            f"first saw {it} at step {first:,}"
            if found["state"] == "seen"
            else f"may have seen {it} from step {first:,}"
        )
    weights = "No clean weights are on record." if clean is None else f"The last clean weights are of step {clean:,}."
    if erased := found["erased_step"]:
        weights += (
            f" But from step {erased:,} they saw documents that were erased earlier, which this might also cover."
        )
    return f"Run {found['run']} {saw}. {weights}"


def unsearched_line(documents: int) -> str:
    """For a request by subject. `documents` are those of the sources that name no subjects."""
    searched = "Only subject ids were matched, in the sources that name subjects."
    others = f" Not searched: {count(documents)} of other sources, with no subject." * bool(documents)
    return searched + others


def token_lines(ranges: Sequence[Mapping[str, Any]], left_out: int = 0, most: int = 10) -> list[str]:
    lines = [f"Tokens {each['start']}:{each['end']} of {each['file']}" for each in ranges[:most]]
    if len(ranges) > most or left_out:
        lines.append(f"... and {'over ' * bool(left_out)}{count(max(0, len(ranges) - most), 'more range')} of tokens")
    return lines
