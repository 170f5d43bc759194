"""Names in Chinese text."""

from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING

from cas.steps.pii import lexicon
from cas.steps.pii.context import compiled
from cas.steps.pii.scanning import Span

if TYPE_CHECKING:
    from cas.steps.pii.lac import Lac

_SENTENCE = r"[^\n。!?]{1,300}[。!?]?"
_NAME = r"[\u3400-\u9fff]+(?:[·•・.][\u3400-\u9fff]+)*"
_TITLE = r"(?:先生|女士|小姐|老师|教授|医生|博士|经理|主任|律师|师傅|同学|阿姨|叔叔|奶奶|爷爷|大爷|总|哥|姐)$"
_AS_TRAINED = str.maketrans(" ,:", "，，：")
_SURE, _LIKELY = 0.62, 0.1  # the probability that makes a name alone, and beside words that announce one
_BEFORE = (
    r"(?:我叫|名叫|叫做|我是|名字[是叫]|告诉|转告|通知|联系|[给找跟和问让@]|同事|朋友|儿子|女儿|老婆|老公|室友"
    r"|客户|记者) ?$"
)
_AFTER = r" ?(?:说|问|你好|在吗|的(?:电话|手机|微信|身份证)|1[3-9]\d|收$)"


@cache
def load() -> "Lac":
    from cas.steps.pii.lac import Lac  # loads numpy

    return Lac()


def _runs(sentence: str, chosen: list[bool]) -> Iterator[tuple[int, int]]:
    kept = "".join(character if keep else " " for character, keep in zip(sentence, chosen, strict=True))
    return (found.span() for found in compiled(_NAME).finditer(kept) if len(found[0]) > 1)


def names(text: str) -> Iterator[Span]:
    """The tagger has one tag for the names that it is sure of, and another for words that may be names."""
    for found in compiled(_SENTENCE).finditer(lexicon.simplified(text)):
        if not compiled(_NAME).search(sentence := found[0]):
            continue
        sure, possible = load()(sentence.translate(_AS_TRAINED), ("PER-B", "PER-I"), ("nr-B", "nr-I"))
        spans = set(_runs(sentence, list(sure + 0.4 * possible > _SURE)))
        for start, end in _runs(sentence, list(sure + possible > _LIKELY)):
            announced = compiled(_BEFORE).search(sentence, max(0, start - 4), start) or compiled(_AFTER).match(
                sentence, end
            )
            familiar = compiled(rf"[小老阿].$|(.)\1$|.{{1,2}}{_TITLE}").match(sentence[start:end])
            announced = announced if lexicon.is_surname(sentence[start]) else None
            if end - start <= 4 and (announced or (familiar and (sure + possible)[start:end].mean() > 0.4)):
                spans.add((start, end))
        for start, end in sorted(spans):
            title = compiled(_TITLE).search(sentence, start + 1, end)
            yield Span("name", found.start() + start, found.start() + (title.start() if title else end))
