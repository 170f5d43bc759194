"""Direct (L0) and indirect (L1) identifiers that have a recognisable form.

A form that validates itself, by a checksum or a numbering plan, stands alone. A weak one needs a word nearby.
"""

from functools import cache
from ipaddress import IPv4Address, IPv6Address
from typing import Any

from cas.core.urls import public_suffixes
from cas.steps.pii import national_ids, phones, secrets
from cas.steps.pii.context import IS, alone, compiled, digits_of, follows, in_url, is_variable, precedes
from cas.steps.pii.scanning import Hit, Rule

DIRECT = frozenset({"email", "phone", "card", "iban", "account", "ssn", "national_id", "name", "address"})
INDIRECT = frozenset({"ip", "device", "cookie", "username", "member_id", "secret", "url"})

_UNLISTED_DOMAINS = frozenset("example test invalid local localhost localdomain internal intranet corp home".split())
_NOBODY = frozenset("email e-mail role current int integer number uuid varchar root guest postgres unknown".split())
_RESOLVERS = frozenset("8.8.8.8 8.8.4.4 1.1.1.1 1.0.0.1 9.9.9.9 208.67.222.222 114.114.114.114 223.5.5.5".split())
_ISSUED_CARD = (
    r"4\d{15}|(?:5[1-5]|2[2-7]|35|60|6[45])\d{14}|62\d{14,17}|3[47]\d{13}|3(?:0[0-5]|[689]\d)\d{11}"  # ISO/IEC 7812
)
_CARD_BEFORE = r"(?:card|\b(?:cc|pan|visa|amex|maestro|carte|tarjeta)\b|karte|卡|[账帐][号户])\D{0,40}$"
_VERSION_BEFORE = (
    r"(?:\b(?:v|ver|versions?|build|release|firmware|update|upgraded? to|section|chapter|clause|table|figure|ec|oid)"
    r"|版本号?|§|[=<>~]=)(?: is|[为是])?[ .:]{0,3}\Z"
)
# ISO 13616: the countries of each length.
_IBAN_LENGTHS = {
    15: "NO",
    16: "BE",
    18: "DK FI FK FO GL NL SD",
    19: "MK SI",
    20: "AT BA EE KZ LT LU MN XK",
    21: "CH HR LI LV",
    22: "BG BH CR DE GB GE IE ME RS VA",
    23: "AE GI IL IQ OM SO TL",
    24: "AD CZ ES MD PK RO SA SE SK TN VG",
    25: "LY PT ST",
    26: "IS TR",
    27: "BI DJ FR GR IT MC MR SM",
    28: "AL AZ BY CY DO GT HN HU LB NI PL SV",
    29: "BR EG PS QA UA",
    30: "JO KW MU YE",
    31: "MT SC",
    32: "LC",
    33: "RU",
}


@cache
def _suffixes() -> Any:
    return public_suffixes(accept_unknown=False, accept_encoded_idn=False, only_icann=True)


def _is_domain(domain: str) -> bool:
    """Its ending exists, or is a slip for one that does."""
    last = compiled(r"[^\W\d_]*$").findall(domain)[0]
    return bool(
        compiled(r"(?:com|org|net).*|edu|gov|info|io|uk|de|fr|es|cn|jp").fullmatch(last)
        or last in _UNLISTED_DOMAINS
        or compiled(r"[\w-]{4}\.[a-z]{2,3}$|\bxn--").search(domain)
        or _suffixes().publicsuffix(last)
    )


def _email(hit: Hit) -> bool:
    """Rules out logo@2x.png, git@host:path, a URL's password, and products of matrices such as q@k.transpose()."""
    user, _, domain = hit.value.lower().rpartition("@")
    return not (
        domain.endswith((".png", ".jpg", ".jpeg", ".gif", ".svg", ".webp", ".js", ".css"))
        or (user in ("git", "hg") and hit.after.startswith((":", "/")))
        or follows(r"://[^\s/:@]*:\Z|\b(?:abfs|wasb)s?://\Z", hit)
        or compiled(r"(?:self|this|np|torch)\.(?!com|org|net$)|\w\.(?!com|org|net|edu|example)\w{3,}$").match(domain)
    ) and _is_domain(domain)


def _card(hit: Hit) -> bool:
    from stdnum import luhn

    digits = digits_of(hit.value)
    if not (luhn.is_valid(digits) and len(set(digits)) > 1 and alone(hit)):
        return False
    if compiled(_ISSUED_CARD).fullmatch(digits) and not in_url(hit):
        return True
    return follows(_CARD_BEFORE, hit) and not digits.startswith(("978", "979"))


