"""Postal addresses. A street with its number starts one, and the flat, postcode and town beside it belong to it."""

from collections.abc import Iterator

from cas.steps.pii import lexicon
from cas.steps.pii.context import compiled, follows, precedes
from cas.steps.pii.scanning import Hit, Rule, Scanner, Span

_WORD = r"[a-zà-öø-ÿā-ž][a-zà-öø-ÿā-ž'-]*\.?"
_NUMBER = r"\d{1,5}(?:[/-]\d{1,4})?[a-z]?"
_STREET = (
    "street|st|road|rd|avenue|ave|boulevard|blvd|lane|ln|terrace|crescent|parkway|pkwy|highway|hwy|mews|marg|nagar"
)
_MAYBE_STREET = (
    "drive|dr|court|ct|place|pl|way|square|sq|close|circle|cir|gardens|grove|hill|row|walk|park|trail|loop|plaza"
    "|view|rise"
    "|green|parade|heights|ridge|alley|quay|pike|broadway|point|creek|run|crossing|estate|colony|av"
)
_HOUSE = "cottage|house|farm|lodge|manor|hall|barn|mill|villa|rectory|vicarage|mansions|towers?|apartments|residency"
_NEXT_CLAUSE = r"(?i),? (?:and|but|so|i|i'?m|we|can|could|please|thanks|my|it|is|if|what|how|with|which|by)\b"
_UNIT = (
    r"(?:(?:apt|apartment|suite|ste|unit|flat|floor|room|whg|wohnung|appt?|appartement|bât(?:iment)?|piso|puerta|depto"
    r"|dpto|portal)\.? ?#?(?:\d+\w?|[a-z]\d*)\b|#\d+\w?|\d+(?:st|nd|rd|th|e|ème|er|\.)? (?:floor|étage|og|stock)\b"
    r"|\d+ ?[º°ª](?: ?(?:[a-d]|izq\w*|d(?:cha|erecha))\b)?|\d[a-d]\b)"
)
_POSTCODE = (
    r"(?:(?:[a-z]{2},? )?\d{4,6}(?:-\d{3,4})?|[a-z][a-z]?\d[a-z\d]? ?\d[a-z]{2}|[a-z]\d[a-z] ?\d[a-z]\d)\b(?![.,:/]\d)"
)
_ANNOUNCED = (
    r"\b(?:address(?: is)?|(?:liv(?:e|es|ing)|stay(?:ing)?|i'?m|we'?re|me|up|us) (?:at|on)|(?:ship|deliver|send"
    r"|mail|move|come)\w*"
    r"(?: \w+){0,2} to|adresse(?: ist| est)?|anschrift|wohne?t?(?: jetzt)?|habite(?: au)?|dirección(?: es)?"
    r"|vivo en)[ :]*\Z"
)
_NOT_A_STREET = frozenset(
    """a an the of to in on at by for from with and or is was are were it my your our his her their this that
    down up more other another same each per way day days week weeks month months year years hour hours
    minute minutes min mins mile miles km am pm times people star lane different new cars ein eine einen dem
    den kein mein auf ist und im zum un une est et pour dans es y por para con que mi""".split()
)
_ZH = r"[^\P{Han}在住于到是的至址从往去了我你他她寄送给搬把请]"
_ZH_NUMBER = r"[\dA-Za-z一二三四五六七八九十零-]+"
_ZH_PART = r"(?:号楼|号院|单元|[号弄巷楼栋幢层室座段期区组]|之\d)"
_JA = r"[\p{Han}ヶケ々ノツ\x{30a1}-\x{30fc}]"


def _words_fit(hit: Hit) -> bool:
    words = hit.value.lower().split()
    return (
        _NOT_A_STREET.isdisjoint(set(words[1:-1]) - {"new", "the"})
        and words[-2] != "the"
        and not follows(r"[\d$£][.,:]?\Z", hit)
    )


def _english(hit: Hit) -> bool:
    """In lower case, "2 wheel drive" and "5 point plan" need more to show that they are streets."""
    named = all(not word.islower() or word[0].isdigit() for word in hit.value.split())
    more = precedes(rf",? (?:{_UNIT}|{_POSTCODE})", hit)
    return _words_fit(hit) and (
        named or more or follows(_ANNOUNCED, hit) or follows(rf"(?:\bat|\bto|{_UNIT},?) \Z", hit)
    )


def _german(hit: Hit) -> bool:
    common = (
        r"(?:arbeits|park|sitz|spiel|stell|speicher|heim|rück|um|hin|aus|fuß|rad|spr|b|ger|du)"
        r"(?:platz|weg|ring)\b|weg |platz "
    )
    counted = precedes(r" ?(?:km|m\b|min|stunde|std|tage|jahre|uhr|mal|euro|€|%|[.,:]\d)", hit)
    lower = hit.value.lower()
    return (
        not counted
        and not compiled(common).match(lower)
        and lower.split()[0] not in _NOT_A_STREET | {"der", "die", "das"}
    )


