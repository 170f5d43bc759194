"""Lists of documents, and the route that every count leads to."""

from collections.abc import Sequence
from typing import Final, Literal

from cas.core import refs
from cas.core.encoding import Object
from cas.core.errors import InputError
from cas.core.sets import Members, union
from cas.core.urls import normal_domain
from cas.query import groups
from cas.query.groups import Groups
from cas.query.history import removal
from cas.query.standing import erased_record
from cas.rights.gate import decide, failures, source_name
from cas.snapshots.snapshot import find_snapshot, snapshots_holding
from cas.store import documents, graph
from cas.store.documents import Document
from cas.store.view import View
from cas.takedown.holds import protected
from cas.web import masking
from cas.web.roles import Right
from cas.web.routes import PAGE, Call, paging, route

Holder = Literal["site", "contract", "source"]
_OWNERS = ("dataset", "snapshot", "diff", "run", "site", "contract", "source", "takedown", "delivery")
_REVIEWS: Final = ("review:copyright", "review:sensitive", "review:sample", "review:version")


def with_uses(view: View, described: dict[int, Object], found: dict[int, Document]) -> list[Object]:
    """Add `withheld`, `failed_in` and `used_in`. The newest version counts too: a drop leaves the fetch eligible."""
    newest = decide(view, Members(each.newest for each in found.values()))
    failed = {name: union(failures(view.within(name), newest.members).values()) for name in view.datasets()}
    rejected = union(view.found(signal, "rejected") for signal in _REVIEWS)
    return [
        {
            **described[at],
            "withheld": described[at]["reasons"] or newest.reasons_for(each.newest),
            "failed_in": [name for name, of in failed.items() if each.newest in of],
            "rejected": rejected.intersect(each.earlier | each.later),
            "used_in": snapshots_holding(view, each.used),
            "itself_in": snapshots_holding(view, each.earlier | each.later),
        }
        for at, each in found.items()
    ]


def rows(call: Call, chosen: Sequence[int]) -> list[Object]:
    described = masking.records(call, Members(chosen))
    return with_uses(call.view, described, {at: Document.at(call.view, at) for at in chosen if at in described})


def page_of(call: Call, members: Members, unit: str = "document") -> Object:
    start = call.number("start", 0)
    hits = rows(call, list(graph.ranked(members, start, start + PAGE)))
    return {"hits": hits, "paging": {**paging(start, len(members)), "unit": unit}}


def _outcome(view: View, rule: str, about: Members, erased: bool) -> str:
    """What an erasure has done to the documents that a page is about."""
    stored, erased = (about & view.members("rule", rule)) - view.erased, erased or about.intersect(view.erased)
    if waiting := stored & view.members("doomed", rule):
        return "held" if any(protected(view, waiting).values()) else "waiting"
    if stored:
        return "partly" if erased else "copy"
    return "erased" if erased else "ordered"


def takedown(call: Call, rule: str, about: Members, *, erased: bool = False) -> Object:
    """`erased` says that it destroyed more of what the page is `about`. Its reason is for governance alone."""
    made = removal(call.view, rule)
    outcome = _outcome(call.view, rule, about, erased) if made["erase"] else "withheld"
    return {**made, "outcome": outcome, "reason": made["reason"] if call.may(Right.REMOVE) else None}


def erased_document(call: Call, identity: str) -> Object:
    erased = erased_record(call.view, identity)
    rules = erased["rules"] if erased else []
    return {"erased": erased, "takedowns": [takedown(call, rule, Members(), erased=True) for rule in rules]}


def sources(view: View, found: Groups) -> list[Object]:
    """Largest first."""
    largest = sorted(groups.sizes(found, "source").items(), key=lambda each: -each[1])[:PAGE]
    return [{"id": name, "source": source_name(view, name), "documents": size} for name, size in largest]


def _held_by(call: Call, of: str, name: str) -> tuple[Groups, list[str], str | None]:
    view = call.view
    if of == "site":
        records = view.lookup([view.index_keys.key("domain", normal_domain(name))])
    elif (refs.GRANT / name if of == "contract" else refs.SOURCE / name) in view.refs:
        records = view.found("grant" if of == "contract" else "source", name)
    else:
        raise InputError(f"there is no such {of}: search for it by name")
    datasets = list(groups.datasets_holding(view, records))
    dataset = call.text("dataset", "") or next(iter(datasets), None)
    return groups.of_holding(view, records, dataset), datasets, dataset


def holding(call: Call, of: Holder, name: str) -> Object:
    """A site's, a contract's or a source's documents: what became of them, and one page of them."""
    found, datasets, dataset = _held_by(call, of, name)
    summary = {
        "of": of,
        "name": name,
        "dataset": dataset,
        "datasets": datasets,
        "documents": len(found["all"]),
        "eligible": len(found.get("eligible", ())),
        "failed": len(found.get("failed", ())),
        "withheld": groups.sizes(found, "withheld"),
        "elsewhere": len(found["elsewhere"]),
        "erased": len(found["erased"]),
        "planned": [run for run in groups.sizes(found, "run") if refs.PLAN / run in call.view.refs],
        "snapshots": groups.sizes(found, "snapshot"),
        "runs": groups.sizes(found, "run"),
        "sources": sources(call.view, found),
        "takedowns": [
            {**takedown(call, rule, found[f"takedown/{rule}"]), "documents": size}
            for rule, size in groups.sizes(found, "takedown").items()
        ],
    }
    return {"holding": summary, **page_of(call, found["all"])}


def _groups(call: Call, of: str, name: str, part: str) -> Groups:
    view = call.view
    if of == "dataset" and part.startswith("step/"):
        return groups.of_recipe(view, view.ref_id(refs.DATASET / name))
    if of == "dataset":
        found = groups.of_dataset(view, name, call.text("purpose", "") or None)
        return found | groups.of_intake(view, name)
    if of == "snapshot" and part.startswith("step/"):
        return groups.of_recipe(view, find_snapshot(view, name).states.get(call.text("dataset")))
    if of == "snapshot":
        return groups.of_snapshot(view, find_snapshot(view, name))
    if of == "diff":
        old, new = find_snapshot(view, call.text("old")), find_snapshot(view, name)
        return groups.of_difference(view, old, new, part.partition("/")[0])
    if of == "delivery":
        return {"all": view.members("export", name)}
    if of == "takedown":
        return {"all": documents.among(view, view.members("rule", name))}
    if of == "run" and part == "read":
        return {part: groups.in_steps_read(view, name) or Members()}
    return groups.of_run(view, name) if of == "run" else _held_by(call, of, name)[0]


@route("GET", "/documents", Right.LOOK, "documents.html")
def list_documents(call: Call) -> Object:
    """The documents that a page counted: the group `part` of the dataset, snapshot or other thing called `name`."""
    view, of, name, part = call.view, call.choice("of", _OWNERS), call.text("name"), call.text("part", "all")
    members = _groups(call, of, name, part).get(part, Members())
    source = name if of == "source" else part.rpartition("/")[2]
    return {
        "asked": {"of": of, "name": name, "part": part}
        | {key: value for key in ("dataset", "old", "purpose") if (value := call.text(key, ""))},
        "source": source_name(view, source) if refs.SOURCE / source in view.refs else None,
        "documents": len(members),
        "erased": len(members & view.erased),
        **page_of(call, members - view.erased),
    }
