"""Phone numbers. libphonenumber knows each country's plan, and how its numbers are written."""

from collections import defaultdict
from functools import cache
from typing import Any

from cas.steps.pii.context import alone, compiled, digits_of, follows, precedes, standing
from cas.steps.pii.scanning import Hit, Rule

# "Phone", "mobile", "call" and "my number", in the languages with most speakers.
_WORDS = (
    r"(?:tele|cell)?phone[sd]?|t[eé]lf?|tlf|tfno|ph|\w*t[eé]l[eé](?:f+o+n|phon|fax)\w*|fon[eo]?|fax|mobile?|mob|cell?"
    r"|call(?:ed|ing|s)?|dial|ring|text(?:ed)?|sms|wh?atsapp|viber|hotline|helpline|landline|contact(?:ed|o|ez)?"
    r"|voicemail|reach(?:ed)? (?:me|us|him|her|them|out|at|on)|answering|messages?|(?:my|his|her|your|our) "
    r"(?:\w+ )?number"
    r"|handy\w*|\w*rufnummer|(?:an)?ruf(?:e|en)?|erreich\w+|(?:[md]eine?|m[io]j?|mon|ton|son|meu|mio|mijn) n[uú]m\w+"
    r"|portable|appel(?:le[sz]?|e[rz])|joi(?:gnable|ndre)|ll[aá]m[ae]\w*|m[oó]vil|celular|cellulare|chiama\w*"
    r"|lig(?:ue|ar?)|contato|telem[oó]vel|mobiel|bel|puh(?:elin)?|zadzwoń|kom[oó]rk\w+|cep|hubungi|nomor|hp|simu"
    r"|điện thoại|s?đt|тел\w*|моб\w*|\w*звон\w+|\w*дзвон\w+|мой номер|τηλ\w*|κινητό"
)
_UNSPACED = (
    "电话|電話|手机|手機|传真|傳真|热线|致电|拨打|座机|联系|聯絡|打给|打給|携帯|連絡先|전화|휴대폰|핸드폰|연락처"
    "|โทร|เบอร์|☎|📞|📱"
    "|هاتف|جوال|موبايل|موبایل|تلفن|اتصل|واتس|رقمي|فون|טלפון|נייד|फ़ोन|फ़ोन|फोन|मोबाइल|संपर्क|ফোন|মোবাইল|தொலைபேசி|ఫోన్"
)
BEFORE = (
    rf"(?:(?<![a-zà-ÿа-я])(?:{_WORDS})(?![a-zà-ÿ(])|\b(?:desk|office|home|work|direct):|{_UNSPACED})"
    r"(?![^\d]*(?:\}|[\"'],\s*\n))[^\d.!?。]{0,24}\.?\W{0,3}$"
)
_AFTER = (
    r"[ (-]{1,2}(?:office|fax|mobile|cell|home|work|phone|tel)\b(?! ?[:.]? ?[+(\d])| ?(?:まで|に)お?電話| पर (?:कॉल|फ)"
)
_NOT_A_PHONE = (
    r"(?:(?:19|20)\d\d([-./ ])[01]?\d\1[0-3]?\d|[0-3]?\d([-./])[0-3]?\d\2(?:19|20)?\d\d)(?:$| )"  # dates
    r"|\(?(?:1[5-9]|20)\d\d\)?(?:[-/ ]+\(?(?:1[5-9]|20)\d\d\)?)+$"  # years
    r"|(?:19|20)\d\d[01]\d[0-3]\d$|[0-2]?\d\.[0-5]\d ?- ?[0-2]?\d\.[0-5]\d"  # 20240131, opening hours
    r"|(?:[0-3]\d ){5,}\d\d$|(?:0[0-7]{3} ){2,}0[0-7]{3}$|[01 ]+$"  # days of a month, file modes, bits
    r"|\d+\.\d+$|[1-9]\d{0,2}(?:[. ]\d{3})*[. ]000$|97[89][- ]?(?:\d[- ]?){10}$"  # amounts, ISBNs
    r"|(?:\d{1,3}\.){3}\d{1,3}$(?<!^0\d\.\d{3}\.\d\d\.\d\d)|0123456789$"  # hosts and versions, counting
    r"|.*\((?:1[89]|20)\d\d$|\(\d+$|\+ ?\d+\.\d+$(?<!\.\d{9})(?<!\.\d{10})|\+ ?\d\.0000"  # citations, arguments, sums
)
_EXTENSION = r"(?: ?(?:x|ext\.? ?)\d{1,6})?"
_RUN = rf"(?:\(?\+ ?|\(|\b)\d(?:(?:[-. /]| [-/] | ?\(|\)[-. ]?)?\d){{6,}}{_EXTENSION}\b"