def _announced(hit: Hit) -> bool:
    words = compiled(r"[^\W\d]+").findall(hit.value.lower())
    return follows(_ANNOUNCED, hit) and words[0] not in _NOT_A_STREET and lexicon.score(words[0], "en") < 5


_scan = Scanner(
    (
        Rule("address", rf"(?i)\b{_NUMBER},? (?:(?:{_WORD}|\d+(?:st|nd|rd|th)) ){{1,3}}?(?:{_STREET})\b", _words_fit),
        Rule(
            "address", rf"(?i)\b{_NUMBER},? (?:(?:{_WORD}|\d+(?:st|nd|rd|th)) ){{1,3}}?(?:{_MAYBE_STREET})\b", _english
        ),
        Rule("address", rf"(?i)\b{_NUMBER} [a-zà-ÿ]{{3,}}", _announced),
        # Numbered houses and sectors, as in South Asia.
        Rule(
            "address",
            rf"(?i)\b(?:(?:house|h|plot|door|flat|shop|villa)\.? ?(?:no\.?|number|#) ?-?{_NUMBER}|(?:house"
            rf"|plot) {_NUMBER},)"
            rf"(?:,? (?:sector|block|phase|street|road|lane|gali|ward)[ -](?:no\.? ?)?\w[\w/-]{{0,4}}\b)*",
        ),
        # Houses and streets with a name and no number. The parts that follow with commas belong to them.
        Rule(
            "address",
            rf"(?i)\b(?:address(?: is|:)|liv(?:e|es|ing) (?:at|on)|(?:ship|deliver|send|post)(?: \w+)? to) "
            rf"((?:{_NUMBER} )?(?:{_WORD} ){{1,3}}?(?:{_HOUSE}|{_STREET}|green|close|drive)\b"
            rf"(?:, {_WORD}(?: {_WORD}){{0,2}}){{0,3}})",
            lambda hit: _NOT_A_STREET.isdisjoint(set(hit.value.lower().partition(",")[0].split()) - {"the"}),
            lambda value: [(0, len(compiled(_NEXT_CLAUSE).split(value)[0].rstrip(".")))],
        ),
        Rule(
            "address",
            r"(?i)\b(?:p\.? ?o\.? box|postfach|bo[iî]te postale|apartado) \d+|\b(?:apt|apartment|suite"
            r"|flat)\.? ?#?\d+\w?\b",
        ),
        Rule(
            "address",
            r"(?i)(?:\b\d+,? )?(?:[a-zà-ÿ][a-zà-ÿß-]*(?:er )?(?:stra(?:ß|ss)e|str\.?|weg|gasse|platz|allee|damm"
            r"|ufer|ring"
            rf"|chaussee|steig|pfad|graben|straat|laan|gatan|vägen|vej|veien|katu|utca)|[a-zà-ÿ]+ (?:stra(?:ß|ss)e"
            rf"|str\.)) ?{_NUMBER}\b",
            _german,
        ),
        Rule(
            "address",
            rf"(?i)\b(?:am|an der|auf de[mr]|im|(?:in|an|unter|hinter|vor|bei) de[mnr]|beim|zum|zur) "
            rf"(?:[a-zà-ÿß-]+ ){{1,2}}{_NUMBER}\b",
            lambda hit: follows(_ANNOUNCED, hit) or precedes(r",? (?:in )?\d{5} ", hit),
        ),
        Rule(
            "address",
            r"(?i)\b\d{1,4}(?: ?(?:bis|ter|b))?,? (?:rue|avenue|av\.?|boulevard|bd|impasse|allée|chemin|quai"
            r"|route|place|cours"
            rf"|square|passage|résidence) (?:(?:d[eu]s?|la|le|sainte?|ste?|général|maréchal) |[ld]')*{_WORD}",
            lambda hit: hit.value.lower().split()[-1] not in _NOT_A_STREET,
        ),
        Rule(
            "address",
            r"(?i)(?:\b(?:calle|avenida|avda\.?|av\.|plaza|paseo|camino|carrera|carretera|ronda|pasaje"
            r"|traves[ií]a|jir[oó]n"
            rf"|gran v[ií]a|rambla|calzada|rua|piazza|ul\.)|\bc/|\b(?-i:Via)) ?(?:\d+ ?[a-z]? ?|"
            rf"(?:{_WORD},? ){{1,5}}?)(?:n[º°o]\.? ?|número |# ?)?{_NUMBER}\b",
            lambda hit: _NOT_A_STREET.isdisjoint(set(hit.value.lower().split()) - {"y"}),
        ),
    )
)
# Chinese rules are written in simplified characters.
_scan_chinese = Scanner(
    (
        Rule(
            "address",
            rf"{_ZH}{{2,30}}(?:路|街|道|巷|弄|胡同|村|小区|[花公]园|[园苑城庭府湾里寓厦]|广场|中心|宿舍) ?"
            rf"(?:{_ZH_NUMBER}{_ZH_PART} ?)+"
            rf"(?:{_ZH}{{0,8}}(?:{_ZH_NUMBER}{_ZH_PART})+)?(?:\d[\d-]{{2,8}}\b)?",
            lambda hit: not precedes("线|出口|门|店", hit),
        ),
        Rule(
            "address",
            rf"{_ZH}{{2,30}}(?:小区|花园|[园苑寓厦])\d+-\d[\d-]*|{_ZH}{{0,12}}\d+(?:号楼|[栋幢])(?:\d+单元)?\d*室?",
        ),
        Rule(
            "address",
            r"(?:住址|地址|家住|住在|家在|寄到|送到|搬到)[是为:了]? ?(\p{Han}*[省市区县镇路街][\p{Han}\dA-Z-]*"
            r"(?:[路街道巷村号楼室园苑厦寓]|小区)\d*)",
        ),
    )
)
_scan_japanese = Scanner(
    (
        Rule(
            "address",
            rf"(?:〒? ?\d{{3}}-\d{{4}} ?)?(?:さいたま|つくば|{_JA}){{1,12}}[市区町村郡](?:{_JA}|[のがつる]{_JA}"
            rf"|[ぁ-ん]{{2,6}}\d){{0,20}} ?"
            rf"(?:(?:[\d一二三四五六七八九十]+(?:丁目|番地?|号|条[東西南北]?|-|の))+\d*|(?:町"
            rf"|[町村]{_JA}{{1,4}})\d{{2,4}}\b)"
            rf"(?: ?(?:{_JA}|[A-Za-z]){{2,16}} ?\d+(?:号室?|階|F)?|[ -]\d+号室)?",
        ),
        Rule("address", rf"〒 ?\d{{3}}-?\d{{4}}|{_JA}{{2,12}}[\d一二三四五六七八九]+丁目[\d番地号-]+"),
    )
)
_GAP = r"\.?,?[ \n]+(?:(?:in|à|a|en|de) )?|,"
_STATES = "ak|az|ca|co|ct|dc|fl|ga|il|ks|ky|md|mi|mn|nc|nh|nj|nm|nv|ny|pa|ri|sc|tn|tx|ut|va|vt|wa|wi|wv|wy|nsw|vic|qld"
_TOWN = r"[^\W\d_][^\W\d_]+(?:-[^\W\d_]+)*"


