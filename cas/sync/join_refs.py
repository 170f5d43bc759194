"""A ref that both sides of a join have set: the newer value, but with the stricter of each term that restricts use."""

from collections.abc import Callable
from typing import Any

from cas.core.encoding import Object
from cas.store.index.sorted_arrays import distinct_keys

Stricter = Callable[[Any, Any], Any]  # of two values, where None stands for an absent one


def _unless_absent(combine: Stricter) -> Stricter:
    return lambda one, other: other if one is None else one if other is None else combine(one, other)


def _either(one: Any, other: Any) -> Any:
    return one or other


def _both(one: Any, other: Any) -> Any:
    return one and other


_common = _unless_absent(lambda one, other: [each for each in one if each in other])
_all = _unless_absent(lambda one, other: [*one, *(each for each in other if each not in one)])
_all_keys = _unless_absent(lambda one, other: distinct_keys([one, other]))
_TERMS: dict[str, Stricter] = {
    "version": _unless_absent(max),
    "personal": _either,
    "remembers_subject": _both,
    "purposes": _common,
    "retention_days": _unless_absent(min),
    "starts": _unless_absent(max),
    "ends": _unless_absent(min),
    "authorises": _both,
    "sensitive": _both,
}
_STRICTER: dict[str, dict[str, Stricter]] = {
    "source": _TERMS,
    "grant": _TERMS,
    "rule": {
        "lifted": _both,
        **dict.fromkeys(("keys", "bodies", "owned", "owners", "targets"), _all_keys),
        **dict.fromkeys(("prefixes", "names", "subjects"), _all),
    },
    "case": {"forgotten": _either},
    "hold": {"released": _both},
    "progress": {"spans": _all, "weights": _either},
    "read": {"rows": max},
    "annotation": {"reverted": _either},
    "settings/crawlers": {"tokens": _all},
}
_BOOKKEEPING = ("version", "remembers_subject", "bodies", "owned", "owners", "targets")


def merge(name: str, ours: Object, theirs: Object, *, ours_is_newer: bool) -> tuple[Object, str | None]:
    """The joined value and, if the sides disagreed, a notice."""
    kind = name.partition("/")[0]
    merged = dict(ours if ours_is_newer else theirs)
    if kind == "source" and ours["version"] != theirs["version"]:  # `add` registers a source with nothing to say
        merged = dict(max(ours, theirs, key=lambda source: source["version"]))
    stricter = _STRICTER.get(kind) or _STRICTER.get(name, {})
    if name == "settings/purposes":
        stricter = dict.fromkeys(ours | theirs, _unless_absent(_either))  # commercial is the stricter
    winner = "this clone's" if merged == ours else "the remote's"
    for field, combine in stricter.items():
        if (value := combine(ours.get(field), theirs.get(field))) is None:
            merged.pop(field, None)
        else:
            merged[field] = value
    # Notes are salted, so they always differ. A pass is a log of the last step, not a decision.
    differing = sorted(
        each for each in ours | theirs if ours.get(each) != theirs.get(each) and each not in _BOOKKEEPING
    )
    only_registered = kind == "source" and merged["version"] == 1 and differing == ["note"]
    if kind in ("pass", "case") or not differing or only_registered:
        return merged, None
    terms = [field for field in differing if field in stricter]
    outcome = f"the stricter {', '.join(terms)}, and otherwise {winner} version" if terms else f"{winner} version"
    return merged, f"both sides changed {name}: kept {outcome}"
