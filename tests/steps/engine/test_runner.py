import ctypes
import faulthandler
import os
import sys
from functools import partial
from pathlib import Path
from typing import get_args

import pytest
from samples import page, prose, robots, texts, write_jsonl, write_warc

import cas
from cas import Drop, Keep
from cas.core.vocabulary import FixedSignal, OpenSignal, TdmSignal
from cas.steps.engine.base import BatchStep
from cas.steps.pii import entities


@pytest.fixture
def filled(store):
    cas.add(store, write_jsonl("a.jsonl", texts(100)), license="MIT", source="a")
    return store


def number(document):
    return int(document.url.rpartition("/")[2])


def one(store, step, **options):
    (result,) = cas.run(store, step, **options).steps
    assert result.in_ == result.kept + sum(result.dropped.values()) + result.failed
    return result


def shout(document):
    return document.text.upper()


def bodies(store):
    return [cas.cat(store, each.id).decode() for each in cas.ls(store) if each.eligible]


def meanwhile(action):
    """A parallel map that lets something happen between the workers' end and the commit."""
    once = [action]

    def mapper(function, tasks):
        results = list(map(function, tasks))
        if once:
            once.pop()()
        return iter(results)

    return mapper


def test_every_answer_is_accounted_for(filled):
    def sort(document):
        answers = [None, True, document.text, "new", ["left", "right"], False, Drop("spam"), "", [], 7]
        return answers[number(document) % 10]

    result = one(filled, sort)
    assert (result.in_, result.kept, result.changed, result.failed) == (100, 50, 20, 10)
    assert result.dropped == {"no_text": 20, "rejected": 10, "spam": 10} and "not int" in next(iter(result.errors))
    members = list(cas.ls(filled))
    assert len(members) == 110 and sum(each.kind == "import" for each in members) == 40
    left, right = (each for each in members if each.url.endswith("/doc/4"))
    assert left.parents == right.parents and cas.cat(filled, right.id) == b"right"
    assert cas.lineage(filled, "https://site6.example/doc/6").records[-1].reason == "spam"
    assert cas.verify(filled).ok


@pytest.mark.parametrize("fault", [partial(os._exit, 0), partial(ctypes.PyDLL(None).sleep, 60), partial(int, "x")])
def test_a_fault_in_a_batch_costs_one_document(filled, fault):
    class Fragile(BatchStep):
        name, version, seconds = "fragile", "1", 0.3

        def measure(self, documents):
            return [fault() if number(each) == 31 else each.text.upper() for each in documents]

        def __call__(self, document, measured=None):
            return Keep(measured or self.measure([document])[0])

    result = one(filled, Fragile(), jobs=1)
    assert (result.changed, result.failed) == (99, 1)
    assert [number(each) for each in cas.ls(filled) if each.kind == "import"] == [31]


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_crash_or_stall_costs_one_document(filled, jobs):
    def fragile(document):
        faulthandler.disable()
        match number(document):
            case 0:
                ctypes.string_at(0)
            case 1:
                os._exit(0)
            case 31:
                ctypes.PyDLL(None).sleep(60)  # native code that holds the interpreter's lock
            case 50:
                sys.exit(1)
            case 51:
                raise KeyError("x")
            case 99:
                raise KeyboardInterrupt
        return document.text.upper()

    fragile.seconds = 0.5
    result = one(filled, fragile, jobs=jobs)
    assert (result.changed, result.failed) == (94, 6)
    assert [number(each) for each in cas.ls(filled) if each.kind == "import"] == [0, 1, 31, 50, 51, 99]
    assert cas.verify(filled).ok


@pytest.mark.parametrize(
    "answer",
    [
        Keep("\ud800"),
        Keep(["fine", 3]),
        Keep("x", metadata={"a": object()}),
        Keep("x", details=["no object"]),
        Drop("x", details={"a": object()}),
        *(Keep(findings=[(signal, "approved")]) for signal in ("review:copyright", "license", "pii", "step:pii")),
    ],
)
def test_a_bad_answer_fails_its_document_and_leaves_no_record(store, answer):
    cas.add(store, write_jsonl("a.jsonl", texts(1)), license="MIT")
    assert one(store, lambda document: answer).failed == 1
    assert cas.status(store).records == 1


