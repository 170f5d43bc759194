import pytest
from samples import page, prose, write_warc

import cas
from cas.steps.copyright import Copyright, reservations
from cas.steps.engine.base import Document, Keep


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


@pytest.mark.parametrize("steps", ["extract copyright", "copyright", "copyright extract"])
def test_a_notice_in_a_footer_counts_only_before_extract(store, steps):
    endings = {
        "footer": "<footer>&#169;&nbsp;Harbour Press, desk@harbour.org</footer>",
        "script": "<script>/* Copyright 2020 the library's authors */</script><!-- all rights reserved -->",
        "licensed": '<footer>© Ada <a rel="license" href="https://creativecommons.org/licenses/by/4.0/">CC</a></footer>',
    }
    pages = [
        page(f"https://{name}.example/", f"{prose(name)} Write to ada@harbour.org.</p></main>{ending}")
        for name, ending in endings.items()
    ]
    cas.add(store, write_warc("crawl.warc", pages), assume_allowed=True)
    assert [each.kept for each in cas.run(store, steps.split(), jobs=1).steps] == [3] * len(steps.split())
    if steps.startswith("extract"):
        assert cas.status(store).eligible == 3
        return
    (queued,) = cas.review_queue(store, "copyright").items
    assert queued.domain == "footer.example" and "© Harbour Press" in queued.preview and "@" not in queued.preview
    assert cas.status(store).withheld == {"review": 1}
    assert cas.review(store, "approve", kind="copyright").documents == 1 and cas.status(store).eligible == 3


@pytest.mark.parametrize(
    "credit",
    [
        "Photo: © Ada Miller",
        "The ferry at dawn. (Photo by Ada Miller, © 2021)",
        "Image copyright 2020 Harbour Press. All rights reserved.",
        "© Ada Miller/AFP",
        "© 2019 Getty Images",
        "Foto © Ada Miller, alle Rechte vorbehalten",
        "Credit: Ada Miller (CC BY-NC 2.0)",
        "图片来源：©港口",
    ],
)
def test_a_pictures_credit_reserves_nothing_in_the_text(credit):
    assert check(f"{prose(1)}\n{credit}") == Keep()
    text = f"{credit}\n{prose(1)}\n© 2024 Harbour Press"
    assert check(text) != Keep() and reservations(text) == [(text.rindex("©"), text.rindex("©") + 1)]


def test_a_bare_sign_is_a_credit_only_in_the_middle():
    assert check(f"{prose(1)}\n© Ada Miller\n{prose(2)}") == Keep()
    assert Keep() not in (check(f"Tides\n© Ada Miller\n{prose(2)}"), check(f"{prose(1)}\n© Ada Miller"))


@pytest.mark.parametrize(
    "notice",
    [
        "Text and photos © Ada Miller",
        "© 2024 Photo Weekly",
        "Photo: Ada Miller. Copyright 2024 Harbour Press",
        "© 2016 Harbour/Orchard Press",
        "Photo: Ada Miller\nAll rights reserved",
    ],
)
def test_a_notice_beside_a_picture_still_counts(notice):
    assert check(f"{prose(1)}\n{notice}\n{prose(2)}") == Keep(findings=[("review", "copyright")])


@pytest.mark.parametrize(
    ("text", "reserves"),
    [("(a) 1990 (b) 1995 (c) 2000 levels", False), ("if (c) 2000;", False), ("(c) 2000 Acme", True)],
)
def test_a_bracketed_c_may_be_an_item_or_code(text, reserves):
    assert bool(reservations(text)) == reserves
