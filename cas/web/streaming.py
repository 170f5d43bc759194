"""Routes for `RemoteReader`: a signed opening, then rows in batches, each checked and gated afresh."""

from cas.core import refs
from cas.core.encoding import Object
from cas.core.errors import RefusedError
from cas.delivery.formats import json_line
from cas.delivery.reader import open_delivery, read_pieces
from cas.snapshots.snapshot import find_snapshot
from cas.web import access
from cas.web.roles import Right
from cas.web.routes import Call, File, route

BATCH_BYTES = 4 << 20


def _needs_access(snapshot: str) -> RefusedError:
    return RefusedError(
        f"the snapshot {snapshot} was made without the pii step, and you have no raw access to it now:"
        " ask for it on the Access page, and have another person grant it"
    )


@route("POST", "/readers", Right.STREAM, api_only=True)
def open_reader(call: Call) -> Object:
    frozen, run = find_snapshot(call.view, call.text("snapshot")), call.text("run")
    details: refs.AccessDetails = {"snapshot": frozen.name}
    request, note = None, {}
    if frozen.is_raw(call.view):
        if not (request := access.granted(call.view, call.holder, snapshot=frozen.name)):
            raise _needs_access(frozen.name)
        details["request"] = request
        note = {"approved_by": access.approver(call.view, request)}
    delivery = open_delivery(
        call.store,
        frozen.name,
        purpose=call.text("purpose"),
        run=run,
        rank=call.number("rank", 0),
        world_size=call.number("world_size", 1),
        note=note,
    )
    with call.store.transaction("urgent") as transaction:
        event, message = "raw_view" if request else "read", f"Stream {frozen.name} to the run {run}"
        access.enter(transaction, call.holder, event, message, f"reader-{delivery.id}", **details)
    return delivery._asdict()


@route("GET", "/readers/rows", Right.STREAM, api_only=True)
def read_rows(call: Call) -> File:
    """One JSON object: `rows`, each after the `skip` that resumes behind it, and `done` at the piece's end."""
    view, delivery = call.view, call.text("delivery")
    opened = view.ref(refs.ACCESS / f"reader-{delivery}")
    if opened is None or opened["actor"] != access.actor(view, call.holder):
        raise RefusedError("you opened no reader with that id: open one of your own")
    if "request" in opened and not access.granted(view, call.holder, snapshot=opened["snapshot"]):
        raise _needs_access(opened["snapshot"])
    rows, size, done = [], 0, b"true"
    most = min(call.number("batch_bytes", BATCH_BYTES), BATCH_BYTES)
    for _, skip, row in read_pieces(call.store, delivery, [call.number("piece")], call.number("skip", 0)):
        rows.append(b"[%d,%b]" % (skip, json_line(row)))
        if (size := size + len(rows[-1])) >= most:
            done = b"false"
            break
    return File("rows.json", "application/json", b'{"done":%b,"rows":[%b]}' % (done, b",".join(rows)))
