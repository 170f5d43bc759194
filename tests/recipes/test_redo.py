import json
import sys
from pathlib import Path

import pytest
from clones import holds
from recipes.kitchen import (
    add,
    brittle,
    delivered,
    halves,
    head,
    longer,
    named,
    numbers,
    row,
    run,
    shout,
    steps_of,
    tag,
    toxic,
)
from samples import page, prose, write_jsonl, write_warc

import cas
from cas.steps.quality import Quality


def test_a_looser_threshold_brings_documents_back_and_replays_only_them(ten):
    run(ten, ("quality", {"min_words": 75}), "pii")
    assert numbers(ten) == [5, 6, 7, 8, 9]
    ran = run(ten, "quality", unset="quality.min_words")
    assert ran.changes == ["quality: min_words 75 -> 20"]
    assert [(each.name, each.in_, each.reused) for each in ran.steps] == [("quality", 10, 0), ("pii", 10, 5)]
    assert numbers(ten) == list(range(10)) and "ada@" not in str(delivered(ten))
    records = cas.status(ten).records
    assert [each.reused for each in run(ten, ("quality", {"min_words": 75})).steps] == [10, 5]
    assert cas.status(ten).records == records and cas.verify(ten).ok


def test_another_extractor_starts_from_the_page(store):
    cas.add(store, write_warc("p.warc", [page("https://a.example/1")]), assume_allowed=True)
    run(store, "extract", "pii")
    assert run(store, ("extract", {"engine": "trafilatura"})).steps[0].changed == 1
    (member,) = cas.ls(store)
    assert member.step["parameters"] == {"engine": "trafilatura"} and cas.show(store, member.parents[0]).kind == "fetch"


def test_again_applies_on_top_and_without_takes_out(ten):
    run(ten, (longer, {"words": 75}), "pii")
    run(ten, (longer, {"words": 0}), again=True)
    assert steps_of(ten) == ["longer", "pii", "longer"] and len(numbers(ten)) == 5
    assert run(ten, without=named(longer)).changes == [f"without {named(longer)}"] * 2
    assert steps_of(ten) == ["pii"] and len(numbers(ten)) == 10
    run(ten, without="pii")
    assert numbers(ten) == [] and len(numbers(ten, policy="raw")) == 10
    with pytest.raises(cas.InputError, match="no such step"):
        run(ten, without="pii")


def test_steps_take_the_order_that_is_given(ten):
    run(ten, "quality", "pii", "dedup")
    run(ten, shout, "pii")
    assert steps_of(ten) == ["quality", "shout", "pii", "dedup"]
    run(ten, "dedup", "quality")
    assert steps_of(ten) == ["dedup", "shout", "pii", "quality"]


def test_a_rewrite_after_pii_gets_pii_once_more_and_both_change_together(ten):
    run(ten, "pii", shout)
    for _ in range(2):
        run(ten, "pii")
        assert steps_of(ten) == ["pii", "shout", "pii"] and len(numbers(ten)) == 10
    run(ten, ("pii", {"k": 7}))
    assert [each["parameters"].get("k") for each in cas.get_dataset(ten, "main").recipe] == [7, None, 7]


def test_run_alone_takes_what_is_new_through_the_recipe(ten, prov):
    assert "no recipe" in prov("run", status=2)["error"]
    run(ten, (longer, {"words": 45}), "pii", "dedup")
    add(ten, [1, 11, 12], source="more")
    assert prov("dataset", "show")["new"] == 3
    assert [(each["in"], each["kept"]) for each in prov("run")["steps"]] == [(3, 2), (2, 2), (2, 2)]
    before = head(ten)
    assert prov("run")["steps"] == [] and head(ten) == before and numbers(ten) == [*range(2, 10), 11, 12]


def test_where_limits_a_step_now_and_for_later_documents(ten):
    run(ten, (longer, {"words": 1000}), where="host = 'site0.example'")
    run(ten, "pii")
    add(ten, [12, 13])
    run(ten)
    assert numbers(ten) == [1, 2, 4, 5, 7, 8, 13]
    first = cas.get_dataset(ten, "main").recipe[0]
    assert (first["where"], first["in"], first["skipped"]) == ("host = 'site0.example'", 5, 7)
    before = head(ten)
    with pytest.raises(cas.InputError, match="The columns are"):
        run(ten, shout, where="nothing = 1")
    assert head(ten) == before