def _is_town(word: str) -> bool:
    """A town is a rare word, or has much the same frequency in every language."""
    scores = [lexicon.score(word, code, "small") for code in ("en", "de", "fr", "es")]
    return word[0].isupper() or max(scores) < 4.6 or (min(scores) > 3.2 and max(scores) < 5.4)


def _end(text: str, end: int, places: dict[int, int]) -> int:
    """Where the address that has reached `end` stops."""
    after_postcode = False
    for _ in range(8):
        if not (gap := compiled(_GAP).match(text, end)):
            break
        at = gap.end()
        unit, postcode = (compiled(f"(?i){part}").match(text, at) for part in (_UNIT, _POSTCODE))
        word = compiled(_TOWN).match(text, at)
        if part := unit or postcode:
            end, after_postcode = part.end(), not unit
        elif town := compiled(rf"(?i)(?:{_TOWN},? ){{1,2}}(?:{_STATES})\b").match(text, at):
            end, after_postcode = town.end(), False
        elif at in places and not (gap[0].startswith(".") and text[end - 4 : end].isalpha()):
            end, after_postcode = places[at], False
        elif (
            word
            and "\n" not in gap[0]
            and gap[0][0] != "."
            and _is_town(word[0])
            and len(word[0]) > 2
            and (after_postcode or word[0].istitle() or compiled(rf"(?i),? {_POSTCODE}").match(text, word.end()))
        ):
            end, after_postcode = word.end(), False
        else:
            break
    return end


def find(text: str, places: list[Span], japanese: bool) -> Iterator[Span]:
    """`places` are the towns and streets that a model found. One beside a house number is an address too."""
    streets = _scan(text)
    for _, start, end in places:
        before = compiled(r"(?<![\w.,:$-])(?!(?:19|20)\d\d )\d{1,5} \Z").search(text, max(0, start - 6), start)
        after = compiled(r" (?!(?:19|20)\d\d\b)\d{1,5}\b(?![.,:-]\d| ?[a-z%])").match(text, end)
        if before or after:
            streets.append(Span("address", before.start() if before else start, after.end() if after else end))
    ends = {start: end for _, start, end in places}
    for _, start, end in streets:
        unit = compiled(rf"(?i)\b{_UNIT},? \Z|\b\d+ \Z").search(text, max(0, start - 20), start)
        yield Span("address", unit.start() if unit else start, _end(text, end, ends))
    if not text.isascii():
        yield from _scan_chinese(lexicon.simplified(text))
    if japanese:
        yield from _scan_japanese(text)
