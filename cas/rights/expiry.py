"""Warnings of terms and retention periods that are about to end."""

from cas.core.sets import Members
from cas.core.times import DAY, from_iso, iso, now
from cas.rights.gate import source_name
from cas.store.view import View

WARNING_DAYS = 30


def ending_soon(view: View, members: Members) -> list[str]:
    horizon, warnings = now() + WARNING_DAYS * DAY, []
    days = view.values("added")
    for kind in ("grant", "source"):
        for name, of in view.values(kind).items():
            if not (covered := of & members):
                continue
            stated = view.ref(f"{kind}/{name}") or {}
            ends = [("term", stated["ends"], covered)] if stated.get("ends") is not None else []
            if stated.get("retention_days") is not None:
                retention = stated["retention_days"] * DAY
                ends += [("retention", from_iso(day) + retention, covered & added) for day, added in days.items()]
            for what, moment, lost in ends:
                if lost and moment <= horizon:
                    label = name if kind == "grant" else source_name(view, name)
                    warnings.append(f"{kind} {label}: its {what} ends at {iso(moment)} for {len(lost):,} documents")
    return warnings
