"""Naming a step again keeps what is not mentioned, and the hints lead to commands that work."""

import shlex
import sys
from pathlib import Path

import pytest
from recipes.kitchen import add, brittle, longer, named, number, numbers, row, run, shout

import cas
from cas.steps.quality import Quality

SOME = "host <> 'site0.example'"
by_site = cas.Merge(lambda document: number(document) % 3)


def settings(store, at=0):
    step = cas.get_dataset(store, "main").recipe[at]
    return step["parameters"], step["where"]


def follow(prov, hint):
    prov(*shlex.split(hint.split("`")[1])[1:])


def test_what_is_not_mentioned_is_kept_until_it_is_unset(ten, prov):
    prov("run", "quality", "--set", "quality.min_words=75", "--where", SOME)
    assert prov("run", "quality")["changes"] == []
    assert prov("run", "quality", "--set", "quality.max_words=99")["changes"] == ["quality: max_words 1000000 -> 99"]
    assert prov("run", "quality", "--unset", "quality.min_words")["changes"] == ["quality: min_words 75 -> 20"]
    assert prov("run", "quality", "--unset", "quality.where")["changes"] == [f'quality: where "{SOME}" -> null']
    assert settings(ten) == (Quality(max_words=99).parameters, None)


def test_a_step_object_states_all_its_settings(ten):
    run(ten, ("quality", {"min_words": 75}), where=SOME)
    cas.run(ten, Quality(max_words=99), jobs=1)
    assert settings(ten) == (Quality(max_words=99).parameters, None)


@pytest.mark.parametrize("unset", ["quality.min_wrds", "pii.k", "min_words", "quality.max_words"])
def test_a_wrong_unset_is_refused(ten, unset):
    with pytest.raises(cas.InputError, match=f"--unset {unset}"):
        run(ten, ("quality", {"max_words": 99}), unset=unset)


def test_a_step_that_needs_a_file_is_named_without_it(ten):
    Path("set.txt").write_text(row(1)["text"])
    run(ten, ("decontaminate", {"against": "set.txt"}), "pii")
    assert run(ten, "decontaminate").changes == [] and 1 not in numbers(ten)


def test_a_newer_version_keeps_the_parameters_that_it_still_has(ten, monkeypatch):
    def older(document, words=0, gone=0):
        return longer(document, words)

    older.__module__, older.__qualname__ = longer.__module__, longer.__name__
    with monkeypatch.context() as patch:
        patch.setattr(sys.modules[longer.__module__], "longer", older)
        run(ten, (longer, {"words": 75, "gone": 1}))
    run(ten, longer, "pii")
    assert settings(ten) == ({"words": 75}, None) and numbers(ten) == [5, 6, 7, 8, 9]


def test_of_two_stages_the_one_that_is_meant_keeps_its_own(ten):
    run(ten, ("quality", {"min_words": 45}), where=SOME)
    run(ten, ("quality", {"min_words": 75}), where="host = 'site0.example'", again=True)
    with pytest.raises(cas.RefusedError, match="at 1 and 2"):
        run(ten, ("quality", {"min_words": 45, "max_words": 99}))
    run(ten, ("quality", {"max_words": 99}), where=SOME)
    run(ten, ("quality", {"max_words": 98}), at=2)
    assert settings(ten) == (Quality(min_words=45, max_words=99).parameters, SOME)
    assert settings(ten, 1) == (Quality(min_words=75, max_words=98).parameters, "host = 'site0.example'")


def test_each_hint_takes_the_documents_on(ten, prov):
    assert cas.status(ten).next == "run `prov run pii`"
    run(ten, ("pii", {"k": 2000}), where=SOME)
    assert cas.status(ten).next == "run `prov run pii --unset pii.where`"
    follow(prov, cas.status(ten).next)
    assert add(ten, [10]).next == cas.status(ten).next == "run `prov run`"
    follow(prov, cas.status(ten).next)
    assert "snapshot" in cas.status(ten).next
    run(ten, shout)
    follow(prov, cas.status(ten).next)
    assert numbers(ten) == list(range(11)) and settings(ten)[0]["k"] == settings(ten, -1)[0]["k"] == 2000


def test_a_merge_that_is_run_by_name_is_replayed(ten):
    run(ten, f"{__name__}:by_site", "pii")
    add(ten, [10])
    run(ten)
    assert len(numbers(ten)) == 3 and sum(row(10)["text"] in each for each in texts(ten)) == 1


def texts(store):
    cas.snapshot(store, "texts")
    return [each["text"] for each in cas.Reader(store, "texts")]


def test_missing_code_is_said_not_to_travel(ten, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("lost_step.py").write_text("def keep(document): pass")
    run(ten, "lost_step:keep")
    Path("lost_step.py").unlink()
    del sys.modules["lost_step"]
    add(ten, [10])
    with pytest.raises(cas.RefusedError, match="copy its module"):
        run(ten)


def test_a_failure_shows_wherever_a_document_is_called_eligible(ten, prov):
    run(ten, (brittle, {"below": 2}))
    step, failed = named(brittle), [each for each in cas.ls(ten) if each.failed]
    assert sorted(map(number, failed)) == [0, 1] and cas.status(ten).failed == {step: 2}
    assert f"2 failed {step}" in prov("status", json=False) and prov("ls", json=False).count(" failed ") == 2
    assert "a step failed on it" in prov("show", failed[0].id, json=False)
    assert "but failed" in prov("find", "--record", failed[0].id, json=False)
    assert cas.sql(ten, "SELECT failed FROM documents WHERE failed IS NOT NULL")["failed"].to_pylist() == [step] * 2
    refusal = prov("snapshot", "v", status=1, json=False)
    assert "2 failed" in refusal and "8 unprocessed" in refusal
    run(ten, (brittle, {"below": 0}))
    assert cas.status(ten).failed == {} and not any(each.failed for each in cas.ls(ten))
