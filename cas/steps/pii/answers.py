"""Answers in a conversation. What was asked for says what a bare word or number is."""

from collections.abc import Iterator

from cas.steps.pii import secrets
from cas.steps.pii.context import compiled
from cas.steps.pii.scanning import Span, fold
from cas.steps.pii.sensitive import DISCLOSURE

_SUBJECTS = {
    "secret": r"pass(?:word|code|phrase|wort)|\bpin\b|\bcv[vc]|(?:security|verification|one-time|access) (?:code"
    r"|answer)"
    r"|\botp\b|api key|kennwort|mot de passe|contraseña|密[码碼]|[验驗][证證][码碼]|パスワード|暗証番号",
    "national_id": r"passport|licen[cs]e n|driv\w+'?s? licen|\bid\b|national insurance|\bnhs\b|ausweis|passnummer"
    r"|passeport|pasaporte|\bdni\b|身[份分][证證]|[护護]照|パスポート|マイナンバー",
    "ssn": r"\bssn\b|social security",
    "card": r"\bcard\b|karte|\bcarte\b|tarjeta|卡[号號]|カード",
    "account": r"account n|bank (?:account|details)|sort code|routing|kontonummer|de compte|de cuenta|[账帐][号户]"
    r"|口座",
    "member_id": r"(?:member\w*|customer|policy|employee|student) n|kundennummer|[工学][号]|会員番号",
    "phone": r"phone|mobile|your number|t[eé]l[eé](?:f|ph)on|handy|móvil|[电電][话話]|手[机機]",
    "username": r"user ?name|\blogin\b|\bhandle\?|benutzername|identifiant|usuario|用[户戶]名|微信|ユーザー名",
    "name": r"(?:your|first|last|full|family|maiden|given|'s) name|surname|^name|who am i (?:speak|talk|chatt)"
    r"|(?:nach|vor|\b(?:ihr|dein)e?n? )name|wie hei(?:ß|ss)|\b(?:pré)?nom\b|appel(?:ez-vous|les)|nombre|apellido"
    r"|(?:te llamas|se llama)|[贵貴]姓|姓名|名字|叫什[么麼]|[称稱]呼|名前|氏名|[名苗]字",
    "address": r"(?<!mail )(?<!ip )(?<!web )(?<!mail-)(?:address\b|adresse|dirección)|where do you live|post ?code"
    r"|zip code|where should \w+ (?:ship|send|deliver)|anschrift|wo wohn|où habit|dónde viv|(?<!箱)[地住]址|住在?哪"
    r"|住所",
    "medical": r"medical|health (?:condition|issue|problem)|conditions|medication|\bmeds\b|diagnos|allerg|illness"
    r"|pregnant|disabilit|symptoms|blood (?:type|pressure|sugar)|krankheit|erkrankung|medikament|schwanger|maladie"
    r"|médica|enceinte|enfermedad|medicament|alergi|embarazada|病|[过過]敏|[药藥薬]|[怀懷]孕|アレルギー|妊娠",
    "financial": r"income|salary|\bearn|how much do you (?:make|owe)|debt|savings|balance|credit score|einkommen"
    r"|gehalt|verdien|schulden|salaire|revenu|gagne|sueldo|salario|ingresos|\bganas?\b|收入|[月年][薪収]|工[资資]"
    r"|存款|給料",
    DISCLOSURE: r"religio|sexual|\bgay\b|criminal|convict|arrested|immigration status|suicid|(?:hurt|harm|kill)\w* "
    r"yourself|abus(?:ed|ive)|vorbestraft|casier|antecedentes penales|宗教|性取向|前科|案底|犯罪|自[杀殺]",
}
_YOU = (
    r"\b(?:your?|u|ur|am i|sie|ihre?[nm]?|du|dein\w*|vous|votre|vos|t[uúe]|t[oa]n?|tus|sus?|usted|tienes?|tomas?"
    r"|vives?)\b|[你您贵貴]|[おご]"
)
_REQUEST = (
    r"[?:]\s*$|\b(?:please|enter|provide|confirm|tell me|give me|send me|share|need|bitte|veuillez|merci de"
    r"|por favor)\b"
    r"|[请請吗嗎]|ください|ですか|お願い"
)
_LEAD_IN = (
    r"(?i)\s*(?:(?:(?:sure|ok(?:ay)?|yes|yeah|yep|of course|thanks|it'?s|it is|that'?s|i'?m|i am|my [\w ]{1,20} is"
    r"|here you go|ja|klar|es ist|ich bin|oui|c'est|s[ií]|es|soy)\b|好的|我[叫姓是]|免[贵貴]姓?|是|はい)[\s,.:!、]*)*"
)
_DECLINING = (
    r"(?i)\W*(?:$|(?:no(?:ne|pe|t|thing|n)?|nah|never|n/a|why|what|which|how|sorry|idk|wait|hold on|one (?:sec|mom)\w*"
    r"|skip|hi|hello|thank you|an? (?:ai|assistant|language)|as an|i (?:do ?n[o']?t|can'?t|cannot|won'?t|forgot"
    r"|have no)"
    r"|i'?d rather|nein|keine?|warum|aucune?|pourquoi|ningun[oa])\b|[没沒不]|[为為]什|いいえ|ありません|ない)"
)
_CODES = ("national_id", "ssn", "card", "account", "member_id", "phone")
_SPEAKER = r"(?:[^\W\d]{1,12}: ?)?"


