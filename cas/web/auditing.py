"""Routes for an auditor: history, reports, proofs and checkpoints."""

from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory

from cas.audit.checkpoints import checkpoint
from cas.audit.proofs import Proven, checker_source, prove
from cas.core import refs
from cas.core.encoding import Object
from cas.core.errors import RefusedError
from cas.query.history import logged
from cas.web.masking import sought_url
from cas.web.roles import Right
from cas.web.routes import Call, File, route


@route("GET", "/history", Right.AUDIT, "history.html")
def history(call: Call) -> Object:
    """A page of commits. Of each note only the message and role are shown: the rest may hold paths and errors."""
    view = call.view
    chosen, pages = call.page(view.commits[::-1])
    commits = []
    for identity in chosen:
        commit = asdict(logged(view, view.folder.commit(identity)))
        role = commit.pop("details").get("role")
        commits.append({**commit, "role": role})
    return {"commits": commits, "paging": pages, "key": view.authority.roots[-1]}


def _prove(call: Call) -> tuple[Proven, bytes]:
    kind = call.choice("kind", ("url", "domain", "hash"))
    if kind == "hash" and not call.may(Right.RAW):
        raise RefusedError("a proof by digest would confirm a guess at raw text: ask governance for it")
    snapshot, value = call.text("snapshot"), call.text("value")
    value = sought_url(call, value) if kind == "url" else value
    url, domain, digest = (value if kind == each else None for each in ("url", "domain", "hash"))
    with TemporaryDirectory() as folder:
        path, whole = Path(folder) / "proof", call.may(Right.RAW)  # records hold headers, and digests of raw text
        exact = call.flag("exact")
        proven = prove(call.store, snapshot, path, url=url, domain=domain, hash=digest, lineage=whole, exact=exact)
        return proven, path.read_bytes()


@route("GET", "/proofs", Right.AUDIT, "proofs.html")
def proofs(call: Call) -> Object:
    shown = ("present", "kind", "value", "snapshot", "size", "statement")
    proven = _prove(call)[0] if call.text("value", "") else None
    return {
        "proof": proven and {key: getattr(proven, key) for key in shown},
        "snapshots": call.view.ref_names(refs.SNAPSHOT)[::-1],
        "key": call.view.authority.roots[-1],
    }


@route("GET", "/proofs/file", Right.AUDIT)
def proof_file(call: Call) -> File:
    return File("proof.cbor", "application/cbor", _prove(call)[1])


@route("GET", "/proofs/checker", Right.AUDIT)
def checker(call: Call) -> File:
    return File("check.py", "text/x-python", checker_source().encode())


@route("GET", "/history/checkpoint", Right.AUDIT)
def checkpoint_file(call: Call) -> File:
    with TemporaryDirectory() as folder:
        made = checkpoint(call.store, path := Path(folder) / "checkpoint")
        return File(f"checkpoint-{made.head[:12]}.cbor", "application/cbor", path.read_bytes())
