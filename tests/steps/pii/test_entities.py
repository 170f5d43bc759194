import json
from collections import Counter
from pathlib import Path

import pytest
from marked_chats import messages, score

from cas.core.errors import InputError
from cas.steps.engine.base import Document
from cas.steps.pii import entities
from cas.steps.pii.languages import COVERED
from cas.steps.pii.step import Pii

for module in ("huggingface_hub", "wordfreq", "sudachipy", "faker", "safetensors", "threadpoolctl"):
    pytest.importorskip(module, reason="needs the 'entities' extra")


def run(text, personal=True, **metadata):
    return Pii(k=1)(Document("id", text.encode(), "text/plain", metadata=metadata, personal=personal))


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("Yesterday Maria J. Keller flew to Paris for Siemens.", "Yesterday [NAME] flew to Paris for Siemens."),
        ("please ask jennifer about it", "please ask [NAME] about it"),
        ("Send it to 12 Elm Street, Springfield, IL 62704 today.", "Send it to [ADDRESS] today."),
        ("我叫王小明，住在北京市海淀区中关村大街27号。", "我叫[NAME]，住在[ADDRESS]。"),
        ("hi this is priya raman, ship to 221 baker street london", "hi this is [NAME], ship to [ADDRESS]"),
        ("こんにちは、山田太郎です。住所は東京都千代田区丸の内1-1-1", "こんにちは、[NAME]です。住所は[ADDRESS]"),
        ("Meine Nummer hat Jens.", "Meine Nummer hat [NAME]."),
        ("彭宇：我到楼下了", "[NAME]：我到楼下了"),
        ("its 9876543210", "its [PHONE]"),
        (
            'import keras\nclass Smith:\n    owner = "Maria Keller"  # ask john\n    def adam(self): return xs',
            'import keras\nclass Smith:\n    owner = "[NAME]"  # ask [NAME]\n    def adam(self): return xs',
        ),
        ("昨天李建国和Peter Miller开会。", "昨天[NAME]和[NAME]开会。"),
    ],
)
def test_names_and_addresses_are_masked_in_personal_sources_only(text, masked):
    result = run(text)
    assert result.text == masked
    assert result.findings == [("pii", "L0"), ("reidentification", "tested")]
    assert run(text, personal=False).text is None


@pytest.mark.parametrize("words", [222, 600])
def test_long_text_is_read_in_windows(words):
    filler = "It was very cold. " * (words // 5) + "Then " * (words % 5)
    assert run(f"{filler}we met Maria Keller there.").text == f"{filler}we met [NAME] there."


def test_columns_of_a_personal_source():
    result = run("Fine.", firstName="zq", address="somewhere", diagnosis="asthma")
    assert result.metadata == {"firstName": "[NAME]", "address": "[ADDRESS]", "diagnosis": "asthma"}
    assert ("pii", "L2") in result.findings


def test_model_from_a_folder():
    from huggingface_hub import hf_hub_download

    entities.load(entities.DEFAULT_MODEL)
    folder = hf_hub_download(entities.DEFAULT_MODEL, "config.json", local_files_only=True).removesuffix("config.json")
    assert entities.find("We met Maria Keller.", folder) == [("name", 7, 19)]


def test_folder_without_a_model(tmp_path):
    with pytest.raises(InputError, match="cannot load the entity model"):
        entities.load(str(tmp_path))


def test_chats_in_every_covered_language():
    counts, wrong = score(list(messages(Path(__file__).with_name("chats.txt")))[::3])
    assert set(counts) == COVERED
    total = sum(counts.values(), Counter())
    for measure, share in (("admitted", 1), ("name", 0.95), ("address", 0.9), ("statement", 0.95), ("unharmed", 0.9)):
        assert total[f"{measure} right"] >= share * total[measure] > 0, (measure, wrong)


def test_a_tool_keeps_its_name():
    call = {"name": "book_table", "arguments": {"name": "Priya Raman"}}
    masked = {"name": "book_table", "arguments": {"name": "[NAME]"}}
    assert run("Fine.", call=call).metadata == {"call": masked}
    assert json.loads(run(json.dumps(call)).text) == masked
