"""Which rows are the same sample."""

import unicodedata

import pytest
from samples import prose, write_jsonl

import cas

SHARED, ANSWER, OTHER = prose("shared", 600), prose("answer", 240), prose("other", 240)
EDITED = ANSWER + " Thanks."
FUNCTION = f'def f(a, b):\n    """{prose("doc", 60)}"""\n    return a * b\n'
MODULE = "".join(f"total{n} = first{n} + second{n} * third{n}\n" for n in range(99))
LOOP = "for x in xs:\n    total += x\n{}print(total)"
VIETNAMESE = "Thư viện của làng đã mở cửa trở lại vào mùa xuân này. "


def chat(*said, system=None, **more):
    turns = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(said)]
    return {"messages": [{"role": "system", "content": system}] * bool(system) + turns, **more}


def call(identity, **arguments):
    calls = [{"id": identity, "function": {"name": "book", "arguments": arguments}}]
    return {"messages": [*chat("Book it")["messages"], {"role": "assistant", "tool_calls": calls}], "tools": [SHARED]}


def pair(chosen, rejected):
    return {"prompt": SHARED, "chosen": chosen, "rejected": rejected}


def templated(question):
    return {"text": f"<|im_start|>system\n{SHARED}<|im_start|>user\n{question}<|im_start|>assistant\nYes"}


def saying(*sentences):
    return [{"text": f"{ANSWER[:400]} {each} {OTHER[:400]}"} for each in sentences]


