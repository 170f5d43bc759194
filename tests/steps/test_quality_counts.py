import random

from samples import prose

from cas.steps.engine.base import Document
from cas.steps.quality import Quality
from cas.steps.quality.counts import counts_of, counts_of_each

PIECES = [
    *"a b 7 42 é 河 水 — ! \n \t \xa0 \u3000 İ Ж".split(" "),
    " ",
    " ",
    "one two three four five ",
    "We use cookies.",
]


def texts():
    chooser = random.Random(1)
    stocks = (chooser.sample(PIECES, chooser.randint(1, 9)) for _ in range(1500))
    made = ["".join(chooser.choices(stock, k=chooser.randrange(200))) for stock in stocks]
    return [*made, *(prose(str(n), n) for n in range(1, 600, 9)), "", "Page not found. " * 9]


def test_texts_that_are_counted_together_get_their_own_counts():
    for some in (texts(), list(filter(str.isascii, texts()))):
        for text, counts in zip(some, counts_of_each(some), strict=True):
            assert counts[:-1] == counts_of(text, text.encode())[:-1] if counts else len(text) > 2000


def test_a_batch_gets_the_verdicts_that_its_documents_get_alone():
    step = Quality()
    documents = [Document("", text.encode() + b"\xff" * (len(text) % 7 == 0), "text/plain") for text in texts()]
    alone = list(map(step, documents))
    assert list(map(step, documents, step.measure(documents))) == alone
    assert {getattr(each, "reason", None) for each in alone} >= {None, "boilerplate", "digits", "repeated_phrases"}
