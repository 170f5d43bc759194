"""How common a word is in each language, from wordfreq's lists, and whether people have it as a name."""

import gzip
from collections.abc import Collection
from functools import cache
from importlib import import_module
from pkgutil import iter_modules
from unicodedata import normalize

from cas.core.errors import import_extra
from cas.steps.pii.context import compiled

UNSEEN = 1.5  # the score of a word that a list lacks
LATIN = "en de fr es ca cs da fi fil hu id is it lt lv nb nl pl pt ro sh sk sl sv tr vi".split()
_MARKS = "[\u0300-\u036f]"
_TYPED_PLAIN = str.maketrans("đłıøðþ", "dliodt")


@cache
def zipf(language: str, size: str) -> dict[str, float]:
    """Each word's frequency in a billion, as a power of ten. It counts, a little less, without its accents too."""
    scores: dict[str, float] = {}
    bands = import_extra("wordfreq", "entities").get_frequency_list.__wrapped__(language, size)
    for rarity, words in reversed(list(enumerate(bands[: round(100 * (9 - UNSEEN))]))):
        if accented := " ".join(word for word in words if not word.isascii()):
            scores.update(dict.fromkeys(_plain(accented).split(), 8.7 - rarity / 100))
        scores.update(dict.fromkeys(words, 9 - rarity / 100))
    return scores


def score(word: str, language: str, size: str = "large") -> float:
    return zipf(language, size).get(word.casefold().replace("\xad", ""), UNSEEN)


def _plain(text: str) -> str:
    return compiled(_MARKS).sub("", normalize("NFD", text)).translate(_TYPED_PLAIN)


@cache
def _names(kind: str) -> frozenset[str]:
    """Faker's lists for every country."""
    people = import_extra("faker.providers.person", "entities")
    providers = (import_module(f"{people.__name__}.{each.name}").Provider for each in iter_modules(people.__path__))
    lists = (names for each in providers for key, names in vars(each).items() if key.startswith(kind))
    names = (name for each in lists if isinstance(each, Collection) for name in each if isinstance(name, str))
    return frozenset(_plain(" ".join(names).casefold()).split())


def is_given_name(word: str) -> bool:
    return _plain(word.casefold()) in _names("first_")


def is_surname(word: str) -> bool:
    return _plain(word.casefold()) in _names("last_")


@cache
def _simpler() -> dict[int, str]:
    path = import_extra("wordfreq", "entities").DATA_PATH / "_chinese_mapping.msgpack.gz"
    return dict(import_extra("msgpack", "entities").loads(gzip.decompress(path.read_bytes()), strict_map_key=False))


def simplified(text: str) -> str:
    """With a simplified Chinese character for each traditional one."""
    return text.translate(_simpler()) if not text.isascii() and compiled("[一-鿿]").search(text) else text
