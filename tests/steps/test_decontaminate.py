import csv
import gzip
import json
import pickle
import random
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest
from blake3 import blake3
from samples import prose, write_jsonl

import cas
from cas.steps.decontaminate import Decontaminate, _letters, _words
from cas.steps.engine.base import Document, Drop, Keep

QUESTION = "Natalia sold clips to 48 of her friends in April, and then she didn't sell half as many clips in May."
ANSWER = "She sold forty-eight clips in April and twenty-four in May, which makes seventy-two."
OTHER = "Which planet of the solar system has the longest day?"
CHINESE = "磨坊建在河边的老石桥旁，每年秋天村里的人都把新收的麦子送到这里来磨成面粉。"
ROWS = [{"id": "q-1", "question": OTHER, "answer": "Venus"}, {"id": "q-2", "question": QUESTION, "answer": ANSWER}]


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def against(*lines):
    Path("set.txt").write_text("\n".join(lines))
    return Decontaminate("set.txt")


def check(step, text):
    return step(Document("id", f"{prose(1)} {text} {prose(2)}".encode(), "text/plain"))


def dropped(item, id=None):
    return Drop("contaminated", {"item": item} | ({"item_id": id} if id else {}))


@pytest.mark.parametrize(
    "copy",
    [
        QUESTION.upper(),
        QUESTION.replace(" ", " \r\n\t"),
        QUESTION.replace(" ", "\xa0").replace("'", "’"),
        QUESTION.replace(" ", "").replace("'", ""),
        QUESTION.replace(" ", "** — **").replace("48", "４８").replace("friends", "fri\xadends"),
    ],
)
def test_case_punctuation_and_spacing_do_not_matter(copy):
    assert check(against(OTHER, "", QUESTION), copy) == dropped(3)
    assert check(against(copy.replace("\r\n", "").replace("Nataliasold", QUESTION)), QUESTION) == dropped(1)


def test_every_run_of_13_words_is_found_and_none_of_12():
    chooser = random.Random(1)
    items = [["".join(chooser.choices("abcdéж", k=chooser.randint(3, 9))) for _ in range(40)] for _ in range(20)]
    step = against(*map(" ".join, items))
    for number, words in enumerate(items, 1):
        for start in range(28):
            assert check(step, " ".join(words[start : start + 13])) == dropped(number)
            assert check(step, " ".join(words[start : start + 12])) == Keep()


def test_chinese_matches_by_20_characters_or_whole():
    step, bare = against(CHINESE, "中国最长的河流是哪一条河？"), _letters(CHINESE).decode()
    for start in range(len(bare) - 19):
        assert check(step, ", ".join(bare[start : start + 20])) == dropped(1)
        assert check(step, bare[start : start + 19]) == Keep()
    assert check(step, "问：中国最长的河流\n是哪一条河?") == dropped(2)


def test_items_and_documents_have_the_same_letters():
    text = "".join(random.Random(1).choices([chr(each) for each in range(0xD800)] + list(" a_"), k=200_000))
    assert "".join(_words(text)).encode() == _letters(text)
    assert len(_words("भारत की राजधानी")) == 3


def test_a_short_item_matches_only_whole_and_a_row_of_digits_never():
    step = against(OTHER, f"1 2 3 4 5 6 7 8 9 10 11 12 13 14 {QUESTION}")
    assert check(step, OTHER) == dropped(1)
    assert check(step, OTHER.replace("day", "year")) == check(step, "1 2 3 4 5 6 7 8 9 10 11 12 13 14") == Keep()


def test_the_item_that_shares_most_is_named():
    assert check(against(f"{QUESTION} {OTHER}", f"{QUESTION} {ANSWER}"), f"{QUESTION} {ANSWER}") == dropped(2)


def test_pages_legacy_encodings_and_a_pickled_step():
    step = against(QUESTION, CHINESE)
    step.prepare()
    step = pickle.loads(pickle.dumps(step))
    marked = QUESTION.replace(" ", "&nbsp;<i class=x></i>")
    assert step(Document("id", marked.encode(), "text/html")) == dropped(1)
    assert step(Document("id", CHINESE.encode("gbk"), "text/plain", charset="gbk")) == dropped(2)


def write_set(name):
    path = Path(name)
    if path.suffix == ".parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(ROWS), path, row_group_size=1)
    elif path.suffix in (".csv", ".tsv"):
        with path.open("w", encoding="utf-8-sig", newline="") as file:
            delimiter = "\t" if path.suffix == ".tsv" else ";" if "excel" in name else ","
            csv.writer(file, delimiter=delimiter).writerows([ROWS[0], *(row.values() for row in ROWS)])
    elif path.suffix == ".json":
        path.write_text(json.dumps({"version": 1, "data": ROWS} if "wrapped" in name else ROWS))
    else:
        data = write_jsonl(path, ROWS).read_bytes()
        path.write_bytes(gzip.compress(data) if path.suffix == ".gz" else data)
    return path


