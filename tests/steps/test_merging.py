import os

import pytest
from samples import page, write_jsonl, write_warc

import cas
from cas.core import refs


def thread(document):
    return document.metadata.get("thread")


@pytest.fixture
def posts(store):
    rows = [{"url": f"https://forum.example/{n}", "text": f"post {n}", "thread": n % 3} for n in range(90)]
    cas.add(store, write_jsonl("a.jsonl", [*rows, {"text": "alone"}]), license="MIT", source="a")
    cas.add(store, write_jsonl("b.jsonl", [{"text": "late", "thread": 0}]), license="CC-BY-4.0", source="b")
    return store


@pytest.mark.parametrize("jobs", [1, 2])
def test_groups_merge_in_order_and_keep_every_parent(posts, jobs):
    (result,) = cas.run(posts, cas.Merge(thread), jobs=jobs).steps
    assert (result.in_, result.kept, result.changed) == (92, 92, 91)
    _, first, *others = cas.ls(posts)
    assert cas.cat(posts, first.id).decode().split("\n\n") == [*(f"post {n}" for n in range(0, 90, 3)), "late"]
    assert [len(each.parents) for each in (first, *others)] == [31, 30, 30]
    assert sorted(first.source.split(", ")) == ["a", "b"] and "MIT" in first.license and "CC-BY" in first.license
    assert cas.run(posts, cas.Merge(thread)).steps[0].in_ == 0 and cas.verify(posts).ok


@pytest.mark.parametrize(("kind", "value"), [("url", "https://forum.example/87"), ("source", "b")])
def test_removing_any_parent_withholds_the_merge_and_gives_back_the_rest(posts, kind, value):
    cas.run(posts, cas.Merge(thread))
    cas.remove(posts, kind, value, reason="takedown")
    texts = [cas.cat(posts, each.id).decode() for each in cas.ls(posts) if each.eligible]
    expected = {*(f"post {n}" for n in range(90)), "alone", "late"} - {"post 87" if kind == "url" else "late"}
    assert sorted("\n\n".join(texts).split("\n\n")) == sorted(expected) and len(texts) == 3 + 30


def test_a_removal_during_the_run_leaves_the_rest_of_its_group_to_merge_again(posts):
    def mapper(function, tasks):
        if not posts.view().ref_names(refs.RULE):
            cas.remove(posts, "source", "b", reason="takedown")
        return map(function, tasks)

    assert cas.run(posts, cas.Merge(thread), jobs=mapper).steps[0].in_ == 61
    assert cas.run(posts, cas.Merge(thread)).steps[0].in_ == 30
    assert cas.status(posts).eligible == 4 and cas.verify(posts).ok


def test_failures_cost_a_document_or_its_group(posts):
    def merge(documents):
        if thread(documents[0]) == 0:
            os._exit(1)
        return cas.Drop("off_topic") if thread(documents[0]) == 1 else ["one", "two"]

    (result,) = cas.run(posts, cas.Merge(lambda document: document.metadata["thread"], merge)).steps
    assert (result.in_, result.kept, result.dropped, result.failed) == (92, 30, {"off_topic": 30}, 32)


def test_a_licence_does_not_spread_to_text_that_has_none(store):
    cas.add(store, write_jsonl("a.jsonl", [{"text": "one"}, {"text": "two"}]), license="MIT")
    cas.add(store, write_warc("p.warc", [page("https://a.example/")]), assume_allowed=True)
    cas.run(store, ["extract", cas.Merge(lambda document: 1), "pii"])
    assert sorted(len(each.parents) for each in cas.ls(store)) == [1, 2]
    assert cas.snapshot(store, "v1", policy="open").documents == 1


def test_a_merge_has_been_through_a_step_only_if_all_its_parents_have(posts):
    cas.add(posts, write_jsonl("c.jsonl", [{"text": "All rights reserved", "thread": 1}]), license="MIT", source="c")
    cas.run(posts, "copyright", where="source <> 'c'")
    assert cas.run(posts, [cas.Merge(thread), "copyright"], again=True).steps[1].in_ == 1
