"""Keys, tokens and passwords. One is known by its issuer's form, or by the name that it is given."""

from cas.steps.pii.context import compiled, follows, is_variable, precedes
from cas.steps.pii.scanning import Hit, Rule

_ISSUED = (
    r"(?:AKIA|ASIA|ABIA|ACCA)[A-Z\d]{16}\b|(?:LTAI|AKID)[A-Za-z\d]{12,}|AIza[\w-]{30,}|ya29\.[\w.-]{20,}[\w-]"  # clouds
    r"|(?:gh[pousr]|github_pat|hf|npm|gsk|r8|do[opr]_v1|shp(?:at|ca|pa|ss)|whsec|lin_api|ntn|sbp|glsa|sntry[su]|pul"
    r"|[sr]k_(?:live|test|prod)|lsv2_(?:pt|sk)|pcsk|dckr_pat)_\w{16,}"
    r"|(?:sk|gl(?:pat|rt|ptt|dt)|xox[abeoprs]|xapp|xai|pplx|pypi|GOCSPX|nvapi|tvly|PMAK|NRAK|sq0(?:atp|csp)|xkeysib"
    r"|AGE-SECRET-KEY)-[\w-]{16,}"
    r"|(?:SG|hv[sb]|dp\.pt)\.[\w-]{20,}(?:\.[\w-]{20,})?|(?:SK|key-|dapi)[a-f\d]{32}\b|[a-f\d]{32}-us\d\d?\b"
    r"|ATATT[\w=-]{20,}"
    r"|eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]*|\d{8,10}:AA[\w-]{30,}|[MNO][\w-]{23,25}\.[\w-]{6}\.[\w-]{27,}"  # JWT, bots
)
_PASSWORD = (
    r"pass(?:word|wd|phrase|code|wort)|pwd|psk|(?:require|store|key|bind|root|smtp|db)p(?:ass|w)|masterauth"
    r"|kennwort|mot de passe|mdp|contraseña|senha|wachtwoord|пароль|密码|密碼|口令"
    r"|パスワード|暗証番号|비밀번호"
)
_NAMED = (
    rf"(?:{_PASSWORD}|(?:\b|_)p(?:ass|w)|secret|token|key(?:[_-]?(?:base|data))?|credentials?|(?:\b|_)auth|密钥"
    rf"|秘钥|令牌)"
)
_ASSIGNED = r"""(?:\[\w*\])?["'\]]{0,2}(?:: ?(?:str|string|String|&str|bytes))?[ \t]*(?:=>|:=|===?|[=:])[ \t]*"""
_QUOTED = r"""(?:[bru]?"([^"\n]{4,})"|[bru]?'([^'\n]{4,})'|`([^`\n]{4,})`)"""
_BARE = r"""([!#-&*+\--:<-@A-Z^_a-z|~]{4,})"""  # no quote, bracket, comma or semicolon
_OF_A_PASSWORD = rf"(?:{_PASSWORD}|(?<![a-z])p(?:ass|w)(?![a-z])|secret)"
# Keys and tokens that open nothing.
_HARMLESS = (
    r"(?:pub(?:lic|lishable)?|primary|foreign|cache|sort|partition|object|row|idempotency|hash|websocket|page"
    r"|next|continuation|site"
    r"|[be]os|pad|unk|sep|cls|mask|host|s3|file|storage|mon|tur|hoc|hot|don|by|com|first|second|last)[ _.-]?"
    r"(?:key|token|pass)"
    r"\W*$"
)
_FILLER = frozenset(
    """a an the my your our some any this that is be to of for in or and not no new old here goes go enter insert
    put add set replace change me it with use real actual valid invalid wrong bad fake dummy mock sample example
    test testing demo placeholder todo fixme tbd redacted hidden masked removed secret secrets super top
    password passwd pass pwd pw phrase passphrase key keys api access auth token bearer client private id app
    user username name login admin db database value string str text bytes none null nil undefined true false
    required optional empty default unset foo bar baz secure strong random long very abc xyz x xx xxx changeme
    changeit env proj live sk ant ghp hf xoxb prod apikey testpass testuser mypassword mypass mysecret mytoken
    mykey myuser anonymous""".split()
)
_TEMPLATE = (
    r"\$\{|\$\(|^\$[A-Za-z_]+$|^\$[A-Z_\d]+$|\{\{|\{[\w.:!\[\]]*\}|^<.*>$|^\[.*\]$|^%\w+%$|%\(|^%[sr]$|<%|^__\w+__$"
    r"|\.\.\.|…|(?i:x{5})|\*{3}|•{3}|^(.)\1*$|^\W*$|(?i:your|_here$|-here$)"
)
_SAYABLE = r"(?=.*[aeiouy])(?!.*[^aeiouy]{5}|.*q[^ul])[a-z]{4,11}"
_CONNECTING = (
    r"""(?i)@(?:tcp|unix)|jdbc:|sqlplus|[ei][xm]pdp|connect ["']?\w+/|["'`]\)| -[paw] |zugangsd|identifiants"""
    r"|log ?in(?::| (?:is|are|sind|details)| [\w.@-]+(?: ?/|:| and ))|cred(?:ential)?s|(?:/|and) ?pass|passw(?:d|ord-)"
    r"|securestring|net user| -u |sudo -s|auth "
)
_CUE = rf"(?i){_NAMED}|\bpin\b"
_SIGNS = r"""[\s"'`*:=<>|?@{},(→–—-]+"""
_KEY_BLOCK = r"-----BEGIN [A-Z\d ]*PRIVATE KEY(?: BLOCK)?-----"


