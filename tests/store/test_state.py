"""Sets change in place where they can, which nobody who holds one may notice."""

import random

import cas
from cas.core.sets import Members, address
from cas.store.index import IndexWriter
from cas.store.state import State


def test_findings_replace_earlier_ones_and_leave_handed_out_sets_alone():
    chooser, state, model, held = random.Random(1), State(), {}, []
    for step in range(400):
        if step % 50 == 49:  # as if read from the index
            groups = {group: {name: of.serialize() for name, of in state.sets(group)} for group in state.groups}
            state, summary = State(), state.summary()
            state.restore(summary, groups)
        segment = chooser.choice([step, chooser.randrange(step + 1)])
        judged = [address(segment, each) for each in chooser.sample(range(400), chooser.choice([0, 1, 5, 300]))]
        value = chooser.choice("abc")
        state._find("tag", {(value, "observed"): Members(judged)})
        model |= dict.fromkeys(judged, value)
        if chooser.random() < 0.2:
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
        view.groups["dataset"]["main"] = layout
        view.changed.add(("dataset", "main"))
        IndexWriter(view.index.environment).save(view)
        assert cas.verify(store).ok