def test_a_document_that_was_withheld_during_a_step_waits_for_it(ten):
    run(ten, "pii")
    rule = cas.remove(ten, "url", row(0)["url"], reason="in dispute").rule
    run(ten, (longer, {"words": 45}))
    cas.restore(ten, rule)
    frozen = cas.snapshot(ten, "v", dry_run=True)
    assert (frozen.withheld["unprocessed"], frozen.remedies["unprocessed"]) == (1, "run `prov run`")
    assert run(ten).steps[0].dropped == {"rejected": 1}


def test_a_restored_copy_is_not_delivered_beside_the_one_that_came_meanwhile(store):
    add(store, [1], source="a")
    run(store, "pii", "dedup")
    rule = cas.remove(store, "source", "a", reason="in dispute").rule
    add(store, [1], source="b")
    run(store)
    cas.restore(store, rule)
    assert numbers(store) == [1]


def test_tags_add_up_and_a_redo_replaces_its_own(ten):
    run(ten, toxic, (tag, {"below": 8}), shout, "pii")
    mix = {"part": [{"tag": "toxic", "weight": 0}, {"weight": 1}]}
    assert numbers(ten, mix=mix) == [6, 7, 8, 9]
    run(ten, (tag, {"below": 1}))
    assert numbers(ten, where="'edu' IN tags") == [0] and numbers(ten, mix=mix) == [6, 7, 8, 9]


def test_failures_are_tried_again_only_when_asked(ten):
    assert run(ten, (brittle, {"below": 2}), "pii").steps[0].failed == 2
    assert [each.name for each in run(ten, "pii").steps] == ["pii"] and run(ten).steps[0].failed == 2
    assert cas.snapshot(ten, "v", dry_run=True).withheld == {"failed": 2}
    run(ten, (brittle, {"below": 0}))
    assert len(numbers(ten)) == 10


@pytest.fixture
def imported(ten):
    run(ten, (longer, {"words": 45}))
    rows = [{"parents": each.id, "text": f"Shortened: {each.url}"} for each in cas.ls(ten) if each.eligible]
    cas.import_step(ten, write_jsonl("out.jsonl", rows), name="outside", version="1")
    run(ten, "pii")
    return ten


def test_an_import_stops_a_change_before_it(imported):
    before = head(imported)
    for change in ({"steps": longer}, {"without": named(longer)}):
        with pytest.raises(cas.RefusedError, match="outside cannot be replayed: it was imported"):
            cas.run(imported, **change)
    assert head(imported) == before
    run(imported, (longer, {"words": 0}), without="outside")
    assert len(numbers(imported)) == 10 and "Shortened" not in str(delivered(imported))


def test_new_documents_go_past_an_import_only_when_steps_are_named(imported):
    add(imported, [11])
    with pytest.raises(cas.RefusedError, match="1 documents are new"):
        run(imported)
    assert "went past it" in run(imported, "pii").notices[0] and 11 in numbers(imported)


def test_an_import_made_from_new_documents_keeps_its_inputs(ten):
    run(ten, "pii")
    add(ten, [12])
    (new,) = cas.ls(ten, where="url LIKE '%/12'")
    cas.import_step(ten, write_jsonl("o.jsonl", [{"parents": new.id, "text": "Short"}]), name="outside", version="1")
    run(ten, "pii")
    assert (new.url, "Short") in delivered(ten) and len(numbers(ten)) == 11