def _words(value: str) -> list[str]:
    return [word.lower() for word in compiled(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W_A-Za-z]+").findall(value)]


def is_placeholder(value: str) -> bool:
    """It shows where a secret goes: a template's field, a row of crosses, or words such as YOUR_API_KEY."""
    if compiled(_TEMPLATE).search(value):
        return True
    return _FILLER.issuperset(_words(value)) and bool(compiled(r"[A-Za-z _.:?-]+").fullmatch(value))


def _random(value: str) -> bool:
    """Words and numbers are long stretches of one kind of character, and random text is short ones."""
    if (
        " " in value
        or not value.isascii()
        or len(set(value)) < 7
        or compiled(r"\d+|[a-z_.-]+(?<![a-z]{16})").fullmatch(value)
    ):
        return False
    if compiled(r"(?=.*\d)[a-f\d]{16}|(?=.*\d)[A-F\d]{16}").search(value.replace("-", "")):
        return True
    if compiled(r"(?:[A-Za-z]+\d+){2}[A-Za-z]").search(value) and compiled(r"[A-Za-z\d]{20}").search(value):
        return True
    words = _words(value)
    spelt = sum(len(word) for word in words if len(word) > 3 and compiled(_SAYABLE).fullmatch(word))
    return len(words) >= 4 and spelt < 0.6 * len(value)


def _issued(hit: Hit) -> bool:
    return not is_placeholder(hit.value) and bool(
        compiled(r"[A-Z\d]{16}|\d[A-Za-z]+\d|[a-z][A-Z]+[a-z]+[A-Z]{2}|[A-Za-z\d]{24}").search(hit.value)
    )


def _names_something(value: str) -> bool:
    """A variable, a path, an address or a message about a password."""
    return bool(
        compiled(
            r"^(?:[~.]*/[a-z\d_.-]+(?:/|$)(?:[a-z_./-]|\d\b)*$|\w+://|arn:)|^[A-Za-z_]+(?:(?:\.|::|->)[A-Za-z_]\w*)+$"
            r"|^[A-Z]+(?:_[A-Z\d]+)+$|\.(?:pem|key|crt|json|txt)\b"
        ).search(value)
        or (
            compiled(r"[^\d!@#$%^&*]+").fullmatch(value)
            and any(map(compiled(_OF_A_PASSWORD).fullmatch, [value.lower(), *_words(value)]))
        )
    )


def _secret(hit: Hit) -> bool:
    """A password can be any word. A key or a token must look random, since many harmless things have those names."""
    value, name = hit.value, hit.before[-40:]
    if is_placeholder(value) or compiled(_HARMLESS).search(name):
        return False
    if compiled(rf"(?:{_OF_A_PASSWORD}|secret.?key)(?:\[\w+\]|[\W_]|str(?:ing)?|bytes|\b[bru]\b)*$").search(name):
        is_sentence = " " in value and (not value.islower() or not _FILLER.isdisjoint(value.split()))
        return not (is_sentence or _names_something(value) or (value.isalpha() and not value.isascii()))
    telling = compiled(
        r"(?:api|access|auth|app|private|account|client|bot|refresh|signing|encryption|master).?(?:key|token)"
    )
    shortest = 8 if telling.search(name) else 24 if compiled(r"(?<![a-z_-])key\W*$").search(name) else 16
    return len(value) >= shortest and _random(value) and not _names_something(value)


def _quoted(hit: Hit) -> bool:
    """In `input("Password: ") + f("`, what lies between the quotes is code."""
    line = hit.before.rpartition("\n")[2]
    closing = compiled(r"""(["'`])[^"'`]*[=:][ \t]*\1\Z""").search(line) and line.count(line[-1]) % 2 == 0
    return not closing and not compiled(r"[ ),]|\+[\w.]+\+$|\+ ").match(hit.value) and _secret(hit)


def _bare(hit: Hit) -> bool:
    """Without quotes it may be a variable or a type, unless it fills a setting's line or is spelt like no name."""
    value = hit.value.rstrip(".:")
    if is_placeholder(value.partition("@")[0] or value) and compiled(r"@(?:$|[a-z_]+[./])").search(value):  # a URL's
        return False
    if (
        precedes(r"""[(\[{]|["'][^\s,;)\]}"'>]""", hit)
        or value[:1] in "=>*&-<:"
        or (value[0] == "!" and value[1:].isalpha() and precedes(" ", hit))  # a YAML tag
        or is_variable(hit)
        or not _secret(hit._replace(value=value))
    ):
        return False
    if not compiled(r"[A-Za-z_$@][A-Za-z_.]*[\d?!]?(?:_\w+)*|[\d.]{1,5}|[A-Za-z]+(?:[-/|][A-Za-z]+)+").fullmatch(value):
        return True
    setting = follows(r"(?:^|\n|export |-e |env )[ \t-]*[\w.-]+(?:=|: )\Z|;\w+=\Z", hit) and precedes(
        r"[ \r]*(?:\n|$)|;\w", hit
    )
    plain = compiled(r"[A-Za-z][a-z]+\d?|[a-z]+(?:-[a-z]+)+").fullmatch(value)
    numbered = value[-1].isdigit() and not compiled(_OF_A_PASSWORD).match(value.lower())
    return _random(value) or bool(plain and (setting or numbered))


def _told(hit: Hit) -> bool:
    """In "my password is wrong", the word is no password."""
    odd = compiled(r"\d|\w[!@#$%^&*_+]+\w|[a-z][A-Z]").search(hit.value)
    last = follows(r"\b(?:my|our|wi-?fi) password is \Z", hit) and precedes(r"\.?(?:\n|$)", hit)
    state = compiled(r"(?:\w+(?:ed|ing|en|ect|ble|ent)|weak|short|gone|lost|blank|fine|safe|okay|right)$").match(
        hit.value
    )
    return (
        bool(odd or (last and not state)) and not is_placeholder(hit.value) and not precedes(r" ?(?:char|位|桁)", hit)
    )


def _given(hit: Hit) -> bool:
    return not is_placeholder(hit.value) and not hit.value.startswith(("-", "$")) and not _names_something(hit.value)


def _odd(hit: Hit) -> bool:
    """Where a word or a setting's name could stand as well, a secret mixes kinds of characters."""
    is_mixed = compiled(r"[A-Za-z].*\d|\d.*[A-Za-z]|\w[!@#%^&*]+\w|^\d{4,}$").search(hit.value)
    return bool(is_mixed or _random(hit.value)) and " " not in hit.value and _given(hit)


def _marked_up(hit: Hit) -> bool:
    is_alone = hit.value.islower() and precedes(r"[*`]*[ \r]*(?:\n|$)", hit)
    return (is_alone or _odd(hit)) and not compiled(r"[\w.]+[(\[]").match(hit.value) and _secret(hit)


def _after_a_directive(hit: Hit) -> bool:
    if follows(r"(?<![\w.-])pass\W+\Z", hit):  # the verb
        return False
    return (_odd(hit) or follows(r"(?:#define|\benv|\barg|requirepass)\b[^\n]*\Z", hit)) and _secret(hit)


def _near_its_name(hit: Hit) -> bool:
    is_mixed = all(compiled(each).search(hit.value) for each in (r"\d", "[a-z]", "[A-Z]"))
    is_strong = _random(hit.value) or compiled(r"[A-Z][a-z]+\d\d+[!#$%&*@]").fullmatch(hit.value)
    return is_mixed and bool(is_strong) and not (precedes(r"[(\[=]|\.\w", hit) or is_variable(hit)) and _given(hit)


def _beside_an_id(hit: Hit) -> bool:
    return _random(hit.value) and not precedes(r"[\w/+]", hit)


def _key_lines(value: str) -> list[tuple[int, int]]:
    """The encoded lines, apart where quotes or other code come between them."""
    line = r"[A-Za-z\d+/]{16,}=*"
    short = r"(?:\s+[A-Za-z\d+/=]{1,15}(?=\s*(?:\n=|-----END|$)))*"
    last = r"[A-Za-z\d+/]{2,15}=*(?=[\s\"'+,#b]*-----END)"
    found = compiled(rf"{line}(?:\s+{line})*{short}|{last}").finditer(value)
    spans = [each.span() for each in found if not is_placeholder(each[0])]
    return spans if any(end - start >= 16 for start, end in spans) else []


_RULES = (
    Rule("secret", rf"\b(?:{_ISSUED})", _issued),
    Rule(
        "secret",
        rf"""{_KEY_BLOCK}(?:[\s"'+,;#*>]|b["']|[\w-]+: [\w ,.-]+\n)*(?:[A-Za-z\d+/=]{{16,}}(?:[\s"'+,;#*>\\]"""
        rf"""|b["'])*)+"""
        r"""(?:[A-Za-z\d+/=]+(?:[\s"'+,#]|b["'])*){0,2}(?:-----END)?""",
        parts=_key_lines,
    ),
    Rule("secret", r"\$(?:2[aby]\$\d\d|argon2i?d?\$[\w=,$]+|[156y]\$[\w./=$]+|apr1\$[\w./]+)\$[\w./+]{22,}"),  # hashes
    Rule("secret", r"(?:hooks\.slack\.com/\w+/\w+/\w+|discord(?:app)?\.com/api/webhooks/\d+)/([\w-]{20,})", _given),
    Rule("secret", r"""://[^\s/:@"'`]*:([^\s/"'`]+)@[\w\[$<{]""", _given),
    Rule(
        "secret",
        r"""(?i)(?:\bbearer|authorization["'\]]* ?[:=,] ?["']?(?:basic|token|bot|apikey)) ([\w.~+/-]{7,}[\w+/]=*)""",
        lambda hit: _random(hit.value) and _given(hit),
    ),
    Rule("secret", rf"(?i){_NAMED}{_ASSIGNED}{_QUOTED}", _quoted),
    Rule("secret", rf"(?i){_NAMED}{_ASSIGNED}{_BARE}", _bare),
    # In Markdown, with emphasis or code marks around the name or the value.
    Rule(
        "secret",
        rf"(?i){_NAMED}(?:(?:[*`]+|__) ?[:=][*_]* *[*`]*|:(?:\*+|__) +[*`]*|(?: ?[:=]| is) *(?:\*+`?|`))"
        r"""([!#-&(-)+-_a-~][!-_a-~]{2,}[!#-&(-)+\-/-_a-~])""",
        _marked_up,
    ),
    # A setter's argument, and a directive's.
    Rule("secret", rf"(?i)(?:\b(?:set|with)\w*|\.){_NAMED}\( ?{_QUOTED} ?[).]", _secret),
    Rule("secret", rf"(?i){_NAMED}[ \t]+{_QUOTED}", lambda hit: _after_a_directive(hit) and _quoted(hit)),
    Rule(
        "secret",
        rf"(?im)(?:^[ \t]*(?:(?:env|arg|setx?|setenv|config set) )?[\w.-]*|--[\w-]*|\blogin \S+ ){_NAMED}[ \t]+{_BARE}",
        lambda hit: hit.value[0] not in "=:" and precedes(r"\s|$", hit) and _after_a_directive(hit),
    ),
    Rule("secret", rf"(?i)\bmachine \S+\s+login \S+\s+password {_BARE}", _given, cue=_CUE),
    # Connections: Go's and Oracle's strings, and calls that take a user and then a password.
    Rule("secret", r"""\w:([^\s:"'`]+)@(?:tcp|unix)\(""", _given, cue=_CONNECTING),
    Rule(
        "secret",
        r"""(?i)(?:jdbc:oracle:\w+:|\b(?:sqlplus|expdp|impdp|connect) ["']?)\w+/([^\s/"']+)@""",
        _given,
        cue=_CONNECTING,
    ),
    Rule(
        "secret",
        r"(?i)(?:connect(?:ion)?|credentials?|auth(?:enticat\w+)?|log[io]n|sign_?in|client|\bpdo|mysqli|wifi\.begin)"
        rf"""\((?:[^,()\n]+, ?){{0,2}}?(?:"[^"\n/:]*"|'[^'\n/:]*'|[\w$.]+), ?{_QUOTED}(?:\)|, ?["'][a-z_]+["']\))""",
        lambda hit: _odd(hit) and not compiled(r"[a-z]+(?:[-.][a-z\d]+)+|v\d\w*|\d+|.*[/:=].*").fullmatch(hit.value),
        cue=_CONNECTING,
    ),
    Rule(
        "secret",
        r"(?:\b(?:login|mongo\w*|sqlcmd|bcp|mosquitto_\w+|ipmitool)(?: [^\s|;&]+)*? -[pP]|\bredis-cli(?: \S+)*? -a"
        rf"""|\bldap\w+(?: \S+)*? -w) ["']?{_BARE}""",
        lambda hit: not hit.value.isdigit() and _given(hit),
        cue=_CONNECTING,
    ),
    Rule(
        "secret",
        r"(?i)\b(?:log ?in|cred(?:ential)?s|user(?:name)? ?(?:/|and) ?pass(?:word)?|zugangsdaten|identifiants)"
        rf"(?: details)?(?: is| are| sind)?:? [\w.@-]+(?: ?/ ?|:| and ){_BARE}",
        _odd,
        cue=_CONNECTING,
    ),
    Rule("secret", r"(?i)(?:\b(?:cv[vc]2?|card security code)|安全码)(?: is|是)?[\"']? ?[:=]? ?[\"']?(\d{3,4})\b"),
    Rule(
        "secret", r"(?i)\bpin(?: code| number)?: ?(\d{4,6})\b", lambda hit: not compiled(r"[1-9]\d{5}").match(hit.value)
    ),
    Rule(
        "secret",
        r"""(?i)(?:mnemonic|(?:seed|recovery|backup|secret)[ _]?(?:phrase|words)|助记词)(?: is|是)?[\s"'`*:=]+"""
        r"(?-i:((?:[a-z]{3,8} ){11,23}[a-z]{3,8}))\b",
        lambda hit: {"the", "and", "your", "are", "for", "with"}.isdisjoint(hit.value.split()),
        cue="(?i)mnemonic|phrase|words|助记词",
    ),
    # Whatever the notation, a value that looks like a password is one if only signs, tags and types lead to it.
    Rule(
        "secret",
        rf"(?i)(?:{_PASSWORD}|enable secret)\w*(?:{_SIGNS}(?:as|str|!secret|string|text|type|value|default"
        rf"|/?(?:b|t[dh]|strong|code|span)|md5|sha\d*|[057]))*?{_SIGNS}(\w[\w!#$%&*@+-]{{6,}}[\w!#$%&@])",
        _near_its_name,
    ),
    Rule(
        "secret",
        r"""(?:SecureString (?:-String )?|\bhtpasswd -\w*b\w* \S+ \S+ """
        r"""|\bnet user \S+ |\b(?:un)?zip -P | -U \w+%|\bAUTH )"""
        rf"""["']?{_BARE}""",
        _odd,
        cue=_CONNECTING,
    ),
    Rule(
        "secret",
        rf"""\becho (?:-n )?["']?(?:\w+:)?{_BARE}["']? ?\| ?(?:sudo -S"""
        r"|(?:sudo )?(?:ch)?passwd|[^\n|]*--password-stdin)",
        _given,
        cue=_CONNECTING,
    ),
    # A secret with no form of its own, after the id that it goes with.
    Rule(
        "secret",
        r"""\b(?:(?:AKIA|ASIA)[A-Z\d]{16}|LTAI\w{12,20}|AKID\w{32}|AC[a-f\d]{32})[\s"',;:|]+([A-Za-z\d/+]{30,40})""",
        _beside_an_id,
    ),
    Rule("secret", r"\bbot(\d{8,10}:AA[\w-]{30,})"),
    # A default, a definition or a header, as in getenv("DB_PASSWORD", "...").
    Rule(
        "secret",
        rf"""(?i)(?:env|get|define|default|header|property|put|set|option)\(["'][\w.-]*{_NAMED}["'], ?{_QUOTED}""",
        _secret,
    ),
    Rule("secret", rf"(?i){_NAMED}>([^<>\s]{{4,}})</", _secret),
    Rule(
        "secret",
        rf"(?i)(?:identified by|(?:with|encrypted) password|\b(?:auth ?= ?|BasicAuth|login)\([^,()\n]+,) ?{_QUOTED}",
        lambda hit: not hit.before.endswith("by `") and _given(hit),
    ),
    Rule(
        "secret",
        rf"""(?:--password |sshpass -p ?|\bmysql\w* (?:[\w.=-]+ )*-p| (?:-u|--user) ["']?[\w.@-]+:)["']?{_BARE}""",
        _told,
    ),
    Rule(
        "secret",
        rf"""(?i)(?:{_PASSWORD}|\bpin(?: code)?|\bpw)(?:(?: (?:for|to|on|de|du|für) \w+(?: \w+)?)? (?:is|was|ist"""
        rf"""|lautet|est|c'est|es|é):? """
        r"""| ?(?:是|为|為|は|改成了?):? ?)["'「]?([!#-&*+\--:=?-Z^-z~]{3,}[\w!#$%&*@])""",
        _told,
    ),
    Rule(
        "secret",
        r"(?:密码|密碼|パスワード|(?i:\bpassword|\bpwd?) ) ?([!#-&*+\--9=?-Z^-z~]{5,}[\w!#$%&*@])",
        lambda hit: bool(compiled(r"\d\d").search(hit.value)) and _given(hit),
        cue=_CUE,
    ),
    Rule(
        "secret",
        r"(?i)\b(?:api[ _-]?key|token|secret(?: key)?|access key|password) (?:is |ist |est |es )?([\w+/-]{20,}=*)",
        lambda hit: _random(hit.value) and _given(hit),
        cue=_CUE,
    ),
)
RULES = tuple(rule._replace(cue=_CUE) if _PASSWORD in rule.pattern else rule for rule in _RULES)
