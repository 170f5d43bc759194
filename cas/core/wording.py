"""Numbers and users' text as people read them."""

import re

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


def size(number: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB"):
        if number < 1000:
            return f"{number:.0f} bytes" if unit == "bytes" else f"{number:.1f} {unit}"
        number /= 1000
    return f"{number:,.1f} TB"