def asked(text: str) -> list[str]:
    """The kinds that the last sentences of a turn ask the other speaker for."""
    kinds: list[str] = []
    for sentence in compiled(r"[^.!?。\n]+[.!?。]?").findall(fold(text[-300:]).lower())[-3:]:
        is_brief = len(sentence.encode()) < 28 and len(sentence.split()) < 4 and sentence.endswith(("?", ":"))
        if is_brief or (compiled(_YOU).search(sentence) and compiled(_REQUEST).search(sentence)):
            kinds += (kind for kind, words in _SUBJECTS.items() if compiled(words).search(sentence.strip()))
    return kinds


def spans(kinds: list[str], text: str) -> Iterator[Span]:
    """What a turn gives in answer. A long turn is no bare answer, and is left to the other rules."""
    if not kinds or len(text) > 200:
        return
    text = fold(text)
    start, end = len(compiled(_LEAD_IN).findall(text)[0]), len(text.rstrip(" \r\n.。").removesuffix("です"))
    reply = text[start:end]
    words, declines = len(reply.split()), bool(compiled(_DECLINING).match(reply)) or reply.endswith("?")
    has_figure = bool(compiled(r"\d").search(reply))
    for kind in kinds:
        if kind in _CODES:
            for code in compiled(r"(?a)\b[A-Za-z]{0,4}\d(?:[ -]?\d|[A-Za-z]){3,40}\b").finditer(text):
                yield Span(kind, *code.span())
        elif kind in ("secret", "username"):
            for word in compiled(r"[!-~]{2,}[!-+\-/-~]").finditer(text, start):
                is_odd = compiled(r"\d|\w[!@#$%^&*_+.]+\w|[a-z][A-Z]").search(word[0])
                if (is_odd or (words == 1 and not declines)) and not secrets.is_placeholder(word[0]):
                    yield Span(kind, *word.span())
        elif kind == "name":
            if not declines and words <= 3 and not has_figure and len(reply.encode()) < 40:
                yield Span(kind, start, end)
        elif kind == "address":
            if reply and words <= 16 and (has_figure or (not declines and (words <= 4 or "," in reply))):
                yield Span(kind, start, end)
        elif kind == "financial":
            if compiled(r"\d|thousand|grand|[万萬千]").search(reply):
                yield Span(kind, start, end)
        elif text.strip() and not compiled(_DECLINING).match(text) and not (reply and declines):
            yield Span(kind, 0, len(text))


def in_transcript(text: str) -> Iterator[Span]:
    """Each line is read as an answer to the one before, without the name of its speaker."""
    kinds: list[str] = []
    for line in compiled(rf"(?m)^{_SPEAKER}(\S.*)").finditer(text) if "\n" in text else ():
        at = line.start(1)
        if not (own := asked(line[1])) and not compiled(r"[-*•]|\d+[.)] ").match(line[1]):
            yield from (Span(kind, at + start, at + end) for kind, start, end in spans(kinds, line[1]))
        kinds = own
