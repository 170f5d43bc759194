"""Names and postal addresses, which are looked for in sources of personal data only."""

from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from cas.core.errors import import_extra
from cas.steps.pii import addresses, chinese, code, japanese, languages, lexicon
from cas.steps.pii.context import compiled
from cas.steps.pii.languages import CHAT_WORDS, LETTER
from cas.steps.pii.scanning import Rule, Span, disjoint, fold

if TYPE_CHECKING:
    from cas.steps.pii.bert import Tagger

DEFAULT_MODEL = "dslim/bert-base-NER-uncased"

COLUMNS = {
    **dict.fromkeys(("name", "full_name", "first_name", "last_name", "surname", "given_name", "family_name"), "name"),
    **dict.fromkeys(("author", "customer_name", "patient_name", "姓名", "氏名", "名前"), "name"),
    **dict.fromkeys(("vorname", "nachname", "nom", "prénom", "nombre", "apellido", "apellidos"), "name"),
    **dict.fromkeys(("address", "street", "street_address", "home_address", "地址", "住址", "住所"), "address"),
    **dict.fromkeys(("adresse", "anschrift", "straße", "dirección", "direccion"), "address"),
}
RULES = (
    Rule("name", r"(?m)^Name: (\p{Lu}\pL+(?: \p{Lu}[\pL.]*)+)$"),
    Rule("name", r"(?:姓名|联系人|收件人|收货人|氏名): ?(\p{Han}{2,4})(?:\P{Han}|$)"),
)

_WORD = rf"[{LETTER}]+(?:(?:-|(?<=\b[OoDd])')[{LETTER}]+)*"
_TITLES = frozenset(
    "mr mrs ms miss dr prof sir herr herrn frau m mme mlle monsieur madame sr sra srta señor señora don doña".split()
)
# After these comes a name, whatever its case.
_NAMING = (
    r"(?i)(?:\b(?:(?:my|his|her|first|last|maiden|full) name(?:'?s| is|:)|i'?m called|mrs?\.?|ms\.|dr\.?|prof\.?"
    r"|hei(?:ß|ss)[et]"
    r"|mein name ist|herrn?|(?<!ne )(?<!die )(?<!er )frau|[ms]'appelle|mon (?:pré)?nom (?:est|c'est)|moi c'est"
    r"|monsieur|madame|mme"
    r"|[ms]e llam[oa]|mi nombre es|señora?|sra?\.|doña)) \Z"
)
# And after these there may be one.
_INTRODUCING = (
    r"(?i)\b(?:this is|i'?m|i am|it'?s|call me|named|name|hi|hey|dear|thanks|regards|cheers|tell|ask|cc|friend|wife"
    r"|husband|son"
    r"|daughter|sister|brother|boss|ich bin|hier ist|hallo|liebe[r]?|grüße|gruß|lg|vg|mit|bei|sag|frag|freund(?:in)?"
    r"|kolleg(?:e|in)"
    r"|sohn|neffe|nichte|enkel(?:in)?|neveu|nièce|sobrin[oa]|nephew|niece|tochter|schwester|bruder|mann|frau"
    r"|c'est|je suis|salut|bonjour|merci|avec|chez|bises|bisous"
    r"|cordialement|amie?|fils|fille"
    r"|s(?:œ|oe)ur|frère|collègue|mari|femme|soy|hola|gracias|saludos|con|(?:dile|dis|demande|pregunta\w*) [aà]"
    r"|amig[oa]|hij[oa]"
    r"|herman[oa]|prim[oa]|jef[ea]|espos[oa]|novi[oa]),? \Z"
)
_CLOSING = r"(?i)[,.;:!?)]| *(?:\n|$)| (?:and|from|here|speaking|und|aus|hier|et|de|y|i|ich|je?)\b"
_ARTICLE = r"(?i)\b(?:l[ae]s?|el|los|un[ae]?|d[ae]s|dem|im|zum|beim|ein\w*|du|au) \Z"
_WITHIN_A_NAME = r"(?i) |(?<=\b[a-z])\. ?| (?:[a-z]\.|v[ao]n(?: de[nr])?|d[aeiu]|de l(?:a|os)|del|te[nr]|l[ae]|bin|al) "
_NO_NAMES = (
    CHAT_WORDS
    | _TITLES
    | {"god", "mom", "mum", "dad", "bro", "sis", "dude", "bot", "user", "assistant", "cookie", "handy"}
)
_PERSON_LABELS = ("PER", "PERSON", "NAME")
_PLACE_LABELS = ("LOC", "GPE", "ADDRESS")


