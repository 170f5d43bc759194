"""What a takedown covered stays out when its file is added again: grown, edited or corrected."""

import pytest
from samples import prose
from takedowns import add_rows, assert_verifies, eligible_urls, traces

import cas

VICTIM, MIRROR = "https://victim.example/x", "https://mirror.example/x"
TEXT = prose("shared", 600)
NAMED = {"id": "v", "url": VICTIM, "text": f"{TEXT} one."}
NEAR = {"id": "n", "url": MIRROR, "text": f"{TEXT} zanzibar."}
OTHERS = [{"id": f"o{n}", "url": f"https://other.example/{n}", "text": prose(n)} for n in range(5)]
EXTRA = {"id": "z", "url": "https://other.example/z", "text": "hello"}


def add(store, *rows, ids=True, **options):
    rows = [{key: value for key, value in row.items() if ids or key != "id"} for row in (*rows, *OTHERS)]
    return add_rows(store, rows, name="a.jsonl", source="a", assume_allowed=True, **options)


def in_use(store, dataset="main"):
    return {each.url for each in cas.ls(store, dataset=dataset) if each.eligible and "other" not in each.url}


def edited(row, **changes):
    return row | {"text": row["text"] + " "} | changes


def id_of(store, url):
    return next(each.id for each in cas.ls(store) if each.url == url)


def erase(store, **options):
    return cas.remove(store, "domain", "victim.example", reason="asked", erase=True, **options)


@pytest.mark.parametrize("ids", [True, False])
@pytest.mark.parametrize("rows", [(NAMED, NEAR), (NEAR, NAMED)])
def test_an_erased_near_copy_is_refused_until_it_is_restored(store, rows, ids):
    add(store, *rows, ids=ids)
    cas.run(store, ["dedup"], jobs=1)
    rule = erase(store, erase_copies=True).rule
    assert add(store, EXTRA, *rows, ids=ids).added == 1
    assert add(store, NEAR, ids=ids).added == 0
    assert not traces(store, "zanzibar", "mirror.example")
    assert_verifies(store)
    cas.restore(store, rule)
    add(store, NEAR, EXTRA, ids=ids)
    assert in_use(store) == {MIRROR}


def test_an_erased_earlier_row_is_refused(store):
    first = NAMED | {"url": MIRROR, "text": "Short"}
    add(store, first)
    assert add(store, NAMED).replaced == 1
    assert erase(store, erase_copies=True).erased_documents == 2
    assert add(store, first, EXTRA).added == 1 and not in_use(store)


def test_an_erased_short_row_is_known_at_another_position_but_not_in_another_source(store):
    short = {"url": MIRROR, "text": "Yes"}
    add(store, short, ids=False)
    cas.remove(store, "record", id_of(store, MIRROR), reason="asked", erase=True)
    assert add(store, EXTRA, short, ids=False).added == 1
    assert add_rows(store, [short], source="b", assume_allowed=True).eligible == 1


@pytest.mark.parametrize("dataset", ["main", "second"])
@pytest.mark.parametrize("erasing", [False, True])
@pytest.mark.parametrize("kind", ["record", "domain"])
def test_a_correction_inherits_a_removal(store, kind, erasing, dataset):
    add(store, NAMED)
    value = id_of(store, VICTIM) if kind == "record" else "victim.example"
    rule = cas.remove(store, kind, value, reason="asked", erase=erasing).rule
    for row in (second := edited(NAMED, url=MIRROR), edited(second)):
        added = add(store, row, EXTRA, dataset=dataset)
        assert any("takedown covers" in notice for notice in added.notices)
        assert not in_use(store, dataset)
    assert cas.gc(store).erased == 0
    cas.restore(store, rule)
    assert MIRROR in in_use(store, dataset)
    if not erasing:
        cas.reinstate(store, rule)
        assert not in_use(store, dataset)
    assert_verifies(store)


def test_a_correction_of_a_removed_duplicate_follows_its_value_of_a_list(store):
    add(store, NAMED, NEAR)
    cas.run(store, ["dedup"], jobs=1)
    cas.remove(store, "url", [VICTIM, OTHERS[0]["url"]], reason="asked")
    assert add(store, NAMED, edited(NEAR)).replaced == 1
    assert not in_use(store)
    cas.restore(store, kind="url", values=VICTIM)
    assert in_use(store) == {VICTIM, MIRROR}


def test_removing_an_outdated_version_leaves_its_corrections(store):
    add(store, NAMED)
    old = id_of(store, VICTIM)
    add(store, edited(NAMED))
    cas.remove(store, "record", old, reason="outdated", erase=True)
    add(store, edited(edited(NAMED)))
    assert in_use(store) == {VICTIM}


@pytest.mark.parametrize("erasing", [False, True])
def test_another_file_at_the_path_inherits_nothing(store, erasing):
    def day(number):
        rows = [{"id": n, "url": f"https://day.example/{number}/{n}", "text": prose(10 * number + n)} for n in range(4)]
        return add_rows(store, rows, name="daily.jsonl", assume_allowed=True)

    day(1)
    cas.remove(store, "url", "https://day.example/1/0", reason="asked", erase=erasing)
    assert day(2).eligible == 4


@pytest.mark.parametrize("remover", [0, 1])
def test_a_join_extends_a_takedown_to_the_other_sides_rows(store, tmp_path, remover):
    third = {"id": "t", "url": "https://third.example/", "text": prose("third")}
    add(store, NAMED, NEAR, third)
    cas.run(store, ["dedup"], jobs=1)
    cas.push(store, remote := str(tmp_path / "remote"))
    cas.clone(remote, tmp_path / "clone")
    other = cas.Store(tmp_path / "clone")
    removing, adding = (store, other) if remover else (other, store)
    erase(removing, erase_copies=True)
    cas.remove(removing, "record", id_of(removing, third["url"]), reason="asked")
    add_rows(
        adding,
        [NAMED, NEAR, edited(third), *OTHERS],
        name=store.path.parent / "a.jsonl",
        source="a",
        assume_allowed=True,
    )
    add_rows(adding, [NEAR], source="b", assume_allowed=True)
    cas.push(other, remote)
    cas.pull(store, remote)
    assert eligible_urls(store) == {row["url"] for row in OTHERS}
    assert not traces(store, "zanzibar")
    assert_verifies(store)


def test_an_erased_sources_page_may_come_from_another_source(store):
    add(store, NAMED)
    cas.remove(store, "source", "a", reason="unlawful", erase=True)
    assert add_rows(store, [NAMED], source="b", assume_allowed=True).eligible == 1
