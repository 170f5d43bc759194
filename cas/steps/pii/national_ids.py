"""The numbers that states and organisations give to people. python-stdnum knows each country's check digits."""

from importlib import import_module

from cas.steps.pii import phones
from cas.steps.pii.context import IS, compiled, digits_of, follows, standing
from cas.steps.pii.scanning import Hit, Rule

# By stdnum's module, the written forms that are telling enough to need no word nearby.
_FORMS = {
    "be.nn": r"\d\d\.\d\d\.\d\d-\d{3}\.\d\d",
    "br.cpf": r"\d{3}\.\d{3}\.\d{3}-\d\d",
    "ch.ssn": r"756\.\d{4}\.\d{4}\.\d\d",
    "cl.rut": r"\d\d?\.\d{3}\.\d{3}-[\dKk]",
    "es.dni": r"\d{8}-?[A-Z]",
    "es.nie": r"[XYZ]-?\d{7}-?[A-Z]",
    "fi.hetu": r"\d{6}[-A]\d{3}[\dA-Y]",
    "fr.nir": r"[12] ?\d\d ?[01]\d ?\d[\dAB] ?\d{3} ?\d{3} ?\d\d",
    "in_.aadhaar": r"[2-9]\d{3} \d{4} \d{4}",
    "in_.pan": r"[A-Z]{3}P[A-Z]\d{4}[A-Z]",
    "it.codicefiscale": r"[A-Za-z]{6}\d\d[A-Za-z]\d\d[A-Za-z]\d{3}[A-Za-z]",
    "kr.rrn": r"\d{6}-[1-8]\d{6}",
    "mx.curp": r"[A-Z]{4}\d{6}[HM][A-Z]{5}[A-Z\d]\d",
    "se.personnummer": r"(?:19|20)?\d{6}-\d{4}",
    "th.pin": r"\d-\d{4}-\d{5}-\d\d-\d",
}
# Those that are plain digits. One number in ten passes such a check, so they count in personal sources only.
_PLAIN = "ca.sin de.idnr in_.aadhaar jp.in_ nl.bsn no.fodselsnummer pl.pesel ro.cnp tr.tckimlik za.idnr br.cpf".split()
_DOCUMENTS = (
    r"\b(?:passport|driver'?s?[ _]licen[cs]e|driving[ _]licen[cs]e|national[ _](?:id|insurance)|id(?:entity)?[ _]card"
    r"|tax[ _](?:id|file)|aadhaa?r|nhs|medicare|social[ _]insurance|nric|hkid|cnic|emirates[ _]id|pesel|bsn|cpf"
    r"|dni|nie|nif"
    r"|curp|cnp|nik|cccd|nir|nss|(?:reise)?pass(?:nummer|-nr)|reisepass|(?:personal)?ausweis|steuer-?(?:id|nummer"
    r"|identifikations)|(?:sozial|renten|kranken)?versicher(?:ungs|ten)|führerschein|passeport|pasaporte|passaporto?e?"
    r"|sécu(?:rité sociale)?|carte (?:vitale|d'identité)|numéro fiscal|seguridad social|cédula|codice fiscale"
    r"|person-?nummer|fødselsnummer|cpr|kimlik)"
    r"|身份证|身份證|身分證|护照|護照|驾驶证|驾照|社保卡?|医保卡|マイナンバー|個人番号|パスポート|旅券|免許証"
    r"|保険証|주민등록번호|주민번호|여권번호"
    r"|паспорт|снилс|инн|رقم الهوية|الرقم القومي|کد ملی|आधार|תעודת זהות"
)
_MEMBERSHIPS = (
    r"\b(?:employee|staff|badge|student|member(?:ship)?|customer|policy|insurance)[ _](?:id|number|no\b\.?|#)"
    r"|\b(?:personal|mitarbeiter|matrikel|kunden|mitglieds)-?(?:nummer|nr\b\.?)|\bmatr[ií]cul[ae]"
    r"|\bn[uú]m[ée]ro (?:de |d')?(?:client|empleado|socio|étudiant|adhérent)e?"
    r"|[工学學][号號]|(?:员工|員工|会员卡?|會員|客户|保单)(?:编号|編號|号)|(?:社員|学籍|会員|従業員)番号|사번|학번"
)
_CODE = r"([a-z]{0,4}-?\d(?:[ .-]?\d|[a-z]{1,2}\d){3,19}(?:-?[a-z])?)\b"
_SSN_BEFORE = r"(?:\bss(?:n\b|#)|social.security)\D{0,30}$"


def _passes(module: str, value: str) -> bool:
    return bool(import_module(f"stdnum.{module}").is_valid(value))


def _checked(hit: Hit) -> bool:
    in_a_row = " " in hit.value and (follows(r"\d \Z", hit) or compiled(r" \d").match(hit.after))
    named = (module for module, form in _FORMS.items() if compiled(form).fullmatch(hit.value))
    return not in_a_row and any(_passes(module, hit.value) for module in named) and _unclaimed(hit)


def _unclaimed(hit: Hit) -> bool:
    return standing(hit) and not hit.before.endswith("+") and not follows(phones.BEFORE, hit)


def _ssn(hit: Hit) -> bool:
    if follows(_SSN_BEFORE, hit):
        return True
    return bool(compiled(r"(?!000|666|9)\d{3}-(?!00)\d\d-(?!0000)\d{4}").fullmatch(hit.value)) and _unclaimed(hit)


def _chinese(hit: Hit) -> bool:
    """stdnum also wants the county to be in its list, which would let a real number through."""
    from stdnum.cn import ric

    code = hit.value.replace(" ", "").upper()
    return bool(ric.calc_check_digit(code) == code[-1])


# Where two rules find the same span, the earlier one names it.
RULES = (
    Rule("national_id", r"\b[1-8]\d{5} ?(?:19|20)\d\d[01]\d[0-3]\d ?\d{3}[\dXx]\b", _chinese),
    Rule("national_id", rf"\b(?:{'|'.join(_FORMS.values())})\b", _checked),
    Rule("national_id", r"\b[A-CEGHJ-PR-TW-Z][A-CEGHJ-NPR-TW-Z] ?\d\d ?\d\d ?\d\d ?[A-D]\b", standing),  # UK
    Rule("ssn", r"\b\d{3}[-. ]?\d\d[-. ]?\d{4}\b", _ssn),
    Rule("national_id", rf"(?i)(?:{_DOCUMENTS}){IS}{_CODE}", lambda hit: len(digits_of(hit.value)) >= 6),
    Rule("member_id", rf"(?i)(?:{_MEMBERSHIPS}){IS}{_CODE}", lambda hit: len(digits_of(hit.value)) >= 4),
)
PERSONAL_RULES = (
    Rule(
        "national_id",
        r"\b(?:\d{9}|\d{11,13}|\d{3}[ -]\d{3}[ -]\d{3})\b",
        lambda hit: (
            not compiled(r"1[4-9]\d{11}").fullmatch(hit.value)  # a time in milliseconds
            and _unclaimed(hit)
            and any(_passes(module, hit.value) for module in _PLAIN)
        ),
    ),
)
