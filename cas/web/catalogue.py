"""Routes for the things that hold documents: datasets, snapshots, runs, contracts and sources."""

from dataclasses import asdict

from cas.core import refs
from cas.core.encoding import Object
from cas.core.sets import union
from cas.core.times import iso
from cas.query import groups
from cas.query.comparing import diff
from cas.query.erasures import rule_sets
from cas.query.exposure import exposure
from cas.query.history import deliveries_to_runs, delivery, pins_of, run_data, runs_using
from cas.query.kin import kin_of
from cas.query.status import warnings_for
from cas.recipes.describing import RecipeStep
from cas.rights.gate import source_name
from cas.rights.grants import get_grant, grant_document, list_grants
from cas.rights.settings import DEFAULT_PURPOSE
from cas.snapshots.branching import describe_dataset
from cas.snapshots.snapshot import find_snapshot
from cas.steps.review import review_queue
from cas.store.view import View
from cas.web import access, listing, masking
from cas.web.roles import Right
from cas.web.routes import Call, File, route

_LATEST = 5  # snapshots


@route("GET", "/", Right.LOOK, "overview.html")
def overview(call: Call) -> Object:
    view, dataset = call.view, call.text("dataset", "main")
    found = groups.of_dataset(view, dataset, DEFAULT_PURPOSE)
    return {
        "head": view.head.hex(),
        "key": view.authority.roots[-1],
        "dataset": dataset,
        "datasets": view.datasets(),
        "purpose": DEFAULT_PURPOSE,
        "documents": len(found["all"]),
        "eligible": len(found["eligible"]),
        "failed": len(found["failed"]),
        "withheld": groups.sizes(found, "withheld"),
        "erased": len(groups.of_intake(view, dataset)["erased"]),
        "warnings": warnings_for(view, found["all"]),
        "sources": [
            {**each, "name": masking.masked_text(call, each["source"])} for each in listing.sources(view, found)[:10]
        ],
        "snapshots": [_snapshot(view, name) for name in view.ref_names(refs.SNAPSHOT)[::-1][:_LATEST]],
        "review": review_queue(call.store, limit=0, dataset=dataset).total,
        "requests": access.waiting(call),
    }


def _recipe(call: Call, recipe: list[RecipeStep]) -> list[Object]:
    return [{**row, "where": masking.selection(call, row["where"])} for row in recipe]


@route("GET", "/dataset", Right.LOOK, "dataset.html")
def dataset(call: Call) -> Object:
    view = call.view
    found = describe_dataset(view, call.text("name"))
    return {
        **asdict(found),
        **{part: len(of) for part, of in groups.of_intake(view, found.name).items()},
        "recipe": _recipe(call, found.recipe),
        "listed": refs.DATASET / found.name in view.refs,  # format 1 did not keep a stage's documents
        "snapshots": [_snapshot(view, name) for name in found.snapshots[::-1][:_LATEST]],
    }


def _snapshot(view: View, name: str) -> Object:
    frozen = find_snapshot(view, name)
    return {
        **{key: frozen.content[key] for key in ("name", "dataset", "purpose", "documents", "bytes")},
        "id": frozen.id.hex(),
        "policy": view.object(frozen.content["policy"])["name"],
        "raw": frozen.is_raw(view),
        "time": iso(view.folder.commit(frozen.commit).content["time"]),
    }


@route("GET", "/snapshots", Right.LOOK, "snapshots.html")
def snapshots(call: Call) -> Object:
    view = call.view
    chosen, pages = call.page(names := view.ref_names(refs.SNAPSHOT)[::-1])
    shown = [_snapshot(view, name) for name in chosen]
    return {"snapshots": shown, "paging": pages, "names": names, "datasets": view.datasets()}


def _recipes(call: Call, name: str) -> list[Object]:
    frozen = find_snapshot(call.view, name)
    return [
        {"dataset": dataset, "recipe": _recipe(call, rows), "listed": frozen.states[dataset] is not None}
        for dataset, rows in frozen.recipes(call.view).items()
    ]


def _deliveries(call: Call, names: list[str]) -> Object:
    chosen, pages = call.page(names[::-1])
    shown = ("id", "run", "snapshot", "format", "documents", "time", "author")
    found = [{key: each.get(key) for key in shown} for each in (delivery(call.view, name) for name in chosen)]
    return {"deliveries": found, "paging": pages}