@cache
def load(model: str) -> "Tagger":
    """The model, loaded once in each process."""
    import_extra("wordfreq", "entities")
    from cas.steps.pii.bert import Tagger  # loads numpy

    chinese.load()
    return Tagger(model)


def _is_ordinary(word: str, language: str, margin: float = 1.75) -> bool:
    """A name is about as common in other languages as in its own, and an ordinary word is not."""
    if language == "en":
        return lexicon.score(word, "en") > 5.2
    own = lexicon.score(word, language)
    abroad = max(lexicon.score(word, code) for code in ("en", "de" if language != "de" else "fr"))
    return own > 5.4 or own - abroad > margin


class _Word(NamedTuple):
    text: str
    before: str
    language: str
    person: float  # the model's probabilities
    place: float
    joined: bool  # a name comes just before
    closing: bool  # a clause ends after it

    @property
    def capital(self) -> bool:
        """It has a capital that neither the start of a sentence nor German grammar explains."""
        return (
            self.text[0].isupper() and self.language != "de" and not compiled(r"(?:^|[.!?\n] ?)\Z").search(self.before)
        )

    @property
    def cued(self) -> bool:
        return self.joined or bool(compiled(_INTRODUCING).search(self.before))

    @property
    def listed(self) -> bool:
        return lexicon.is_given_name(self.text) or (self.cued and lexicon.is_surname(self.text))


def _ends_a_name(word: _Word) -> bool:
    """After a given name, a surname counts even if it is an ordinary word, as in "rose white"."""
    if not (word.joined and word.closing and lexicon.is_surname(word.text)):
        return False
    if lexicon.score(word.text, word.language) > 6 or compiled(_WITHIN_A_NAME).fullmatch(f" {word.text} "):
        return False
    given = compiled(_WORD).findall(word.before)[-1:]
    return any(lexicon.is_given_name(name) and name.islower() == word.text.islower() for name in given)


def _whole_token(text: str, name: Span) -> Span:
    """A name within a handle or a password, as in tom.baker_92, takes the rest with it."""
    before = compiled(r"(?a)\w[\w.&#$%*!]*\Z").search(text, max(0, name.start - 30), name.start)
    after = compiled(r"(?a)[\w.&#$%*!]{0,30}\w").match(text, name.end)
    start, end = before.start() if before else name.start, after.end() if after else name.end
    is_token = text[start:end].isascii() and compiled(r"[\d_]").search(text, start, end)
    return Span("name", start, end) if is_token else name


def _is_name(word: _Word, inset: bool) -> bool:
    if word.text.lower() in _NO_NAMES or (lexicon.score(word.text, "en") > 6.3 and word.text.lower() != "will"):
        return len(word.text) == 1 and word.joined and word.capital and word.person > 0.5
    if len(word.text) == 1:
        return word.joined and word.text.isupper() and word.person > 0.5
    if compiled(_NAMING).search(word.before):
        return word.capital or word.person > 0.5 or not _is_ordinary(word.text, word.language)
    if word.text in ("alla", "della") and not (word.cued or word.closing):  # as in the name of a dish
        return False
    if _ends_a_name(word):
        return True
    if inset and not word.joined:
        known = word.listed or (word.person > 0.9 and lexicon.is_surname(word.text))
        return known and word.person > 0.2 and not word.text.isupper()
    return _in_english(word) if word.language == "en" else _in_another_language(word)


def _in_english(word: _Word) -> bool:
    """The commoner the word, the surer the model must be."""
    common = lexicon.score(word.text, "en")
    if word.listed and common < 4.2 and (word.cued or word.person > 0.02 or (common < 3 and word.place < 0.5)):
        return True
    return word.person > (0.03 if word.cued and (common < 3.6 or word.capital) else 0.5 if common > 5 else 0.25)


