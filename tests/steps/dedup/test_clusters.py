import random
from multiprocessing import get_context

import pytest
from signed import duplicates_among

from cas.steps.dedup import clusters
from cas.steps.dedup.candidates import Sizes
from cas.steps.dedup.clusters import THRESHOLD
from cas.steps.dedup.minhash import DIGEST_SIZE, SIZE, signature, similarities, similarity


def text(start, length=194):
    """Texts that start `shift` apart have a Jaccard similarity of (190 - shift) / (190 + shift)."""
    return " ".join(f"w{number}" for number in range(start, start + length))


@pytest.fixture
def find(tmp_path):
    return lambda texts, **options: duplicates_among(b"".join(map(signature, texts)), tmp_path, 170, **options)


def one_by_one(texts):
    """The rule itself, with no files and no arrays."""
    signatures, buckets, survivors, found = list(map(signature, texts)), {}, [], []
    for number, own in enumerate(signatures):
        mine = [buckets.setdefault((at, own[at : at + 8]), []) for at in range(DIGEST_SIZE // 2, SIZE, 8)]
        tried = (survivors[each] for each in sorted({bucket[end] for bucket in mine if bucket for end in (0, -1)}))
        survivors.append(next((each for each in tried if similarity(own, signatures[each]) >= THRESHOLD), number))
        if survivors[-1] != number:
            found.append((number, survivors[-1], similarity(own, signatures[survivors[-1]])))
        for bucket in mine:
            bucket.append(number)
    return found


def test_the_earliest_survives(find):
    found = find([text(0), "short", text(1000), text(0), text(1003), "short", "other"])
    assert [(duplicate, survivor, score == 1) for duplicate, survivor, score in found] == [
        (3, 0, True),
        (4, 2, False),
        (5, 1, True),
    ]


def test_nothing_to_find(find):
    assert find([]) == find(["one"]) == find(["one", "two"]) == []


def test_settled_documents_are_never_duplicates(find):
    assert find([text(0)] * 3, settled=2) == [(2, 0, 1.0)]
    assert find([text(0)] * 3, settled=3) == []


@pytest.mark.parametrize(("shift", "least", "most"), [(10, 297, 300), (64, 0, 0)], ids=["0.9", "0.5"])
def test_recall_and_no_false_merge(find, shift, least, most):
    found = find([text(1000 * number + offset) for offset in (0, shift) for number in range(300)])
    assert least <= len(found) <= most
    assert all(duplicate == survivor + 300 for duplicate, survivor, _ in found)


def test_a_chain_does_not_merge_its_ends(find):
    texts = [text(3 * number) for number in range(200)]
    found = find(texts)
    assert len(found) > 150
    assert not {row[0] for row in found} & {row[1] for row in found}
    for duplicate, survivor, score in found:
        assert 0 < 3 * (duplicate - survivor) < 64
        assert score == similarity(signature(texts[duplicate]), signature(texts[survivor])) >= THRESHOLD


def test_a_crowd_costs_a_few_comparisons_each(find, monkeypatch):
    compared = []
    monkeypatch.setattr(clusters, "similarities", lambda *of: compared.append(len(of[0])) or similarities(*of))
    monkeypatch.setattr(clusters, "similarity", None)  # the workers' comparisons settle it
    found = find([f"{text(0)} page{number}" for number in range(1000)])
    assert [row[:2] for row in found] == [(number, 0) for number in range(1, 1000)]
    assert sum(compared) < 4000


@pytest.mark.parametrize("settled", [0, 130, 460])
def test_partitions_mapper_and_earlier_runs_change_nothing(find, settled):
    generator = random.Random(2)
    texts = [text(generator.choice([0, generator.randrange(2000), generator.randrange(2000)])) for _ in range(500)]
    expected = one_by_one(texts)
    earlier = {duplicate: survivor for duplicate, survivor, _ in expected if duplicate < settled}
    later = expected[len(earlier) :]
    assert len(expected) > 250 and find(texts, settled=settled, earlier=earlier) == later
    with get_context("fork").Pool(2) as pool:
        assert find(texts, settled=settled, earlier=earlier, mapper=pool.imap, sizes=Sizes(37, 90, 50)) == later


def test_a_duplicate_whose_survivor_has_left_stands_for_nothing(find):
    assert find([text(0)] * 3, settled=1, earlier={0: None}) == [(2, 1, 1.0)]