def _iban(hit: Hit) -> bool:
    code = hit.value.replace(" ", "").replace("-", "")
    return int("".join(str(int(character, 36)) for character in code[4:] + code[:4])) % 97 == 1


def _iban_pattern() -> str:
    forms = (
        rf"(?:{countries.replace(' ', '|')})\d\d(?:[ -]?[a-z\d]){{{length - 4}}}"
        for length, countries in _IBAN_LENGTHS.items()
    )
    return rf"(?i)\b(?:{'|'.join(forms)})\b"


def _ipv4(hit: Hit) -> bool:
    try:
        address = IPv4Address(hit.value)
    except ValueError:
        return False
    # These are the same on every machine or network, and so point to nobody.
    if address.is_loopback or address.is_multicast or address.is_link_local or address.packed[0] in (0, 255):
        return False
    if hit.value in _RESOLVERS or (
        address.packed[0] in (10, 172, 192) and address.is_private and address.packed[3] in (0, 1, 254, 255)
    ):
        return False
    if (hit.value.endswith(".0") and precedes(r"/\d", hit)) or precedes(r"-\d*[a-z]", hit):  # a network, a build
        return False
    if follows(r"\d\.\Z", hit) or compiled(r"\.\d").match(hit.after) or follows(_VERSION_BEFORE, hit):
        return False
    # Versions and section numbers have small parts, or follow a product's name and a slash or dash.
    small = max(address.packed) < 32 and not hit.value.startswith("10.0.")
    doubtful = small or hit.value.endswith(".0") or follows(r"[a-z][/-]\Z", hit)
    return not doubtful or follows(r"(?:(?<![a-z])(?:ip(?:v4)?|addr|address|host|server|dns)\b|地址|//)\D{0,20}$", hit)


def _ipv6(hit: Hit) -> bool:
    try:
        address = IPv6Address(hit.value)
    except ValueError:
        return False
    return hit.value[0] in "23fF" and not address.is_multicast and not precedes(r"::|/\d", hit) and len(hit.value) > 8


def _is_code(hit: Hit) -> bool:
    return len(digits_of(hit.value)) >= 5


def _username(hit: Hit) -> bool:
    """Rules out an empty form, a placeholder, and a type or a variable in a program."""
    if secrets.is_placeholder(hit.value) or precedes(r"[(\[:@]| ?[|=]", hit):
        return False
    if hit.value.lower() in _NOBODY or hit.value.startswith(("self.", "this.")) or is_variable(hit):
        return False
    if follows(r"[@:](?:param|[ic]?var|type|arg|keyword) (?:\w+ )?\w+: \Z", hit):  # a docstring's field
        return False
    if hit.before.endswith(("'", '"')):
        return precedes("[\"']", hit)
    is_named = compiled(r"(?i)[a-z_.]*(?:user|name|login|_id|\.id)[a-z_.]*$").match(hit.value)
    is_argument = precedes(r"[,;)]| ?\}", hit) and not digits_of(hit.value) and hit.before.isascii()
    is_description = precedes(r" [a-z]", hit) and hit.value.isalpha() and follows(r"(?:^|\n|:param)\s+\w+: \Z", hit)
    return not (is_named or is_description or (is_argument and follows(r"(?:[(,{\n]\s*)\w+ ?[:=] ?\Z", hit)))


def _handle(hit: Hit) -> bool:
    site = (
        r"(?:twitter|instagram|telegram|tiktok|weibo|tweet|\b(?:follow|my handle|insta|ig|rt|cc|thanks)\b|微博|推特)"
        r"[^\n`]{0,30}$|\b(?:photo|image|picture|post(?:ed)?|shared|written|reported|suggest\w+) (?:by|via) \Z"
    )
    if precedes(r"[/(`]|\)[;\])]| ?=", hit):
        return False
    named = follows(r"[^\W\d_] \(\Z", hit) and not follows(
        r"\b(?:if|for|foreach|my|while|not|and|or|in|values) \(\Z|[$%]\w+ \(\Z", hit
    )
    return (named and hit.after.startswith(")")) or follows(site, hit)


def _cookie(hit: Hit) -> bool:
    """Rules out `session = boto3.Session()`."""
    is_name = compiled(r"[A-Za-z_]+\d{0,2}(?:[._][A-Za-z_]+\d{0,2})*").fullmatch(hit.value)
    return bool(digits_of(hit.value)) and not (is_name or precedes(r"[(\[]", hit) or secrets.is_placeholder(hit.value))