def _in_another_language(word: _Word) -> bool:
    """The model is English. It takes many ordinary words for names and misses many names, so lists correct it."""
    english, lower = lexicon.score(word.text, "en"), word.text.islower()
    if compiled(_ARTICLE).search(word.before) and not word.capital and word.person < 0.9:
        return False
    if word.joined and lower and word.before.split()[-1].istitle():  # a name has capitals throughout, or none
        return False
    if word.joined and word.text.istitle() and lexicon.score(word.text, word.language) < 2.7:
        return True
    if word.capital and (word.person > 0.3 or (word.place < 0.5 and (word.listed or (word.cued and english < 3)))):
        return True
    if word.listed and (word.cued or word.place < 0.9) and len(word.text) > 2 and english < 5.1:
        return lexicon.score(word.text, word.language) < 4.25 or not _is_ordinary(
            word.text, word.language, 2.3 if word.cued else 1.85
        )
    if lower and len(word.text) < 9 and lexicon.score(word.text, word.language) < 2.7:
        return word.person + word.place > 0.1
    return not _is_ordinary(word.text, word.language) and word.person > (0.05 if word.cued else 0.4)


def _in_latin(text: str, tagger: "Tagger") -> Iterator[Span]:
    """Names, and places. The model is English, so in other languages word lists correct it."""
    persons, places = tagger(compiled(r"[^\0-\u036f\u1e00-\u206f]").sub(" ", text), _PERSON_LABELS, _PLACE_LABELS)
    words = [word.span() for word in compiled(_WORD).finditer(text)]
    spoken = iter(languages.latin(text, names=[(start, end) for start, end in words if persons[start] > 0.9]))
    current, upcoming = None, next(spoken, None)
    last = Span("", 0, 0)
    for start, end in words:
        while upcoming and (current is None or upcoming.start <= start):
            current, upcoming = upcoming, next(spoken, None)
        language = current.kind if current and current.kind in languages.COVERED else "en"
        near = bool(last.kind and compiled(_WITHIN_A_NAME).fullmatch(text, last.end, start))
        before = text[max(0, start - 24) : start]
        closing = bool(compiled(_CLOSING).match(text, end))
        word = _Word(
            text[start:end], before, language, persons[start], places[start], near and last.kind == "name", closing
        )
        if compiled(r"\.\w+\(|_\w|\(\)").match(text, end) or before.endswith("_"):  # a program's
            continue
        if _is_name(word, languages.is_inset(text, start, end)):
            kind = "name"
        elif places[start] > 0.5 and (
            language == "en" or text[start].isupper() or lexicon.score(text[start:end], language) < 5.6
        ):
            kind = "place"
        else:
            continue
        if near and (last.kind == kind or (kind == "name" and lexicon.is_given_name(text[last.start : last.end]))):
            last = Span(kind, last.start, end)
        else:
            yield last
            last = Span(kind, start, end)
    yield last


def _elsewhere(text: str, names: list[Span]) -> Iterator[Span]:
    """A name that was recognised in one place is a name in the others."""
    known = {word for _, start, end in names for word in compiled(_WORD).findall(text, start, end)}
    known = {word.casefold() for word in known if len(word) > 2 and lexicon.score(word, "en") < 4.5}
    yield from (Span("name", *word.span()) for word in compiled(_WORD).finditer(text) if word[0].casefold() in known)
    for name in {text[start:end] for _, start, end in names if compiled("[一-鿿]{2}").match(text, start, end)}:
        at = -len(name)
        while (at := text.find(name, at + len(name))) >= 0:
            yield Span("name", at, at + len(name))


def find(text: str, model: str = DEFAULT_MODEL) -> list[Span]:
    """Names and addresses, outside the syntax of programs."""
    tagger = load(model)
    text = fold(text).encode(errors="replace").decode()
    found = list(_in_latin(text, tagger)) if compiled(_WORD).search(text) else []
    names = [span for span in found if span.kind == "name"]
    runs = list(languages.east_asian(text))
    for language, reader in (("zh", chinese), ("ja", japanese)):
        if own := [(start, end) for kind, start, end in runs if kind == language]:
            names += (name for name in reader.names(text) if code.touched(own, name.start, name.end))
    streets = disjoint(
        addresses.find(text, [span for span in found if span.kind == "place"], any(run.kind == "ja" for run in runs))
    )
    syntax = code.syntax(text)
    names = [name for name in names if not code.touched(syntax, name.start, name.end)]
    spans = disjoint([*streets, *(_whole_token(text, name) for name in (*names, *_elsewhere(text, names)))])
    return [part for span in spans for part in code.outside(syntax, text, span)]
