"""`verify` names what a signer wrote in a shape that commands cannot read."""

import json

import pytest
from faults.forging import Forger
from formats import make_store
from samples import texts, write_jsonl

import cas
from cas.core.encoding import decode, encode
from cas.core.refs import RULE

WRONG = [{"a": [1.5]}]  # fits no field


@pytest.fixture
def full(store):
    for part in (make_store.record, make_store.correct, make_store.train, make_store.take_out):
        part(store)
    cas.annotate(store, write_jsonl("scores.jsonl", [{"id": next(cas.ls(store)).id, "edu": 1}]))
    assert cas.verify(store, jobs=1).problems == []
    return store


def problems(store):
    return [problem.message for problem in cas.verify(store, jobs=1).problems]


def test_each_field_of_each_kind_of_ref_is_checked(full):
    forger, refs = Forger(full.path), {}
    kinds = {name if name.startswith("settings") else name.partition("/")[0]: name for name in forger.view.refs}
    for name in kinds.values():
        for field in forger.view.ref(name).keys() - {"roster"}:
            spoiled = name if name.startswith("settings") else f"{name}-{field}"
            refs[spoiled] = field, forger.put_object({**forger.view.ref(name), field: WRONG})
    assert len({name.partition("/")[0] for name in refs}) >= 19
    forger.commit(refs={name: target for name, (_, target) in refs.items()})
    found = problems(full)
    for name, (field, target) in refs.items():
        assert any(each.startswith(f"{name}, ") and target.hex() in each for each in found), (name, field)


def test_notes_origins_findings_and_a_snapshots_parts_are_checked(full):
    forger = Forger(full.path)
    view = forger.view

    def note(**fields):
        return forger.put("blobs", json.dumps(fields).encode())

    frozen, entry = view.ref("snapshot/v1"), view.record(0)
    tallies = forger.put_object({**view.object(frozen["tallies"]), "hosts": note(hosts=WRONG)})
    inflated = forger.put_object({**view.object(frozen["tallies"]), "withheld": {"quality": 2**31}})
    refs = {
        "grant/press": {
            **view.ref("grant/press"),
            "note": note(form={"rights_holder": "Press", "link": [{"from": "Press"}]}),
        },
        "snapshot/v2": {**frozen, "name": "v2", "tallies": tallies},
        "snapshot/v3": {**frozen, "name": "v3", "tallies": inflated},
        "pin/run-3/v9": {**view.ref("pin/run-1/v1"), "snapshot": "v9"},
        "rule/bare": view.ref(RULE / view.ref_names(RULE)[0]),
    }
    fields = forger.with_record({"kind": "import", "origin": forger.put_object({"source": 7}), "row": entry.id.hex()})
    (change,) = decode((full.path / "objects" / fields["changes"].hex()).read_bytes(), "")["changes"]
    finding = {"signal": "added", "verdicts": [{"value": "Tuesday", "basis": "observed", "set": change["add"]}]}
    fields["changes"] = forger.put("objects", encode({"changes": [finding]}))
    forger.commit(refs={name: forger.put_object(value) for name, value in refs.items()}, note=note(message=1), **fields)
    found = "\n".join(problems(full))
    for place in (
        "note.form.link.0 lacks covers_training",
        "tallies by host",
        "do not add up",
        "pin/run-3/v9",
        "tombstone of rule/bare",
    ):
        assert place in found
    assert "the origin objects/" in found and "added=Tuesday" in found and "the note of commit" in found


@pytest.mark.parametrize(
    "change",
    [{"url": 5}, {"time": 1 << 62}, {"size": -1}, {"type": None}, {"headers": [["a"]]}, {"signals": [[1, 2, 3]]}],
)
def test_a_record_of_the_wrong_shape_is_named(store, change):
    cas.add(store, write_jsonl("rows.jsonl", texts(1)))
    forger = Forger(store.path)
    forger.commit(**forger.with_record({**forger.view.record(0).record, "row": "new", **change}, b"A body"))
    assert any("malformed record" in problem and next(iter(change)) in problem for problem in problems(store))


def test_a_time_off_the_calendar_is_not_recorded(store):
    with pytest.raises(cas.InputError, match="not a date"):
        cas.add(store, write_jsonl("rows.jsonl", [{"text": "a", "fetched_at": "0001-01-01T00:00:00+01:00"}]))