def test_a_step_whose_file_is_gone_stops_a_change_and_holds_new_documents_back(ten, prov, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    Path("vanishing.py").write_text("def step(document):\n    return 'ada' not in document.text\n")
    prov("run", "quality", "vanishing:step", "pii")
    Path("vanishing.py").unlink()
    del sys.modules["vanishing"]
    before = head(ten)
    assert (
        "vanishing:step cannot be replayed" in prov("run", "quality", "--set", "quality.min_words=5", status=1)["error"]
    )
    assert head(ten) == before
    add(ten, [12])
    assert "withheld until" in prov("run", "pii")["notices"][0] and 12 not in numbers(ten)


def test_a_recipe_calls_no_installed_function_that_this_user_never_named(ten, tmp_path):
    cas.run(ten, "pprint:saferepr", jobs=1)
    add(ten, [11])
    assert run(ten).steps[0].in_ == 1
    for allowed in (tmp_path / "home" / "steps").iterdir():
        allowed.unlink()
    add(ten, [12])
    with pytest.raises(cas.RefusedError, match="never run it by name"):
        run(ten)


def test_decontaminate_is_replayed_from_its_file_while_that_is_the_same(ten):
    Path("set.txt").write_text(row(1)["text"])
    run(ten, (longer, {"words": 45}), ("decontaminate", {"against": "set.txt"}), "pii")
    run(ten, (longer, {"words": 0}))
    assert numbers(ten) == [0, *range(2, 10)]
    Path("set.txt").write_text(row(2)["text"])
    with pytest.raises(cas.RefusedError, match="has changed"):
        run(ten, (longer, {"words": 1}))


def test_a_newer_built_in_step_is_redone_when_it_is_needed(ten, monkeypatch):
    run(ten, "quality", "pii")
    monkeypatch.setattr(Quality, "version", "next")
    assert run(ten).steps == []
    add(ten, [11])
    ran = run(ten)
    assert ran.changes[0].endswith("-> next") and ran.steps[0].in_ == 11


def test_a_newer_built_in_step_before_an_import_takes_only_new_documents(ten, monkeypatch):
    run(ten, "quality")
    rows = [{"parents": each.id, "text": prose(each.url)} for each in cas.ls(ten)]
    cas.import_step(ten, write_jsonl("out.jsonl", rows), name="outside", version="1")
    old = Quality.version
    monkeypatch.setattr(Quality, "version", "next")
    add(ten, [11])
    assert run(ten, "quality", "pii").steps[0].in_ >= 1
    first = cas.get_dataset(ten, "main").recipe[0]
    assert (first["version"], first["earlier_versions"], first["in"]) == ("next", [old], 11)
    assert (row(1)["url"], prose(row(1)["url"])) in delivered(ten)


def thread(document):
    return document.url.split("/")[2]


def test_a_group_that_gains_a_document_is_merged_again_in_the_order_of_adding(ten):
    for new in ([], [12]):
        if new:
            add(ten, new)
        cas.run(
            ten,
            [lambda document: document.text.upper() if document.url[-1] == "0" else None, cas.Merge(thread)],
            jobs=1,
        )
    texts = dict(delivered(ten, policy="raw"))
    assert len(texts) == 3
    assert texts[row(0)["url"]] == "\n\n".join([row(0)["text"].upper(), *(row(n)["text"] for n in (3, 6, 9, 12))])


def test_a_rejection_holds_for_every_version_until_it_is_changed(ten):
    run(ten, "pii", shout)
    cas.create_dataset(ten, "other", "main")
    run(ten, without=named(shout), dataset="other")
    cas.snapshot(ten, "before", dataset="other")
    (item,) = cas.review_queue(ten, "sample").items
    cas.review(ten, "reject", records=item.id)
    run(ten, halves, "pii", without=named(shout))
    for dataset in ("main", "other"):
        assert item.url not in dict(delivered(ten, dataset))
    assert cas.check(ten, "before").withheld == {"review": 1}
    cas.review(ten, "approve", records=item.id)
    run(ten)
    assert item.url in dict(delivered(ten)) and cas.check(ten, "before").withheld == {}


def test_a_copyright_notice_withholds_everywhere_while_some_recipe_finds_it(store):
    pages = [page("https://a.example/1", prose(1) + " All rights reserved."), page("https://a.example/2")]
    cas.add(store, write_warc("p.warc", pages), assume_allowed=True)
    run(store, "extract", "pii")
    cas.create_dataset(store, "other", "main")
    run(store, "copyright", dataset="other")
    assert numbers(store) == numbers(store, "other") == [2]
    run(store, without="copyright", dataset="other")
    assert numbers(store) == numbers(store, "other") == [1, 2]


def test_adding_a_file_again_counts_what_the_steps_left(ten):
    run(ten, (longer, {"words": 65}), shout)
    again = add(ten, range(10))
    assert (again.added, again.eligible, again.withheld) == (0, 6, {"dropped": 4})


def test_the_recipe_is_in_show_the_card_and_the_reports(ten, prov):
    ran = run(ten, ("quality", {"min_words": 75}), where="url <> 'mailto:ada@example.org'")
    run(ten, "pii")
    cas.snapshot(ten, "v1")
    run(ten, "quality", unset=["quality.min_words", "quality.where"])
    first, second = prov("show", "v1")["recipe"]
    assert (first["step"], first["parameters"]["min_words"], first["kept"]) == ("quality", 75, 5)
    assert (first["dropped"], second["step"], second["where"]) == ({"too_short": 5}, "pii", None)
    assert prov("show", ran.commit[:8])["changes"] == ["with quality"]
    assert prov("show", "main")["recipe"][0]["parameters"]["min_words"] == 20
    assert all("min_words=75" in prov("show", name, json=False) for name in ("v1", ran.commit))
    cas.export(ten, "v1", "out")
    report = cas.report(ten, "summary", "v1")
    for text in (Path("out/README.md").read_text(), report.html(), json.dumps(report.to_dict())):
        assert "min_words" in text and "75" in text and "ada@" not in text


def test_diff_names_the_change_behind_each_difference(ten, prov):
    run(ten, (longer, {"words": 45}), (shout, {"every": 100}), "pii")
    cas.snapshot(ten, "a")
    run(ten, (longer, {"words": 0}), (shout, {"every": 3}))
    cas.snapshot(ten, "b", where="url NOT LIKE '%/8'")
    causes = {each["kind"]: each for each in prov("diff", "a", "b")["causes"]}
    assert {kind: (each["documents"], each["change"]) for kind, each in causes.items()} == {
        "gained": (2, f"{named(longer)}: words 45 -> 0"),
        "rewritten": (3, f"{named(shout)}: every 100 -> 3"),
        "lost": (1, "where: None -> url NOT LIKE '%/8'"),
    }
    assert causes["rewritten"]["samples"][0]["diff"][0].startswith("[-")
    run(ten, without="pii")
    cas.snapshot(ten, "raw", policy="raw")
    assert "ada@" not in prov("diff", "b", "raw", json=False).lower()


def test_an_erasure_reaches_a_stages_expression(ten):
    for where in ("url LIKE '%site0.example/3%'", "url ~ '.*site1\\.example.*'"):
        run(ten, shout, where=where)
    run(ten, shout, unset=f"{named(shout)}.where")
    cas.revert(ten, "HEAD")
    cas.remove(ten, "domain", ["site0.example", "site1.example"], reason="asked", erase=True)
    assert not holds(ten.path, "site0.example") and not holds(ten.path, "site1")
    assert cas.get_dataset(ten, "main").recipe[0]["where"] == "[erased]" and run(ten, "pii").ok


def test_an_expression_that_an_erasure_changed_is_never_evaluated(ten):
    run(ten, (longer, {"words": 1000}), where="regexp_matches(url, 'site0[.]example|site1.example')")
    cas.remove(ten, "domain", "site1.example", reason="asked", erase=True)
    run(ten, "pii")
    add(ten, [12])
    with pytest.raises(cas.RefusedError, match="an erasure took something"):
        run(ten)
    run(ten, "pii")
    assert numbers(ten) == [2, 5, 8]
    with pytest.raises(cas.InputError, match="another answer at each run"):
        run(ten, longer, where="RANDOM() < 0.5")


def test_a_step_that_is_there_twice_is_told_apart_or_refused(ten):
    for name, n in (("a.txt", 1), ("b.txt", 2)):
        Path(name).write_text(row(n)["text"])
        run(ten, ("decontaminate", {"against": name}), again=True)
    Path("a.txt").write_text(row(3)["text"])
    run(ten, ("decontaminate", {"against": "a.txt"}))
    assert numbers(ten, policy="raw") == [0, 1, *range(4, 10)]
    for words in (75, 5):
        run(ten, (longer, {"words": words}), again=True)
    with pytest.raises(cas.RefusedError, match="at 3 and 4"):
        run(ten, (longer, {"words": 65}))
    assert run(ten, (longer, {"words": 65}), at=3).changes == [f"{named(longer)}: words 75 -> 65"]
    run(ten, "pii")
    run(ten, longer, without=named(longer))
    assert steps_of(ten) == ["decontaminate", "decontaminate", "longer", "pii"] and len(numbers(ten)) == 8


def test_swapping_steps_is_one_change(ten):
    run(ten, (longer, {"words": 75}))
    before = delivered(ten, policy="raw")

    def killed(function, tasks):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(ten, shout, without=named(longer), jobs=killed)
    assert delivered(ten, policy="raw") == before
    cas.revert(ten, run(ten, shout, "pii", without=named(longer)).commit)
    assert delivered(ten, policy="raw") == before


def test_diff_masks_an_identifier_that_a_step_cut_short(ten, prov):
    cas.snapshot(ten, "a", policy="raw")
    cas.run(ten, lambda document: document.text.replace("ada@example.org", "ada@exa"), jobs=1)
    cas.snapshot(ten, "b", policy="raw")
    said = prov("diff", "a", "b", json=False)
    assert "ada@" not in said and "[MASKED]" in said
