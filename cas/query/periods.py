"""Dates as people type them, each as the span of time that it names."""

import re
from calendar import monthrange
from contextlib import suppress
from datetime import date, datetime

from cas.core.errors import InputError
from cas.core.times import DAY, TIMES, from_iso, now

_AGO = re.compile(r"(\d{1,5})[ .]?(day|week)s?[ .]ago")
_DAYS_BACK = {"today": 0, "yesterday": 1}


def _period(text: str) -> range:
    from cas.ingest.readers.dates import parse_time  # loads the readers

    ago = _AGO.fullmatch(text.lower())
    back = int(ago[1]) * (7 if ago[2] == "week" else 1) if ago else _DAYS_BACK.get(text.lower())
    if re.fullmatch(r"\d{4}", text):
        return range(from_iso(f"{text}-01-01"), from_iso(f"{text}-12-31") + DAY)
    for pattern in ("%Y-%m", "%B %Y", "%b %Y"):
        with suppress(ValueError):
            first = datetime.strptime(text, pattern)
            start = from_iso(first.isoformat())
            return range(start, start + monthrange(first.year, first.month)[1] * DAY)
    moment = parse_time(text) if back is None else (now() // DAY - back) * DAY
    return range(moment, moment + (1 if ":" in text or moment % DAY else DAY))


def period(typed: str | date) -> range:
    """A year, a month, a day or a moment. Without a zone it is UTC."""
    from cas.ingest.readers.splits import Unreadable

    text = " ".join(str(typed).split())
    try:
        return _period(text)
    except (Unreadable, ValueError):
        raise InputError(
            f"{text[:60]!r} is not a day, or could be several: write it like 2030-12-31, 31 Dec 2030, Dec 2030,"
            " yesterday or 3 days ago"
        ) from None


def between(since: str | date | None, until: str | date | None) -> range:
    """From the start of one to the end of the other. Either may be left open."""
    span = range(period(since).start if since else TIMES.start, period(until).stop if until else TIMES.stop)
    if span.start >= span.stop:
        raise InputError(f"{since} is after {until}: give the earlier one first")
    return span