@pytest.mark.parametrize(
    "name", ["a.jsonl", "a.jsonl.gz", "a.txt", "a.json", "wrapped.json", "a.csv", "excel.csv", "a.tsv", "a.parquet"]
)
def test_tables_are_read_whole_or_by_field(name):
    whole, questions = Decontaminate(write_set(name)), Decontaminate(name, "question")
    assert check(whole, ANSWER) == check(whole, QUESTION) == check(questions, QUESTION) == dropped(2, "q-2")
    assert check(questions, ANSWER) == Keep()
    assert check(Decontaminate(name, "question,answer"), ANSWER) == dropped(2, "q-2")
    with pytest.raises(cas.InputError, match=r"no column 'prompt'.* id, question, answer"):
        Decontaminate(name, "prompt")


def test_nested_texts_count_and_an_id_that_is_text_is_not_recorded():
    rows = [{"id": OTHER, "question": QUESTION, "choices": [{"text": ANSWER}]}] * 2
    Path("set.json").write_text(json.dumps(rows))
    assert check(Decontaminate("set.json"), QUESTION) == check(Decontaminate("set.json"), ANSWER) == dropped(1)


def test_a_csv_without_a_header_loses_no_item():
    Path("set.csv").write_text(f'"{QUESTION}",A\n{OTHER},B\n')
    assert [check(Decontaminate("set.csv"), text) for text in (QUESTION, OTHER)] == [dropped(0), dropped(1)]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("set.txt", None, "is not a file"),
        *((f"set.{kind}", b"", "holds no items") for kind in ("txt", "jsonl", "json", "csv")),
        ("set.txt", b" \n\n", "holds no items"),
        ("set.txt", b"Paris\nRome\n", "no item of set.txt has the 8 words"),
        ("set.txt", b"one\ncaf\xe9\n", "line 2 is not UTF-8"),
        ("set.jsonl", b'{"q": "a"}\n{"q": \n', "row 2: not valid JSON"),
        ("set.parquet", b"", "cannot be read"),
        ("set.txt.gz", gzip.compress(QUESTION.encode())[:-12], "truncated"),
        ("set.xlsx", b"PK", "save it as Parquet"),
    ],
)
def test_a_bad_file_is_named_and_nothing_is_committed(store, prov, name, content, message):
    if content is not None:
        Path(name).write_bytes(content)
    head = store.view().head
    said = prov("run", "decontaminate", "--set", f"decontaminate.against={name}", status=2, json=False)
    assert name in said and message in said and store.view().head == head


def test_the_help_and_the_error_say_how_to_give_the_set(store, prov):
    assert "--set decontaminate.against=FILE" in prov("run", "decontaminate", status=2, json=False)
    assert "prov run extract quality copyright pii dedup\n" in prov("run", "--help", json=False)


def test_passes_record_the_digest_and_the_item_and_apply_on_top(store, prov):
    chat = {
        "messages": [{"role": "user", "content": CHINESE.replace("，", "\n")}, {"role": "assistant", "content": "好"}]
    }
    cas.add(store, write_jsonl("texts.jsonl", [{"text": f"{prose(1)} {QUESTION}"}, {"text": prose(2)}]), license="MIT")
    cas.add(store, write_jsonl("chats.jsonl", [chat]), license="MIT")
    first = write_jsonl("secret.jsonl", [{"id": "tiny", "question": "Why?"}, *ROWS, {"question": "How so?"}])
    Path("second.txt").write_text(CHINESE)

    def run(name, *flags, **options):
        return prov("run", "decontaminate", "--set", f"decontaminate.against={name}", *flags, **options)

    said = run(first, json=False)
    assert "3 in, 2 kept" in said and "2 of the 4 items of secret.jsonl: tiny, #4" in said
    assert run(first.rename("renamed.jsonl"))["steps"][0]["in"] == 0
    (second,) = run("second.txt", "--again")["steps"]
    assert (second["in"], second["dropped"]) == (2, {"contaminated": 1})
    assert cas.status(store).eligible == 1 and cas.status(store).withheld == {"dropped": 2}
    drops = [prov("show", each.id) for each in cas.ls(store) if not each.eligible]
    assert [(each["step"]["parameters"], each["details"]["item"]) for each in drops] == [
        ({"against": blake3(Path(name).read_bytes()).hexdigest(), "field": None}, item)
        for name, item in (("renamed.jsonl", 3), ("second.txt", 1))
    ]
    assert drops[0]["details"]["item_id"] == "q-2" and "Natalia" not in json.dumps(drops)
    assert cas.verify(store).ok


@pytest.mark.parametrize("earlier", [[], ["pii", "dedup"]])
def test_it_sees_a_passage_before_pii_breaks_it_up(store, earlier):
    item = "Ask for the timetable at desk@station.org or call in on Monday morning before nine"
    write_jsonl("rows.jsonl", [{"text": f"{prose('one')} {item}"}, {"text": prose("two")}])
    cas.add(store, "rows.jsonl", license="CC0-1.0")
    Path("set.txt").write_text(item)
    if earlier:
        cas.run(store, earlier)
    for again in (False, True):
        ran = cas.run(store, ["pii"] * (not earlier) + [Decontaminate("set.txt")])
        assert bool(ran.commit) != again
        assert [each["step"] for each in cas.get_dataset(store, "main").recipe][:2] == ["decontaminate", "pii"]
    assert cas.snapshot(store, "v1").documents == 1
