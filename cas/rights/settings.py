"""Store-wide lists: the purposes that data may be used for, and the crawlers that count as AI training."""

from cas.core.errors import InputError
from cas.store.view import View

DEFAULT_PURPOSE = "pretraining"
_COMMERCIAL = {"pretraining": True, "finetuning": True, "evaluation": True, "archiving": True, "research": False}


def purposes(view: View) -> dict[str, bool]:
    """Each purpose, and whether it is commercial."""
    return dict(view.ref("settings/purposes") or _COMMERCIAL)


def is_commercial(view: View, purpose: str) -> bool:
    known = purposes(view)
    if purpose not in known:
        raise InputError(f"there is no purpose {purpose!r}: choose from {', '.join(known)}, or run `prov purpose add`")
    return known[purpose]


def crawlers(view: View) -> tuple[str, ...]:
    from cas.rights.sites import default_crawlers

    chosen = view.ref("settings/crawlers")
    return tuple(chosen["tokens"]) if chosen else default_crawlers()
