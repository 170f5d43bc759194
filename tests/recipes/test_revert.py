import pytest
from recipes.kitchen import add, delivered, head, longer, numbers, row, run, shout, steps_of
from samples import page, robots, write_jsonl, write_warc

import cas


def test_a_run_and_its_revert_can_each_be_reverted(ten, prov):
    run(ten, (longer, {"words": 45}), "pii")
    before = delivered(ten)
    run(ten, (longer, {"words": 5}))
    after = delivered(ten)
    first_of_the_redo = [each.id for each in cas.log(ten) if each.operation == "run"][1]
    undone = prov("revert", first_of_the_redo[:8])["commit"]
    assert delivered(ten) == before
    assert "reverted already" in prov("revert", first_of_the_redo, status=1)["error"]
    cas.revert(ten, undone)
    assert delivered(ten) == after and cas.verify(ten).ok


def test_later_runs_stand_in_the_way_and_are_named(ten, prov):
    first, second = (each.commit for each in run(ten, (longer, {"words": 45}), shout).steps)
    before = head(ten)
    assert prov("revert", first, status=1)["in_the_way"] == [second] and head(ten) == before
    for commit in ("HEAD", first):
        prov("revert", commit)
    assert steps_of(ten) == [] and delivered(ten, policy="raw") == sorted(tuple(row(n).values()) for n in range(10))


def test_work_on_later_documents_outlives_a_revert(ten):
    run(ten, "pii")
    mistake = run(ten, (longer, {"words": 1000})).commit
    add(ten, [11])
    run(ten)
    cas.revert(ten, mistake)
    assert numbers(ten) == [*range(10), 11]


def test_an_add_leaves_in_every_version_and_its_duplicates_return(ten):
    mistake = add(ten, [12], source="first").commit
    add(ten, [12], source="second")
    run(ten, "pii", "dedup")
    cas.snapshot(ten, "v1")
    assert "--declarations" in cas.revert(ten, mistake).notices[0]
    run(ten)
    assert [each.source for each in cas.ls(ten, where="url LIKE '%/12'") if each.eligible] == ["second"]
    assert cas.status(ten).documents == 11 and cas.check(ten, "v1").ok
    cas.revert(ten, mistake, declarations=True)
    assert cas.check(ten, "v1").withheld == {"license_unknown": 1}


def test_a_reverted_add_can_be_made_again_under_the_right_licence(store):
    mistake = add(store, range(3), license="CC0-1.0").commit
    cas.revert(store, mistake)
    assert cas.status(store).documents == 0
    assert add(store, range(3), license=None).eligible == 0
    assert add(store, range(3), license="MIT").eligible == 3


def test_a_mistaken_declaration_is_undone_in_what_was_made_since(store):
    cas.add(store, write_warc("p.warc", [page(f"https://{host}.example/1") for host in "ab"]), source="crawl")
    assumed = cas.declare_source(store, "crawl", assume_allowed=True).commit
    licensed = cas.declare_source(store, "crawl", license="CC0-1.0").commit
    run(store, "extract", "pii")
    cas.snapshot(store, "v1")
    cas.revert(store, licensed)
    assert {each.license for each in cas.ls(store)} == {None}
    with pytest.raises(cas.RefusedError):
        cas.export(store, "v1", "out", redistributable=True)
    cas.add(store, write_warc("r.warc", [robots("https://a.example", "User-agent: *\nDisallow: /\n")]), source="crawl")
    cas.revert(store, assumed)
    assert cas.status(store).withheld == {"robots_denied": 1, "robots_unknown": 1}


def test_a_later_declaration_stands_in_the_way(ten):
    first = cas.declare_source(ten, "s", license="CC0-1.0", replace_license=True).commit
    second = cas.declare_source(ten, "s", license="Apache-2.0", replace_license=True).commit
    with pytest.raises(cas.RefusedError, match=second[:12]):
        cas.revert(ten, first)
    for commit in (second, first):
        cas.revert(ten, commit)
    assert {each.license for each in cas.ls(ten)} == {"MIT"}


@pytest.mark.parametrize("decision", ["approve", "reject"])
def test_a_review_is_pending_again(ten, decision):
    run(ten, "pii")
    queue = cas.review_queue(ten).items
    decided = cas.review(ten, decision, kind="sample").commit
    run(ten, shout)
    cas.revert(ten, decided)
    run(ten)
    assert queue[0].url in [each.url for each in cas.review_queue(ten).items] and cas.status(ten).withheld == {}


def test_a_corrected_row_gives_way_to_the_one_that_it_replaced(store):
    for text in ("As it first was.", "As it was corrected."):
        added = cas.add(store, write_jsonl("a.jsonl", [{"id": "x", "text": text}]), license="MIT")
        run(store, shout)
    assert delivered(store, policy="raw") == [(None, "AS IT WAS CORRECTED.")]
    cas.revert(store, added.commit)
    assert delivered(store, policy="raw") == [(None, "AS IT FIRST WAS.")]


def test_making_and_deleting_a_dataset_are_undone(ten):
    run(ten, "pii")
    made = cas.create_dataset(ten, "x", "main").commit
    cas.revert(ten, cas.delete_dataset(ten, "x").commit)
    assert delivered(ten, "x") == delivered(ten)
    cas.revert(ten, made)
    assert [each.name for each in cas.list_datasets(ten)] == ["main"]


def test_a_deleted_branch_comes_back_with_its_licence_after_its_add_was_reverted(store):
    added = add(store, range(3)).commit
    cas.create_dataset(store, "x", "main")
    deleted = cas.delete_dataset(store, "x").commit
    assert "--declarations" in cas.revert(store, added).notices[0]
    cas.revert(store, deleted)
    assert (cas.status(store).documents, cas.status(store, dataset="x").eligible) == (0, 3)
    cas.revert(store, added, declarations=True)
    assert cas.status(store, dataset="x").withheld == {"license_unknown": 3}


def test_nothing_removed_comes_back_and_a_removal_is_not_reverted(ten, prov):
    run(ten, "pii")
    mistake = run(ten, (longer, {"words": 1000})).commit
    removal = cas.remove(ten, "url", row(0)["url"], reason="asked", erase=True).commit
    cas.remove(ten, "url", row(1)["url"], reason="asked")
    cas.revert(ten, mistake)
    assert numbers(ten) == list(range(2, 10)) and "prov restore" in prov("revert", removal, status=1)["error"]
    assert "no commit" in prov("revert", "abcdef", status=2)["error"]


def test_a_survivor_that_left_and_returned_is_compared_again(store):
    first = add(store, [1], source="a").commit
    add(store, [1], source="b")
    run(store, "dedup", "pii")
    for _ in range(2):
        first = cas.revert(store, first).commit
        run(store)
        assert numbers(store) == [1]


def test_a_correction_that_was_corrected_again_is_not_reverted(store):
    rows = (write_jsonl("a.jsonl", [{"id": "x", "text": f"Version {n}."}]) for n in range(3))
    _, second, third = (cas.add(store, path, license="MIT").commit for path in rows)
    with pytest.raises(cas.RefusedError, match=third[:12]):
        cas.revert(store, second)
