"""Sets change in place where they can, which nobody who holds one may notice."""

import random

import cas
from cas.core.sets import Members, address
from cas.store import fold
from cas.store.index.database import IndexWriter
from cas.store.state import State


def test_findings_replace_earlier_ones_and_leave_handed_out_sets_alone():
    chooser, state, model, held = random.Random(1), State(), {}, []
    for step in range(400):
        if chooser.random() < 0.2:  # as if saved in the index and read again
            groups = {
                group: {name: state.named_sets.get(group, name).serialize() for name in of}
                for group, of in state.groups.items()
            }
            state, summary = State(), state.summary()
            state.restore(summary, groups)
        fold.add_segment(state, step.to_bytes(32), 400)
        segment = max(0, step - chooser.choice([0, 0, 0, 1, 1, 2, chooser.randrange(400)]))
        judged = [address(segment, each) for each in chooser.sample(range(400), chooser.choice([0, 1, 5, 300]))]
        value = chooser.choice("abc")
        fold.record_finding(state, "tag", {(value, "observed"): Members(judged)}, Members())
        model |= dict.fromkeys(judged, value)
        among = Members(address(segment, each) for each in range(0, 400, 2))
        assert state.found("tag", "a", among=among) == Members(at for at in among if model.get(at) == "a")
        if chooser.random() < 0.1:
            held += [(of, of.copy()) for of in (*state.values("tag").values(), state.found("tag", value))]
    assert {at: value for value, of in state.values("tag").items() for at in of} == model
    assert len(state.found("tag")) == sum(map(len, state.values("tag").values()))
    assert all(of == then for of, then in held)


def test_an_index_agrees_however_its_equal_sets_are_laid_out(store, tmp_path):
    (tmp_path / "rows.jsonl").write_text('{"text": "a"}\n{"text": "b"}\n{"text": "c"}\n')
    cas.add(store, tmp_path / "rows.jsonl")
    run = Members()
    run.add_range(0, 3)
    for layout in (run, Members([0, 1, 2])):  # a run and an array of three take the same room
        view = store.view()
        view.named_sets.groups["dataset"]["main"] = layout
        view.named_sets.changed.add(("dataset", "main"))
        IndexWriter(view.index.environment).save(view)
        assert cas.verify(store).ok