def _dialable(number: str) -> bool:
    """The country code exists, and its plan has numbers of this length."""
    import phonenumbers

    try:
        reason = phonenumbers.is_possible_number_with_reason(phonenumbers.parse(number))
    except phonenumbers.NumberParseException:
        return False
    return reason == phonenumbers.ValidationResult.IS_POSSIBLE


def _shape(number: str) -> tuple[int, ...]:
    return tuple(map(len, compiled(r"\d+").findall(number)))


def _spellings(number: Any) -> list[str]:
    """As it is written at home and, if it is long, also without the trunk prefix, as people do in India."""
    from phonenumbers import PhoneNumberFormat, format_number

    short = format_number(number, PhoneNumberFormat.INTERNATIONAL).partition(" ")[2]
    return [format_number(number, PhoneNumberFormat.NATIONAL), *[short] * (len(digits_of(short)) == 10)]


@cache
def _regions() -> dict[tuple[int, ...], set[str]]:
    """The countries that write their numbers in groups of these lengths, or in one run of this length."""
    import phonenumbers

    regions = defaultdict(set)
    for code, (region, *_) in phonenumbers.COUNTRY_CODE_TO_REGION_CODE.items():
        if plan := phonenumbers.PhoneMetadata.metadata_for_region(region):
            for kind in (plan.mobile, plan.fixed_line):
                if kind and kind.example_number:
                    for written in _spellings(phonenumbers.PhoneNumber(code, int(kind.example_number))):
                        regions[_shape(written)].add(region)
                        regions[(sum(_shape(written)),)].add(region)
    return dict(regions)


def _in_a_plan(digits: str, shape: tuple[int, ...], *, mobile: bool) -> bool:
    """Some country has this number, and would write these very digits in these groups."""
    import phonenumbers

    kinds = (phonenumbers.PhoneNumberType.MOBILE, phonenumbers.PhoneNumberType.FIXED_LINE_OR_MOBILE)
    for region in _regions().get(shape, ()):
        try:
            number = phonenumbers.parse(digits, region)
        except phonenumbers.NumberParseException:
            continue
        if (phonenumbers.number_type(number) in kinds if mobile else phonenumbers.is_valid_number(number)) and any(
            digits_of(written) == digits and shape in (_shape(written), (len(digits),))
            for written in _spellings(number)
        ):
            return True
    return False


def _among_figures(hit: Hit) -> bool:
    """It has nothing but spaces, and more figures stand beside it, or in the row above or below."""
    return bool(compiled(r"[1-9][\d ]+").fullmatch(hit.value)) and (
        follows(r"\d[ \t|]+\Z|(?:\d+ ){2}\d+\n[^\n]*\Z", hit) or precedes(r"[ \t|]+\d|\n[^\n]*(?: \d+){3}", hit)
    )


def _is_figure(hit: Hit) -> bool:
    """It is a round amount, a side of an equation, a row of an array, or what the word before it counts."""
    counted = (
        r"\b(?:pp?\.|pages|vol\.|scores?|scored|values|sizes|counts?|totals?|points|results|prices|weights|lengths"
        r"|dimensions|population|users|subscribers|sales|sold|shipped|shipments|revenue|downloads|views|loss)"
        r"(?: (?:of|are|were|was|is|about|over|reached))*[ :=]*\Z"
    )
    if compiled(r"[1-9]\d*0{6}").fullmatch(hit.value) and len(hit.value) < 11:
        return not follows(r"(?:phone|tel|number|fax|电话|手机)\W*\Z", hit)
    if follows(counted, hit):
        return not follows(r"\b(?:call|phone|tel|contact|dial)\w* (?:\w+ )?(?:sales|users)\W*\Z", hit)
    return not follows(BEFORE, hit) and (
        precedes(r" ?= ?[-\d]| [*×+] \d", hit)
        or (follows(r"\$[^$]*[=+] ?\Z", hit) and precedes(r"\$", hit))
        or (follows(r"\[ *\Z", hit) and bool(compiled(r"[1-9]\d*(?: \d+)+").fullmatch(hit.value)))
        or bool(compiled(r"\+\d+\.\d+").fullmatch(hit.value))
    )


