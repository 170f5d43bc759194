import random

import pytest
from samples import prose
from takedowns import add_rows

import cas
from cas.core.index_keys import id_key
from cas.core.sets import Members
from cas.store import graph
from cas.store.index import key_file


@pytest.fixture
def view(store):
    """A few records of 400 have children, and some of the parents' survivors are erased."""
    add_rows(store, [{"url": f"https://a.example/{n}", "text": prose(n % 390, 24)} for n in range(400)])
    cas.run(store, "dedup", jobs=1)
    cas.remove(store, "url", "https://a.example/3", reason="asked", erase=True)
    return store.view()


def test_a_large_set_has_the_children_and_duplicates_that_its_records_have(view):
    chooser, records = random.Random(1), [*view.everything(), *view.erased]
    for members in (Members(records), *(Members(chooser.sample(records, 200)) for _ in range(3))):
        for step in (graph.children, graph.duplicates):
            expected = Members(at for each in members for at in step(view, Members([each])))
            assert step(view, members) == expected and expected


def test_many_keys_find_what_each_finds(view, monkeypatch):
    keys = [*map(id_key, view.ids(view.everything() | view.erased))][::2]
    keys += [bytes(8), b"\xff" * 8, keys[0]]
    domain, expected = view.index_keys.key("domain", "a.example"), view.lookup(keys)
    whole = expected | view.lookup([domain])
    monkeypatch.setattr(key_file, "MANY", 1)
    assert (view.lookup(keys), view.lookup([*keys, domain])) == (expected, whole)
    assert 200 <= len(expected) < len(whole)
