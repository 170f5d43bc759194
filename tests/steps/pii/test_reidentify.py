import random
from collections import Counter
from datetime import date

import pytest
from samples import write_jsonl

import cas
from cas.core.errors import InputError
from cas.steps.engine.base import Document, Drop
from cas.steps.pii import entities, reidentify
from cas.steps.pii.reidentify import Match, link, people_in
from cas.steps.pii.step import Pii


@pytest.fixture(autouse=True)
def no_names(monkeypatch):
    """These documents name nobody, and the model would take minutes to say so."""
    monkeypatch.setattr(entities, "load", lambda model: None)
    monkeypatch.setattr(entities, "find", lambda text, model: [])


def person(text="Hello.", id="id", **metadata):
    return Document(id, text.encode(), "text/plain", metadata=metadata, personal=True)


def run(documents, k):
    step = Pii(k=k)
    step.counts = Counter(key for document in documents for key in step.survey(document))
    return [step(document) for document in documents]


@pytest.mark.parametrize(
    "text",
    [
        "She was born on 4 March 1980, works as a nurse, ZIP code 94107.",
        "DOB: 03/04/1980. Occupation: nurse. Oakland, CA 94107-1234",
        "Born March 4th, 1980. I am a nurse. Postcode: 94107",
        "出生于１９８０年３月４日，occupation: Nurse，邮编：94107",
    ],
)
def test_text_and_columns_fall_in_one_group(text):
    columns = person(birthDate=date(1980, 3, 4), job="Nurse", zip=94107)
    assert Pii().survey(person(text)) == Pii().survey(columns) != []


def test_large_group_is_released_as_it_is():
    for result in run([person(dob="1980-03-04", zip="94107")] * 3, k=3):
        assert result.metadata is None
        assert ("reidentification", "tested") in result.findings


def test_text_and_metadata_are_generalised_and_the_outlier_dropped():
    documents = [person(f"Born on 1980-03-0{n}, mail a@example.org", zip=f"9410{n}") for n in (1, 2, 3)]
    *kept, outlier = run([*documents, person("Born on 1931-01-01", zip="10001")], k=3)
    assert {(result.text, result.metadata["zip"]) for result in kept} == {("Born on 1980, mail [EMAIL]", "941**")}
    assert outlier == Drop("reidentifiable")


def test_those_released_exactly_do_not_shelter_a_neighbour():
    documents = [person(dob="1980-03-04", zip="94107")] * 3 + [person(dob="1980-03-05", zip="94107")]
    assert run(documents, k=3)[-1] == Drop("reidentifiable")


def test_one_coarse_trait_passes_but_one_exact_does_not():
    results = run([person(), person("I am 34 years old."), person(dob="1980-03-04")], k=500)
    assert [isinstance(result, Drop) for result in results] == [False, False, True]


@pytest.mark.parametrize("k", [2, 5, 20])
def test_every_released_group_has_k_members(k):
    pick = random.Random(k).choice
    documents = [
        person(
            dob=f"19{pick('678')}{pick('012')}-01-0{pick('12')}",
            zip=f"9{pick('45')}{pick('01')}0{pick('12')}",
            job=pick(["nurse", "nurse", "nurse", "pilot"]),
        )
        for _ in range(400)
    ]
    released = Counter(
        tuple((result.metadata or document.metadata).values())
        for document, result in zip(documents, run(documents, k), strict=True)
        if not isinstance(result, Drop)
    )
    assert min(released.values()) >= k
    assert released.total() > 300


def test_ages_become_bands():
    assert [reidentify.generalise("age", "37", level) for level in range(4)] == ["37", "35-39", "30-39", "20-39"]


TABLE = [
    {"name": "A", "Date of birth": "1980-03-04", "ZIP": "94107"},
    {"name": "B", "Date of birth": "1980-07-01", "ZIP": "94110"},
    {"name": "C", "Date of birth": "1955-07-01", "ZIP": "10001"},
]


def test_link_reports_only_those_who_fit_one_row():
    documents = [
        person("Born on 4 March 1980.", id="exact", zip="94107"),
        person("Born on 1980.", id="hidden among two", zip="941**"),
        person("Born in 1950s, zip 10***.", id="general but alone"),
        person(id="absent", dob="1999-01-01", zip="94107"),
        person(id="silent"),
    ]
    fields = ("birth", "postcode")
    assert link(documents, people_in(TABLE)) == [Match("exact", 1, fields), Match("general but alone", 3, fields)]


def test_link_refuses_a_table_with_nothing_to_link_on():
    with pytest.raises(InputError, match="name its columns"):
        people_in([{"colour": "red"}])


@pytest.mark.parametrize(
    "text",
    [
        "Ich bin am 4. März 1980 geboren.",
        "Je suis née le 4 mars 1980.",
        "Nací el 4 de marzo de 1980.",
        "生年月日は1980年3月4日です",
    ],
)
def test_a_date_of_birth_is_the_same_in_every_covered_language(text):
    assert Pii().survey(person(text)) == Pii().survey(person("I was born on 4 March 1980.")) != []


@pytest.mark.parametrize(("people", "dropped"), [(1, 6), (2, 6), (3, 0)])
def test_a_group_is_counted_in_people_and_not_in_their_documents(store, people, dropped):
    rows = [
        {"text": f"Hello, this is note {n}.", "user": f"u{n % people}", "dob": "1980-03-04", "zip": f"9410{n}"}
        for n in range(6)
    ]
    cas.add(store, write_jsonl("notes.jsonl", rows), license="CC0-1.0", fields={"subject": "user"})
    (result,) = cas.run(store, [Pii(k=3)], jobs=1).steps
    assert (result.dropped.get("reidentifiable", 0), result.kept) == (dropped, 6 - dropped)