def _national(number: str, digits: str, hit: Hit) -> bool:
    """A number whose form shows that it is a phone's. Most digits fit some plan, so the form must be telling."""
    if compiled(r"\+|.*/.*/|.*\.\d{4}\.\d\d$").match(number):
        return False
    if 10 <= len(digits) <= 12 and compiled(r"\(?0[1-9]\d{0,3}(?:\) ?|[ .-]| ?/ ?)\d\d").match(number):
        return True
    if not 9 <= len(digits) <= 12 or compiled(r"[1-9]\d{0,2}(?:[. ]\d{3})+$|[1-9]\d*$|00|.*[./]").match(number):
        return False
    shape = _shape(number)
    if len(shape) == 1:  # after a trunk prefix
        return len(digits) > 9 and not follows(r"[\d\"'`=_] ?\Z", hit) and _in_a_plan(digits, shape, mobile=True)
    marked = "(" in number or digits[0] == "0" or (len(shape) > 2 and "-" in number)
    return not _among_figures(hit) and _in_a_plan(digits, shape, mobile=not marked)


def _number(hit: Hit) -> tuple[str, str] | None:
    """The number without its extension, and its digits, unless it has the form of something else."""
    number = compiled(r"[a-z]").split(hit.value, 1)[0].strip()
    digits = digits_of(number)
    return (number, digits) if 7 <= len(digits) <= 17 and not compiled(_NOT_A_PHONE).match(number) else None


def _any_phone(hit: Hit) -> bool:
    if not (found := _number(hit)):
        return False
    number, digits = found
    if number.startswith(("+", "(+")):
        in_a_sum = (
            follows(r"\de?\Z", hit) or precedes(r" ?[*^]", hit) or (number[1] == " " and follows(r"[\d)] \Z", hit))
        )
        if not in_a_sum and _dialable(number.lstrip("(")):
            return alone(hit._replace(before=""))
    if len(digits) > 15 or precedes(r":\d", hit) or not standing(hit):
        return False
    return (
        (number.startswith("00") and not number.isdigit() and len(digits) > 10 and _dialable("+" + digits[2:]))
        or follows(BEFORE, hit)
        or precedes(_AFTER, hit)
        or _national(number, digits, hit)
    )


def _phone(hit: Hit) -> bool:
    return _any_phone(hit) and not _is_figure(hit)


def _personal_phone(hit: Hit) -> bool:
    if not (found := _number(hit)) or len(found[1]) < 8 or not standing(hit) or _is_figure(hit):
        return False
    is_time = compiled(r"1[4-9]\d{8}(?:\d{3})?").fullmatch(hit.value) and follows(
        r"(?:time|date|created|\bat|ts)\W*$", hit
    )
    is_postcode = _shape(hit.value) == (5, 4) and follows(r"(?:\b[a-z]{2}|zip|code)\W+\Z", hit)
    return not (is_time or is_postcode) and _in_a_plan(found[1], (len(found[1]),), mobile=False)


def _american(hit: Hit) -> bool:
    return standing(hit) and not _is_figure(hit) and (not _among_figures(hit) or follows(BEFORE, hit))


RULES = (
    # The North American and Chinese plans are strict enough to be found among other digits.
    Rule(
        "phone",
        rf"(?:\+1[-. ]?|\b(?:00)?1[-. ])?(?:\([2-9]\d\d\)[- ]?\d{{3}}[-. ]|\b[2-9]\d\d(?:-\d{{3}}-"
        rf"|\.\d{{3}}\.| \d{{3}}[- ]))"
        rf"\d{{4}}{_EXTENSION}\b",
        _american,
    ),
    Rule(
        "phone",
        r"(?:\+86[- ]?|\b(?:0086[- ]?)?)1(?:[38]\d|4[5-9]|[59][0-35-9]|6[2567]|7[0-8])[- ]?\d{4}[- ]?\d{4}\b",
        lambda hit: standing(hit) and not precedes(r"[*^]", hit),
    ),
    Rule("phone", r"\b0(?:10|2\d|[3-9]\d\d)-[2-9]\d{6,7}(?:-\d{1,4})?\b", standing),
    Rule("phone", r"(?i)\b(?:tel|phone|vx|wx|qq)(1[3-9]\d{9})\b"),
    # The last rule takes a whole run of digits. These two find a number that other digits follow.
    Rule("phone", r"\+[1-9](?:(?:[-. ]?\d){10,11}|\d{7,14})\b", _phone),
    Rule(
        "phone",
        r"\b0[1-9]\d{1,3} (?:\d{3,4} \d{3,4}|\d{6,8})\b",
        lambda hit: not precedes(r" 0\d", hit) and _phone(hit),
    ),
    Rule("phone", _RUN, _phone),
)
# In a source of personal data, a number that some country could dial is a phone's, however it is written.
PERSONAL_RULES = (Rule("phone", _RUN, _personal_phone),)
