"""Times are UTC microseconds since 1970."""

import time
from datetime import UTC, datetime, timedelta

DAY = 86_400_000_000
_EPOCH = datetime(1970, 1, 1)


def now() -> int:
    return time.time_ns() // 1000


def iso(moment: int) -> str:
    return (_EPOCH + timedelta(microseconds=moment)).isoformat() + "Z"


def from_iso(text: str) -> int:
    """A date or time without a zone is taken as UTC."""
    parsed = datetime.fromisoformat(text)
    if parsed.tzinfo:
        parsed = parsed.astimezone(UTC).replace(tzinfo=None)
    return (parsed - _EPOCH) // timedelta(microseconds=1)


TIMES = range(from_iso("0001-01-01"), from_iso("9999-12-31") + DAY)  # those that `iso` can write