_LETTERS = r"a-z\dà-öø-\x{24f}\x{370}-\x{dff}\x{1e00}-\x{1fff}"  # of the scripts that put spaces between words
_CJK = r"\x{3041}-\x{30ff}\x{4e00}-\x{9fff}\x{ac00}-\x{d7a3}"
_COOKIE_VALUE = r"[!#-&*+\--:<-Z^_a-z|~]+"
_AT = r"(?i)@|%40|&commat;|[\[(]at[\])]"
_HEX_PAIR = "[0-9A-Fa-f]{2}"

# Where two rules find the same span, the earlier one names it.
_RULES = (
    *secrets.RULES,
    Rule(
        "email",
        # An apostrophe belongs to O'Neil, but not to b'ann@example.org'.
        rf"(?i)(?:(?:[\w.-]+[._])?[od]')?[{_LETTERS}_][{_LETTERS}_.%+-]*(?:@|%40|&commat;| ?[\[(]at[\])] ?)"
        rf"(?:[{_LETTERS}-]+(?:\.|&period;| ?[\[(]dot[\])] ?))+(?:xn--[a-z\d]+|[a-z]{{2,}}\b"
        rf"|[\x{{370}}-\x{{dff}}]{{2,}})",
        _email,
        cue=_AT,
    ),
    Rule(
        "email",
        rf"(?:[^\x00-\x{{4dff}}\x{{a000}}-\x{{10ffff}}是为箱到给至件系]{{1,4}}@[a-z\d.{_CJK}-]+|[\w.+-]+@[{_CJK}]+)"
        r"\.(?:[a-z]{2,}\b|中国|中國|公司|网络|香港|台灣|한국|みんな)",
        _email,
        cue=_AT,
    ),
    Rule("iban", _iban_pattern(), _iban),
    *national_ids.RULES,
    Rule("card", r"\b(?:\d{12,19}|\d{4}[ -]\d{6}[ -]\d{4,5}|\d{4}(?:[ .-]\d{4}){3}|\d{6} \d{13})\b", _card),
    Rule("card", r"\b\d{4}[ -]\d{4}[ -]\d{4}[ -](?:\d{4}[ -])?\d{1,3}\b", _card),
    Rule(
        "account",
        rf"(?i)(?:\b(?:bank[ _]account|account[ _](?:number|no\.?)|konto(?:nummer|-?nr\.?)|numéro de compte"
        rf"|número de cuenta)"
        rf"|银行[账帐][号户]|银行卡|卡号|口座番号){IS}(\d"
        rf"(?:[ -]?\d){{6,21}})\b",
    ),
    Rule(
        "account",
        rf"(?i)\b(?:sort[ _]code|routing|aba|bsb|blz){IS}(\d\d[ -]?\d\d[ -]?\d\d|\d{{3}}-\d{{3}}|\d{{8,9}})\b",
    ),
    Rule(
        "account",
        rf"(?i)\b(?:account|acct?\.?|a/c){IS}(\d{{6,17}})\b",
        lambda hit: compiled(r"sort.code|routing|\b(?:bank|bsb|aba|ifsc|checking|savings)").search(
            hit.before + hit.after
        ),
    ),
    Rule(
        "device",
        rf"(?i)\b(?:imei|meid|imsi|idfa|gaid|udid|(?:device|android|advertising)[ _-]?id){IS}([\w-]{{8,64}})",
        _is_code,
    ),
    Rule("device", rf"(?i)设备(?:id|号|码|标识){IS}([\w-]{{8,64}})", _is_code),
    Rule(
        "device",
        rf"\b{_HEX_PAIR}(?:[:-]{_HEX_PAIR}){{5,}}\b",
        lambda hit: len(hit.value) == 17 and (":" in hit.value or not hit.value.replace("-", "").isdigit()),
    ),
    Rule("ip", r"\b\d{1,3}\.\d{1,3}\.\d{1,3}\.\d{1,3}\b", _ipv4),
    Rule("ip", r"\b[0-9A-Fa-f]{4}(?:::?[0-9A-Fa-f]{1,4}){1,7}\b", _ipv6),
    Rule(
        "cookie",
        rf"(?i)\bcookie: ?([\w.-]+={_COOKIE_VALUE}(?:; ?[\w.-]+={_COOKIE_VALUE})*)",
        lambda hit: not secrets.is_placeholder(hit.value.partition("=")[2].partition(";")[0]),
    ),
    Rule(
        "cookie",
        # A column's name reads with spaces for its underscores.
        r"(?i)(?:\b(?:[aj]?session(?:[ _-]?(?:id|token))?|phpsessid|cookie[ _]id)"
        r"|(?:\b_|^ )(?:ga(?:[ _][a-z\d]{6,12})?|gid|gcl[ _]au|fb[pc]))"
        r"""["']? ?[:=] ?["']?([\w.%-]{8,})""",
        _cookie,
    ),
    Rule(
        "username",
        r"""(?i)(?:\b(?:user[ _]?(?:name|id)|screen[ _]?name|wechat(?: id)?|skype(?: id)?|benutzername|line id)"""
        r"""|用户名|用戶名|微信号|ユーザー名)"""
        r"""["']?(?: ?: ?["']?|是|为|は|=| ?= ?["'])(\w[\w.-]+\w)""",
        _username,
    ),
    Rule("username", r"(?i)\bmy (?:user ?name|handle|login) is (\w[\w.-]+\w)", lambda hit: not hit.value.isalpha()),
    Rule("username", r"\bwxid_\w{5,}"),
    Rule(
        "username",
        r"(?i)(?:(?:微信|威信|抖音|小红书|微博|支付宝|[账帐]|\p{Han} ?(?:vx|wx))[号號]?(?:是|为)?[ :]*|(?:\b(?:vx"
        r"|wx)|加v)[号是:] ?)"
        r"([a-z][\w-]{4,19})\b",
        lambda hit: compiled(r"[\d_]").search(hit.value) or follows(r"(?:号|微信是|加我?微信|vx|wx)[是为 :]*\Z", hit),
    ),
    Rule("username", r"(?i)\bqq号?码?(?:是|为)? ?:? ?([1-9]\d{4,10})\b"),
    Rule("username", r"\B@[A-Za-z_][\w.]{1,28}\w\b", _handle, cue=_AT),
    *phones.RULES,
)
_SIX_DIGITS = r"\d(?:[ ./()-]{0,3}\d){5}"
RULES = tuple(
    rule._replace(cue=_SIX_DIGITS) if rule.kind in ("phone", "card", "account", "ssn") else rule for rule in _RULES
)
_SITES = (
    "twitter|insta(?:gram)?|ig|discord|snap(?:chat)?|tiktok|telegram|reddit|github|facebook|fb|linkedin|skype|steam"
    "|twitch|psn|xbox|gamertag|venmo|cashapp|paypal|kik|youtube|roblox|bluesky|mastodon|wechat|handle|user ?name"
)
_NUMERALS = "[零〇幺一二两三四五六七八九壹贰叁肆伍陆柒捌玖]"
_SPELT = "(?:zero|oh|one|two|three|four|five|six|seven|eight|nine|double|triple)"