@route("GET", "/snapshot", Right.LOOK, "snapshot.html")
def snapshot(call: Call) -> Object:
    view = call.view
    frozen = find_snapshot(view, call.text("name"))
    where = view.note(frozen.content["where"]).get("where", "[erased]") if "where" in frozen.content else None
    return {
        "snapshot": _snapshot(view, frozen.name),
        "where": masking.selection(call, where),
        "recipes": _recipes(call, frozen.name),
        "left_out": frozen.tallies(view)["withheld"],
        "withheld": frozen.decide(view).withheld,
        "runs": [run["run"] for run in runs_using(view, frozen.members) if frozen.name in run["snapshots"]],
        **_deliveries(call, [name for name, each in view.refs_of(refs.EXPORT) if each["snapshot"] == frozen.name]),
    }


@route("GET", "/snapshots/diff", Right.LOOK, "diff.html")
def difference(call: Call) -> Object:
    found = asdict(diff(call.store, call.text("old"), call.text("new"), explain=False))
    del found["causes"]
    for each in (*found["added_by"], *found["removed_by"]):
        each["id"] = call.view.index_keys.source(each["source"])
    recipes = {side: _recipes(call, found[side]) for side in ("old", "new")}
    return {**found, "changes": [masking.change(call, each) for each in found["changes"]], "recipes": recipes}


@route("GET", "/runs", Right.LOOK, "runs.html")
def runs(call: Call) -> Object:
    view, by_run = call.view, groups.used_by_runs(call.view)
    given = {run for run, _ in deliveries_to_runs(view)}
    chosen, pages = call.page(groups.run_names(view)[::-1])
    removed = view.members("store", "removed") | view.erased

    def row(run: str) -> Object:
        pins, used = pins_of(view, run), union(by_run[run].values())
        model = next((pin["model"] for pin in pins if pin["model"]), None)
        counts = {"documents": len(used), "taken_down": len(used & removed)}
        return {
            "run": run,
            "model": model,
            "delivered": run in given,
            "planned": refs.PLAN / run in view.refs,
            **counts,
        }

    return {"runs": list(map(row, chosen)), "paging": pages}


@route("GET", "/run", Right.LOOK, "run.html")
def run(call: Call) -> Object:
    """What a run was given, its saved weights, and the takedowns that touch either."""
    view, name = call.view, call.text("name")
    found, data = groups.of_run(view, name), run_data(call.store, name)
    delivered = {each["snapshot"] for each in data.exports}
    ruled, read = rule_sets(view), groups.in_steps_read(view, name)
    takedowns = [
        {
            **listing.takedown(call, rule, found[f"takedown/{rule}"]),
            "documents": size,
            "exposure": exposure(view, [name], kin_of(view, ruled[rule]))[0],
        }
        for rule, size in groups.sizes(found, "takedown").items()
    ]
    return {
        "run": name,
        "fields": data.fields,
        "delivered": bool(data.exports),
        "declared": [{"name": each["name"]} for each in data.snapshots if each["name"] not in delivered],
        "documents": len(found["all"]),
        "withheld": groups.sizes(found, "withheld"),
        "sources": listing.sources(view, found),
        "snapshots": [_snapshot(view, each["name"]) for each in data.snapshots],
        "resumes": data.plan and data.plan["resumes"],
        "read": data.read,
        "last_step": data.plan and data.plan["last_step"],
        "in_steps_read": None if read is None else len(read),
        "streamed": any(each["format"] == "reader" for each in data.exports),
        "weights": [
            {**each, "rules": [one["rule"] for one in takedowns if _may_have_seen(one["exposure"], each["step"])]}
            for each in data.steps
            if each["weights"]
        ],
        "takedowns": takedowns,
        **_deliveries(call, [each["id"] for each in data.exports]),
    }


def _may_have_seen(found: Object, step: int) -> bool:
    return bool(found["state"] == "unknown" or (found["first_step"] is not None and found["first_step"] <= step))


@route("GET", "/contracts", Right.LOOK, "contracts.html")
def contracts(call: Call) -> Object:
    chosen, pages = call.page(list_grants(call.store)[::-1])
    return {"contracts": list(map(asdict, chosen)), "paging": pages}


@route("GET", "/contract", Right.LOOK, "contract.html")
def contract(call: Call) -> Object:
    found = listing.holding(call, "contract", name := call.text("name"))
    return {"contract": asdict(get_grant(call.store, name)), **found}


@route("GET", "/contract/file", Right.RAW)
def contract_file(call: Call) -> File:
    name, link = call.text("name"), call.number("link", 1)
    data = grant_document(call.store, name, link)
    return File(f"{name}-{link}{'.pdf' if data.startswith(b'%PDF') else ''}", "application/octet-stream", data)


@route("GET", "/source", Right.LOOK, "source.html")
def source(call: Call) -> Object:
    found = listing.holding(call, "source", name := call.text("name"))
    stated = call.view[refs.SOURCE / name]
    terms = {key: stated.get(key) for key in ("kind", "personal", "purposes", "retention_days")}
    return {"source": source_name(call.view, name), **terms, **found}