def test_a_second_run_does_only_what_is_new(filled):
    head = one(filled, shout).commit
    again = one(filled, shout)
    assert (again.in_, again.commit) == (0, head)
    cas.add(filled, ["a.jsonl", write_jsonl("b.jsonl", texts(3, "new"))], license="MIT", source="a")
    assert one(filled, shout).in_ == 3 and cas.status(filled).documents == 103


def test_closures_with_other_values_are_other_steps(filled):
    def below(limit):
        return lambda document: number(document) < limit

    assert [one(filled, below(limit)).kept for limit in (50, 20)] == [50, 20]


def test_the_loser_of_a_race_adds_nothing(filled):
    assert one(filled, shout, jobs=meanwhile(lambda: cas.run(filled, shout))).in_ == 0
    assert cas.status(filled).records == 200 and cas.verify(filled).ok


def test_a_race_between_steps_leaves_one_line_for_each_document(filled):
    def evens(document):
        return None if number(document) % 2 else "even"

    rival = meanwhile(lambda: cas.run(filled, evens, jobs=1))
    result = one(filled, shout, jobs=rival)
    assert (result.in_, result.reused) == (100, 50) and bodies(filled).count("EVEN") == 50
    assert len({each.url for each in cas.ls(filled)}) == cas.status(filled).documents == 100


def test_a_removal_during_a_run_gets_no_descendants(filled):
    takedown = meanwhile(lambda: cas.remove(filled, "domain", "site0.example", reason="takedown"))
    assert one(filled, shout, jobs=takedown).in_ == 85
    assert {each.kind for each in cas.ls(filled, all=True) if "site0" in each.url} == {"import"}
    assert cas.verify(filled).ok


def test_an_erasure_under_the_workers_restarts_the_step(filled):
    def erase_first(function, tasks):
        if not filled.view().erased:
            with filled.transaction() as transaction:
                transaction.erase(transaction.dataset("main")[:1], {})
                transaction.commit("remove", "Erase one")
        return map(function, tasks)

    assert one(filled, shout, jobs=erase_first).changed == 99


def test_a_step_sets_no_signal_of_the_gate(store):
    cas.add(store, write_jsonl("a.jsonl", texts(1)), license="MIT")
    signals = [*get_args(FixedSignal), *get_args(TdmSignal), *get_args(OpenSignal)]
    signals += ["step:x", "failed:x", "review:x", "review", "mine"]

    def is_taken(signal):
        def step(document):
            return Keep(findings=[(signal, "x")])

        return not one(store, step).failed

    assert set(filter(is_taken, signals)) == {"language", "tag", "review", "mine"}


def test_findings_are_inherited_and_later_evidence_reaches_derived_texts(store):
    pages = [page(f"https://{host}.example/x") for host in "ab"]
    reserved = page("https://c.example/x", headers=[("tdm-reservation", "1")])
    cas.add(store, write_warc("p.warc", [*pages, reserved]), assume_allowed=True)
    assert [step.in_ for step in cas.run(store, ["extract", shout, "pii"]).steps] == [2, 2, 2]
    cas.add(store, write_warc("r.warc", [robots("https://a.example", "User-agent: *\nDisallow: /\n")]))
    assert {each.url[8]: (each.kind, each.reasons) for each in cas.ls(store)} == {
        "a": ("derive", ["robots_denied"]),
        "b": ("derive", []),
        "c": ("fetch", ["tdm_reserved"]),
    }


@pytest.mark.parametrize(
    "step",
    [
        lambda document: None,
        lambda document: document.text.replace("doctype", "DOCTYPE"),
        lambda document: document.text.partition("<body>")[2],
        lambda document: document.text.partition("<body>")[2][:200],
        lambda document: Keep(metadata={"seen": True}),
    ],
)
def test_html_stays_out_of_training_until_it_is_extracted(store, step):
    cas.add(store, write_warc("p.warc", [page("https://a.example/")]), assume_allowed=True)
    cas.run(store, [step, "pii"])
    with pytest.raises(cas.ProvError):
        cas.snapshot(store, "v1")
    cas.run(store, ["extract", "pii"])
    assert cas.snapshot(store, "v1").documents == 1 and "<" not in bodies(store)[0]