def _account_name(hit: Hit) -> bool:
    """In "my twitter is down", the word is no handle."""
    is_last = follows(r"(?:handle|name|tag|id)(?: is|:) \Z", hit) and precedes(r"[.,]|\s*$", hit)
    return bool(compiled(r"[A-Za-z].*\d|\w[_.#]+\w|[a-z][A-Z]").search(hit.value)) or is_last


def _spelt_out(hit: Hit) -> bool:
    return not compiled("(?i).?一二三四五六|(?:zero )?one,? two,? three").match(hit.value) or follows(
        phones.BEFORE, hit
    )


PERSONAL_RULES = (
    Rule(
        "username",
        rf"(?i)\b(?:{_SITES})(?: (?:handle|name|user ?name|id|tag|account))?(?:(?: is|'s| ist| est| es| as| at|:"
        rf"| -) |[是はID:]+)"
        r"(\w[\w.#-]+\w)",
        _account_name,
    ),
    Rule("username", rf"(?i)\b(?:i'?m|me(?: at)?) ([\w.#-]{{3,}}) on (?:{_SITES})\b", _account_name),
    Rule("username", r"\b[A-Za-z][\w.]{2,31}#\d{4}\b"),
    Rule("phone", rf"(?i){_NUMERALS}(?:[ -]?{_NUMERALS}){{6,}}|\b{_SPELT}(?:,?[ -]{_SPELT}){{6,}}\b", _spelt_out),
    *phones.PERSONAL_RULES,
    *national_ids.PERSONAL_RULES,
    Rule(
        "username",
        r"\B@[A-Za-z_][\w.]{1,28}\w\b",
        lambda hit: (
            follows(r"(?:^|[^\s=(][ ,]|[^\x00-\x7f])\Z", hit) and not precedes(r"[/(]|\n\s*(?:def|class|@|public)", hit)
        ),
    ),
    Rule("email", r"(?i)\b[\w.]+(?: dot \w+)* at \w+ dot (?:com|org|net|edu|co dot \w\w|\w\w)\b"),
)
