import json

import pytest
from samples import write_jsonl

import cas
from cas.core.errors import InputError
from cas.core.media import CHAT
from cas.steps.engine.base import Document, Drop, Keep
from cas.steps.pii.step import Pii

for module in ("huggingface_hub", "wordfreq", "sudachipy", "faker", "safetensors", "threadpoolctl"):
    pytest.importorskip(module, reason="needs the 'entities' extra")

RUSSIAN = "меня зовут Иван Петров, телефон 8 916 123-45-67"


def run(text, step=None, media_type="text/plain", personal=True, **metadata):
    return (step or Pii(k=1))(Document("id", text.encode(), media_type, metadata=metadata, personal=personal))


@pytest.mark.parametrize(
    ("text", "codes"),
    [
        (RUSSIAN, "ru"),
        ("ik heb kanker", "nl"),
        ("sono incinta", "it"),
        ("estou grávida", "pt"),
        ("toi bi ung thu", "vi"),
        ("mujhe sugar ki bimari hai", "und"),
        ("我今日唔得閒，佢哋去咗邊", "yue"),
        ("thanks, see you tomorrow 김민수", "ko"),
        ("I told her jag har cancer sedan i fjol and left the room.", "sv"),
        ("Please send the report tomorrow. Ben hamileyim. Thanks again.", "tr"),
        ("It was a long day at the office. " * 20 + "أنا مريض بالسكري", "ar"),
        ("สวัสดีครับ, שלום לכולם", "he th"),
    ],
    ids=lambda value: value[-16:],
)
def test_a_language_that_is_not_covered_is_named_and_dropped(text, codes):
    assert run(text) == Drop(f"language {codes}")
    assert isinstance(run(text, personal=False), Keep)


@pytest.mark.parametrize(
    "text",
    [
        "ok",
        "brb ttyl",
        "12345",
        "omggg pleaseee helppp 😭",
        "the angle θ and αβ are small ¯\\_(ツ)_/¯ ಠ_ಠ",
        "José García Márquez and Nguyen Van Anh met in São Paulo for a café au lait.",
        "how do i install numpy scipy and matplotlib with conda on ubuntu",
        "这个dota的bug在iphone上也有",
        "Die Benutzerkontensteuerung ist bei mir leider ausgeschaltet.",
    ],
)
def test_covered_text_is_admitted_however_it_is_typed(text):
    assert isinstance(run(text), Keep)


def test_every_turn_and_column_counts():
    turns = [{"role": "user", "content": "Good morning"}, {"role": "user", "content": RUSSIAN}]
    assert run(json.dumps({"messages": turns}), media_type=CHAT) == run("Fine.", note=RUSSIAN) == Drop("language ru")
    assert isinstance(run("Fine.", model="gpt-4o-mini", id="call_xkq", lang="nl", name="Иван"), Keep)


def test_a_language_can_go_to_a_reviewer():
    step = Pii(k=1, review_languages="ru")
    result = run(RUSSIAN, step)
    assert ("review", "sensitive") in result.findings and result.text.endswith("[PHONE]")
    assert run("sono incinta", step) == Drop("language it")
    with pytest.raises(InputError, match="ISO 639"):
        Pii(review_languages="Russian")


def test_status_names_the_language_and_the_remedy(store, prov):
    cas.register_source(store, {"name": "chats", "kind": "user", "personal_data": ["names"]})
    rows = [{"text": text} for text in (RUSSIAN, "sono incinta", "see you at noon")]
    cas.add(store, write_jsonl("a.jsonl", rows), source="chats", license="CC0-1.0")
    cas.run(store, ["pii"], jobs=1)
    assert "--set pii.review_languages=it,ru" in prov("status", json=False)
    cas.snapshot(store, "v1")
    assert [row["text"] for row in cas.Reader(store, "v1")] == ["see you at noon"]


def test_escapes_hide_neither_a_language_nor_a_name():
    assert run(json.dumps({"note": RUSSIAN})) == Drop("language ru")
    arguments = {"to": "请转告王小明", "body": 'Hi,\nMaria Keller said "yes" 😀', "n": 3}
    masked = {"to": "请转告[NAME]", "body": 'Hi,\n[NAME] said "yes" 😀', "n": 3}
    assert json.loads(run(json.dumps(arguments)).text) == masked
