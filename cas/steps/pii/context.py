"""Tests of what surrounds a candidate, which the rules share."""

import re
from collections.abc import Callable
from functools import cache

from cas.steps.pii.scanning import Hit

compiled: Callable[[str], re.Pattern[str]] = cache(re.compile)  # on first use: most texts need few of them

# What may stand between a label and its value.
IS = (
    r"(?:[ _-]?(?:number|nummer|n[uú]mero|no\.?|n[°º]|nr\.?|num|id|#)|号码?|號碼?|番号)?[\"']?"
    r"(?: (?:is|ist|lautet|est|c'est|es|é|è)|是|为|為|は|는|은)? ?[:=#-]? ?[\"']?"
)
_OTHER_NUMBER = (
    r"(?:\b(?:isbn(?:-?1[03])?|issn|ean|upc|gtin|doi|pmid|sku|order|invoice|tracking|serial|part|item|patent|version"
    r"|build|ref|reference n[a-z]+|model|usd|eur|gbp|rmb|cny|pedido|factura|commande|facture|заказ|timestamp"
    r"|(?:bestell|artikel|rechnungs|auftrags)(?:ung|nummer|nr)?)\b|备案?|订单|单号|编号|书号|货号|版本|注文番号"
    r"|[$€£¥￥])"
    r"(?:number|no|id|is|[号为是は .:#]){0,8}\Z|\b10\.\d{4,5}/\S*\Z"
)
_UNIT = (
    r" ?(?:[%€$£₽元万亿円]|美元|(?:usd|eur|euros?|dollars|km|kg|bytes|people|users|times|units|copies|subscribers"
    r"|views|downloads|руб)\b)"
)


def digits_of(value: str) -> str:
    return compiled(r"\D").sub("", value)


def follows(pattern: str, hit: Hit) -> bool:
    return bool(compiled(pattern).search(hit.before[-56:]))


def precedes(pattern: str, hit: Hit) -> bool:
    return bool(compiled(pattern).match(hit.after))


def alone(hit: Hit) -> bool:
    """The candidate is no part of a longer number, a code or a path, and no amount or catalogue number."""
    return not (
        compiled(r"(?:[a-z\d]-|\d\.|[a-z]/|\d{3}\+)\Z").search(hit.before[-4:])
        or precedes(r"[-.]\d", hit)
        or precedes(_UNIT, hit)
        or follows(_OTHER_NUMBER, hit)
    )


def in_url(hit: Hit) -> bool:
    return hit.before.endswith(("/", "=", "_")) and bool(
        compiled(r"(?:[a-z]/|\?\w+=)[!#-&*-;=?-~]*\Z").search(hit.before)
    )


def is_variable(hit: Hit) -> bool:
    """It is a name that fills a member of a program's object, as in `login({password: pass2})`."""
    opened = r"(?:\w|[(=,] ?|return )\{(?:[^{}]*,)?\s*\w+: \Z"
    return bool(
        compiled(r"[A-Za-z_]+\d*").fullmatch(hit.value)
        and precedes(r"\s*[,}]", hit)
        and compiled(opened).search(hit.before)
    )


def standing(hit: Hit) -> bool:
    return alone(hit) and not in_url(hit)
