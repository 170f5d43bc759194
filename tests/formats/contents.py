"""What a reader gets from a store, in the terms that commands.md promises to keep."""

from itertools import islice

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


def deliveries(store, sample):
    """From version 2: what lies in the sample's token file, in its runs' steps and in its scores."""

    def places(documents):
        return [[each.id, each.start, each.end, each.erased] for each in documents]

    steps = {f"{run} {step}": cas.blame_step(store, run, step) for run in ("planned", "megatron-2") for step in (1, 3)}
    batches = islice(cas.RunReader(store, "planned"), 4)
    return {
        "tokens": places(cas.blame(store, sample / "tokens" / "train-00000-of-00001.bin").documents),
        "steps": {name: [places(step.documents), places(step.withheld)] for name, step in steps.items()},
        "batches": [blake3(batch["labels"].tobytes()).hexdigest() for batch in batches],
        "scores": cas.sql(store, "SELECT id, edu, chars FROM documents ORDER BY id", dataset="trial").to_pylist(),
        "recipe": [[each["step"], each["where"]] for each in cas.get_dataset(store, "trial").recipe],
    }
