"""What a reader gets from a store, in the terms that commands.md promises to keep."""

from blake3 import blake3

import cas

_SHOWN = "kind url fetched_at status body size vantage collector robots tdm license step parents reasons snapshots"


def contents(store):
    records = {shown.id: {key: getattr(shown, key) for key in _SHOWN.split()} for shown in cas.ls(store, all=True)}
    for identity, record in records.items():
        if record["body"] and "removed" not in record["reasons"]:
            assert blake3(cas.cat(store, identity)).hexdigest() == record["body"]
    status = cas.status(store)
    return {
        "status": {key: getattr(status, key) for key in ("head", "documents", "eligible", "withheld", "erased")},
        "log": [[each.id, each.operation, each.author, each.time, each.message] for each in cas.log(store)],
        "snapshots": {name: [shown.id for shown in cas.ls(store, name)] for name in status.snapshots},
        "records": records,
    }