def test_new_metadata_keeps_the_bytes_of_a_legacy_encoding(store):
    Path("p.html").write_bytes(f"<html><meta charset=gbk><p>{'河边的花园很安静。' * 30}</p></html>".encode("gbk"))
    cas.add(store, "p.html", license="MIT")
    cas.run(store, [lambda document: document.text, lambda document: Keep(metadata={"a": 1}), "extract"])
    assert bodies(store)[0].startswith("河边的花园")


def test_pii_is_required_again_after_a_rewrite(filled):
    cas.run(filled, ["pii", lambda document: "Mail ada@example.org" if number(document) < 5 else None])
    assert cas.snapshot(filled, "v1").withheld == {"unprocessed": 5}
    assert one(filled, "pii").changed == 5 and cas.snapshot(filled, "v2").documents == 100
    assert one(filled, "pii", parameters={"pii": {"k": 2}}).in_ == 100
    assert {"signal": "pii", "value": "L0", "basis": "observed"} in list(cas.ls(filled))[-1].findings


def test_no_step_can_pass_for_a_built_in_one(filled):
    class Lookalike(cas.Step):
        name, version = "pii", "1"

    for step in (Lookalike(), cas.Step(), "nothing", "no_module:f"):
        with pytest.raises(cas.InputError):
            cas.run(filled, step)


def test_a_personal_source_needs_the_entity_model(store, monkeypatch):
    rows = [{"text": "Ada " + prose(n), "zip": "10115" if n else "80331", "sex": "f"} for n in range(4)]
    cas.add(store, write_jsonl("a.jsonl", rows), license="MIT", source="crm")
    cas.run(store, "pii")
    with store.transaction() as transaction:
        name = f"source/{transaction.index_keys.source('crm')}"
        transaction.set_ref(name, {**transaction.ref(name), "personal": True})
        transaction.commit("source", "Mark as personal")
    entities.load.cache_clear()
    with monkeypatch.context() as without_extra:
        without_extra.setitem(sys.modules, "wordfreq", None)
        failed = one(store, "pii")
    assert failed.failed == 4 and "'entities' extra" in next(iter(failed.errors))
    with pytest.raises(cas.ProvError):
        cas.snapshot(store, "v1")
    monkeypatch.setattr(entities, "load", lambda model: None)
    monkeypatch.setattr(entities, "find", lambda text, model: [entities.Span("name", 0, 3)])
    assert one(store, "pii", parameters={"pii": {"k": 3}}).dropped == {"reidentifiable": 1}
    assert cas.snapshot(store, "v1").documents == 3 and all(text.startswith("[NAME]") for text in bodies(store))


def test_a_function_from_the_command_line(filled, prov, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    Path("my_cuts.py").write_text("def cut(document, size):\n    print('chatter')\n    return document.text[:size]\n")
    assert "size" in prov("run", "my_cuts:cut", status=2)["error"]
    assert prov("run", "my_cuts:cut", "--set", "my_cuts:cut.size=9")["steps"][0]["changed"] == 100
    shown = next(cas.ls(filled))
    assert (shown.size, shown.step["name"], shown.step["parameters"]) == (9, "my_cuts:cut", {"size": 9})


def test_a_step_that_no_document_gets_through_fails_the_command(store, prov):
    Path("picky.py").write_text("def step(document, limit):\n    assert len(document.text) < limit\n")
    cas.add(store, write_jsonl("rows.jsonl", [{"text": "short"}, {"text": "rather longer"}]), license="MIT")
    assert prov("run", "picky:step", "--set", "picky:step.limit=1", status=1)["ok"] is False
    for _ in range(2):  # the second time, only the one that failed is tried
        assert prov("run", "picky:step", "--set", "picky:step.limit=9")["steps"][0]["failed"] == 1
