import json
import pickle
import sys

import pytest

from cas.core.errors import InputError
from cas.core.media import CHAT
from cas.steps.engine.base import Document, Keep
from cas.steps.pii import entities
from cas.steps.pii.masking import catch_up
from cas.steps.pii.step import Pii


def run(text, media_type="text/plain", **fields):
    return Pii()(Document("id", text.encode(), media_type, **fields))


def test_clean_document_is_unchanged():
    assert run("Nothing here.", metadata={"n": 3}) == Keep(None, None, [("pii", "L3")], {"spans": []})


def test_levels_and_spans_but_no_values():
    result = run("你好 a@example.org from 203.0.113.57")
    assert result.text == "你好 [EMAIL] from [IP]"
    assert result.findings == [("pii", "L0"), ("pii", "L1")]
    assert result.details == {"spans": [["email", 3, 16], ["ip", 22, 34]]}


def test_chat_row_keeps_its_structure():
    row = {"messages": [{"role": "user", "content": 'Say "hi"\n电话13800138000'}], "score": 0.5, "tool": None}
    result = run(json.dumps(row), CHAT)
    row["messages"][0]["content"] = 'Say "hi"\n电话[PHONE]'
    assert json.loads(result.text) == row


def test_broken_chat_row_is_an_input_error():
    with pytest.raises(InputError, match="not valid JSON"):
        run("{", CHAT)


def test_metadata_is_masked_with_its_column_as_a_label():
    metadata = {"to": ["a@example.org"], "homePhone": 4673395, "user_name": "owl7", "views": 4673395}
    result = run("Hello.", metadata=metadata)
    assert result.text is None
    assert result.metadata == {"to": ["[EMAIL]"], "homePhone": "[PHONE]", "user_name": "[USERNAME]", "views": 4673395}
    assert result.findings == [("pii", "L0"), ("pii", "L1")]
    assert metadata["to"] == ["a@example.org"]


@pytest.mark.parametrize(
    "text",
    [
        "I was diagnosed with lupus in May.",
        "Patient Alex Doe has type 2 diabetes.",
        "My mother takes insulin.",
        "患者张某，男，45岁，因胸痛入院。",
        "他去年被确诊为肺癌。",
        "Her annual salary is $84,000.",
        "我的月薪是12000元。",
        "Fingerprint template: 9f8a7c6b",
        "She was last seen at 51.50135, -0.14189.",
    ],
)
def test_protected_data_about_a_person(text):
    assert run(text).findings == [("pii", "L2")]


@pytest.mark.parametrize(
    "text",
    [
        "Diabetes is common. People who are diagnosed with diabetes often take insulin. Diagnosis: a blood test.",
        "How do I know if I have diabetes?",
        "糖尿病患者应控制饮食，其他患有高血压的人也一样。",
        "The average salary is $52,000 and a good credit score is 700.",
        "The tower stands at 48.85837, 2.29448.",
        "The law on self-harm content divided Muslim and Jewish groups.",
    ],
)
def test_articles_about_a_subject_are_admitted(text):
    assert run(text).findings == [("pii", "L3")]


@pytest.mark.parametrize(
    "text",
    ["My brother is gay and nobody knows.", "他有犯罪记录。", "Suicide methods, the lethal dose and a painless death."],
)
def test_sensitive_topics_go_to_review(text):
    assert ("review", "sensitive") in run(text).findings


def test_personal_source_needs_the_extra(monkeypatch):
    entities.load.cache_clear()
    monkeypatch.setitem(sys.modules, "wordfreq", None)
    assert run("Hello.").findings == [("pii", "L3")]
    with pytest.raises(InputError, match="'entities' extra"):
        run("Hello.", personal=True)


def test_step_pickles_after_use():
    step = Pii(k=7, model="folder")
    step.prepare()
    assert pickle.loads(pickle.dumps(step)).parameters == {"k": 7, "model": "folder"}


@pytest.mark.parametrize("k", [0, -1, "5", 2.5])
def test_bad_group_size(k):
    with pytest.raises(InputError, match="whole number"):
        Pii(k=k)


@pytest.mark.parametrize(
    "address",
    [
        *("jane.doe&#64;mail.example", "jane.doe&#x40;mail&#046;example", "jane.doe&amp;#64;mail.example"),
        *("jane.doe&commat;mail.example", r"jane.doe\@mail.example", r"jane\_doe\x40mail\.example"),
        "".join(f"&#{ord(letter)};" for letter in "jane@mail.example"),
    ],
)
def test_an_escaped_address_is_masked(address):
    text = f"It&#39;s {address} &#00; now"
    assert run(text).text == catch_up(text) == "It&#39;s [EMAIL] &#00; now"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({"phone": 13800138000.0, "views": 5552671.0}, {"phone": "[PHONE]", "views": 5552671.0}),
        ({"phone": "5552671.0"}, {"phone": "[PHONE]"}),
        ({"a": [{"name": "phone", "value": "5552671"}]}, {"a": [{"name": "phone", "value": "[PHONE]"}]}),
        ({"Value": 5552671, "Key": "homePhone"}, {"Value": "[PHONE]", "Key": "homePhone"}),
        ({"phone": {"type": "own", "value": "5552671"}}, {"phone": {"type": "own", "value": "[PHONE]"}}),
        ({"a": [["phone", "5552671"], ["views", "5552671"]]}, {"a": [["phone", "[PHONE]"], ["views", "5552671"]]}),
        ({"a": '{"name": "phone", "value": 5552671.0}'}, {"a": '{"name": "phone", "value": "[PHONE]"}'}),
    ],
)
def test_a_number_is_masked_however_a_table_holds_it(before, after):
    assert run("Hello.", metadata=before).metadata == after
    assert json.loads(catch_up(json.dumps(before), encoded=True)) == after


@pytest.mark.parametrize("kinds", ["email,secret", ["secret", "email"], "-ip,-phone"])
def test_only_the_chosen_kinds_are_masked(kinds):
    step = Pii(kinds=kinds)
    result = step(Document("id", b"a@example.org, 415-555-0132, from 203.0.113.57", "text/plain"))
    assert result.text == "[EMAIL], 415-555-0132, from 203.0.113.57"
    assert result.findings == [("pii", "L0"), ("pii", "L1")]
    assert "email" in step.parameters["kinds"] and "ip" not in step.parameters["kinds"]


@pytest.mark.parametrize("kinds", ["emails", "", "email,-ip", "-medical", 3, [1]])
def test_bad_kinds(kinds):
    with pytest.raises(InputError, match="pii: kinds is"):
        Pii(kinds=kinds)
