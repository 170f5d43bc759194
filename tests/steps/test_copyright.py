import pytest

from cas.steps.base import Document, Keep
from cas.steps.copyright import Copyright, reservations


def check(text, **fields):
    return Copyright()(Document("id", text.encode(), "text/plain", **fields))


@pytest.mark.parametrize(
    "phrase",
    [
        "©",
        "Copyright 2021",
        "ALL RIGHTS\xa0RESERVED",
        "non-commercial use only",
        "may not be reproduced without written permission",
        "版权所有",
        "版權所有",
        "禁止转载",
        "未经授权不得转载",
        "仅供非商业",
        "無断転載",
        "Alle Rechte vorbehalten",
    ],
)
def test_a_reservation_goes_to_review_unless_licensed(phrase):
    text = f"前言😀 {phrase} end"
    assert reservations(text) == [(4, 4 + len(phrase))]
    assert check(text) == Keep(findings=[("review", "copyright")])
    assert check(text, licensed=True) == Keep()


@pytest.mark.parametrize(
    "text",
    [
        "Copyright law changed in 1976.",
        "Choose (a), (b) or (c) below.",
        "All seats are reserved.",
        "The bug could not be reproduced.",
        "欢迎转载。这本书讨论版权法。",
    ],
)
def test_other_mentions_are_left_alone(text):
    assert check(text) == Keep()