DISTINCT = {
    "a negation": saying("It is safe.", "It is not safe."),
    "a contraction": saying("You can go.", "You can’t go."),
    **{
        f"a negation spelt {spelt!a}": saying("You can go.", f"You {spelt} go.")
        for spelt in ("ca n't", "can´t", "can`t", "canʼt", "canâ€™t", "can ｎｏｔ", "can\\nnot")
    },
    "a suffix": saying("It is harmful.", "It is harmless."),
    "a minus sign": saying("It is 5 degrees.", "It is -5 degrees."),
    "a prefix": saying("It is legal.", "It is illegal."),
    "a negation that moves": saying("Do not eat, and drink.", "Do eat, and not drink."),
    "a negation in Russian": saying("Это безопасно.", "Это НЕ безопасно."),
    "a negation in Chinese": saying("这很安全。", "这很不安全。"),
    "a negation in an answer": [chat("Is it?", row["text"]) for row in saying("It is.", "It never is.")],
    "system prompt": (chat("Dogs?", "Yes", system=SHARED), chat("Bikes?", "Yes", system=SHARED)),
    "context in the question": (chat(f"{SHARED} Who?", ANSWER), chat(f"{SHARED} When?", ANSWER)),
    "history": (chat(SHARED, OTHER, "And?", "Left"), chat(SHARED, OTHER, "And?", "Right")),
    "question in the system prompt": (chat("Well?", "Yes", system=SHARED), chat("Well?", "Yes", system=OTHER)),
    "no answer": (chat(f"{SHARED} Who?"), chat(f"{SHARED} When?")),
    "context column": [{"question": "Who?", "answer": "Ada", "context": text} for text in (SHARED, OTHER)],
    "choices": [{"question": "Which?", "answer": 1, "choices": [word, "b"]} for word in "xy"],
    "arguments": (call("a", seats=1), call("a", seats=2)),
    "template": (templated("Dogs?"), templated("Bikes?")),
    "rejected": (pair(ANSWER, "No."), pair(ANSWER, "Never.")),
    "swapped": (pair(f"Yes. {ANSWER}", f"No. {ANSWER}"), pair(f"No. {ANSWER}", f"Yes. {ANSWER}")),
    "pairs of transcripts": [{"chosen": f"{SHARED} Go {way}", "rejected": f"{SHARED} No"} for way in ("up", "down")],
    "pairs of turns": [pair(chat(SHARED, said)["messages"], chat(SHARED, "No")["messages"]) for said in "ab"],
    "one operator": ({"text": FUNCTION}, {"text": FUNCTION.replace("*", "/")}),
    "code in an answer": (chat("Write f", FUNCTION), chat("Write f", FUNCTION.replace("*", "-"))),
    "long code": ({"text": MODULE}, {"text": MODULE.replace("+", "-")}),
    "captions": [{"text": ANSWER[:400], "url": f"https://a.example/{name}.jpg"} for name in "aA"],
    "captions with no suffix": [{"text": "A red square", "url": f"https://img.a.example/{n}"} for n in (1, 2)],
    "images in a column": [chat("What is it?", "A cat", image=f"{n}.png") for n in (1, 2)],
    "options in columns": [{"question": "Which?", "answer": "A", "A": a, "B": b} for a, b in ("xy", "yx")],
    "an unknown column": [{"question": "Who?", "answer": ANSWER, "story": story} for story in ("Ann", "Bo")],
    "labels": [{"text": ANSWER, "label": label} for label in (0, 1)],
    "a second text": [{"text": ANSWER, "claim": claim} for claim in ("He rests.", "He is awake.")],
    "recordings": [{"text": "yes", "path": f"{name}.mp3"} for name in "ab"],
    "indentation": [{"text": LOOP.format(indent)} for indent in ("", "    ")],
    "indentation in a question": [chat(LOOP.format(indent), ANSWER) for indent in ("", "    ")],
    "indentation in a pair": [pair(LOOP.format(a), LOOP.format(b)) for a, b in (("", "    "), ("    ", ""))],
    "a word of code": [{"text": FUNCTION.replace("*", word)} for word in ("and", "or")],
    "numbers": [{"text": f"{ANSWER[:600]} He sells {n} baskets."} for n in (12, 14)],
    "case": (chat("Swap Hello", "hELLO"), chat("Swap hELLO", "Hello")),
}
SAME = {
    "one negation": saying("It isn't safe, nor unkind.", "It ISN’T\xa0safe — nor “unkind”."),
    "another word": saying("It is not safe here.", "It is not safe there."),
    "bookkeeping": [chat("Why?", "So", source=f"set{n}", created_at=n, rowIndex=n) for n in (1, 2)],
    "tabs": [{"text": LOOP.format("").replace("    ", indent)} for indent in ("  ", "\t")],
    "edited answer": (chat("Why?", ANSWER, system=SHARED), chat("why? ", EDITED, system=SHARED)),
    "another system prompt": (chat("Why?", ANSWER, system=SHARED), chat("Why?", ANSWER, system=OTHER)),
    "another layout": (chat("Why?", ANSWER), {"Instruction": "Why?", "input": "", "output": ANSWER}),
    "ids of calls": (call("a", seats=1, day=2), call("b", day=2, seats=1)),
    "edited pair": (pair(ANSWER, OTHER), pair(EDITED, OTHER)),
    "a comment": ({"text": FUNCTION}, {"text": FUNCTION + "// well-known\n"}),
    "long code": ({"text": MODULE}, {"text": MODULE + "x = y - 1\n"}),
    "one image": [{"text": "A red square", "url": f"{scheme}://a.example/1.jpg"} for scheme in ("http", "https")],
    "an illustration": [{"text": ANSWER, "url": f"https://{n}.example/", "image": f"{n}.png"} for n in "ab"],
    "short NFD": ({"text": VIETNAMESE}, {"text": unicodedata.normalize("NFD", VIETNAMESE)}),
    "long NFD": ({"text": VIETNAMESE * 3}, {"text": unicodedata.normalize("NFD", VIETNAMESE * 3)}),
}


def dropped(store, rows):
    cas.add(store, write_jsonl("rows.jsonl", rows), license="MIT")
    return cas.run(store, "dedup", jobs=1).steps[0].dropped


@pytest.mark.parametrize("case", DISTINCT)
def test_distinct_samples_are_kept(store, case):
    assert dropped(store, DISTINCT[case]) == {}


@pytest.mark.parametrize("case", SAME)
def test_copies_are_dropped(store, case):
    assert dropped(store, SAME[case]) == {"duplicate": 1}


def test_a_removal_does_not_reach_a_chat_that_shares_only_its_prompt(store):
    dropped(store, [row | {"url": f"https://a.example/{n}"} for n, row in enumerate(DISTINCT["system prompt"])])
    cas.remove(store, "url", "https://a.example/1", reason="takedown")
    assert [each.url for each in cas.ls(store) if each.eligible] == ["https://a.example/0"]
