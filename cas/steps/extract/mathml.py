"""MathML as TeX, for formulas that come without their source."""

import re

from selectolax.lexbor import LexborNode

_MAX_DEPTH = 100
_FUNCTIONS = frozenset(
    "arccos arcsin arctan arg cos cosh cot coth csc deg det dim exp gcd inf ker lg lim ln log max min sec sin sinh sup"
    " tan tanh".split()
)
_GREEK = "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon varphi"
_COMMANDS = dict(zip("αβγδεζηθικλμνξπρστυφ", _GREEK.split(), strict=True)) | {
    pair[0]: pair[1:]
    for pair in (
        "χchi ψpsi ωomega ϵepsilon ϕphi ΓGamma ΔDelta ΘTheta ΛLambda ΞXi ΠPi ΣSigma ΦPhi ΨPsi ΩOmega ∑sum ∏prod ∫int"
        " ∬iint ∮oint ∂partial ∇nabla ∞infty ±pm ∓mp ×times ÷div ⋅cdot ·cdot ∘circ ≤le ≥ge ≠ne ≈approx ≡equiv ∼sim"
        " ∝propto ≪ll ≫gg ∈in ∉notin ⊂subset ⊆subseteq ⊃supset ⊇supseteq ∪cup ∩cap ∅emptyset ∀forall ∃exists ¬neg"
        " ∧wedge ∨vee ⊕oplus ⊗otimes →to ←leftarrow ↔leftrightarrow ⇒Rightarrow ⇔Leftrightarrow ↦mapsto …ldots"
        " ⋯cdots ⟨langle ⟩rangle ⌊lfloor ⌋rfloor ⌈lceil ⌉rceil ℏhbar ℓell ⊥perp ∠angle ′prime \\backslash"
    ).split()
}
_ESCAPES = {ord(sign): f"\\{sign}" for sign in "{}%#&$_"}
_SYMBOLS = {ord(sign): f"\\{name} " for sign, name in _COMMANDS.items()} | _ESCAPES | {ord("−"): "-", 0x2063: ","}
_NEEDED_TIMES = re.compile(r"\u2062(?=[\d.-])|(?<=\d)\u2062(?=\\frac|\{\d)")
_NEEDED_PLUS = re.compile(r"\u2064(?=\d)")
_INVISIBLE = re.compile("[\u2061-\u2064]")
_ENCLOSURES = {"radical": "sqrt", "box": "boxed", "top": "overline", "bottom": "underline"}
_ENCLOSURES |= {"updiagonalstrike": "cancel", "downdiagonalstrike": "bcancel"}
_INFIX = {"plus": "+", "minus": "-", "times": "\\cdot ", "eq": "=", "neq": "\\ne ", "lt": "<", "gt": ">"}
_INFIX |= {"leq": "\\le ", "geq": "\\ge "}
_RELATIONS = ("eq", "neq", "lt", "gt", "leq", "geq")
_OVER = {"^": "hat", "ˆ": "hat", "~": "tilde", "˜": "tilde", "¯": "overline", "‾": "overline", "―": "overline"}
_OVER |= {"–": "overline", "ˉ": "bar", "→": "vec", "\u20d7": "vec", "˙": "dot", "¨": "ddot", "⏞": "overbrace"}
_UNDER = {"_": "underline", "¯": "underline", "―": "underline", "⏟": "underbrace"}
_FONTS = {"bold": "mathbf", "double-struck": "mathbb", "script": "mathcal", "fraktur": "mathfrak"}
_TAKES_LIMITS = re.compile(r"\\(?:sum|prod|i?int|oint|lim|max|min|sup|inf|cup|cap) ")
_ATOM = re.compile(r"[^\\]|\d+|\\[a-zA-Z]+ ")
_NEEDLESS_SPACE = re.compile(r"(\\[a-zA-Z]+) (?![a-zA-Z])")


def to_tex(math: LexborNode) -> str:
    tex = _NEEDED_PLUS.sub("+", _NEEDED_TIMES.sub(r"\\cdot ", _tex(math, 0)))
    return _NEEDLESS_SPACE.sub(r"\1", _INVISIBLE.sub("", tex)).strip()


def _tex(node: LexborNode, depth: int) -> str:
    tag = (node.tag or "").rpartition(":")[2]
    if tag in ("annotation", "annotation-xml", "mphantom"):
        return ""
    children = [child for child in node.iter() if child.is_element_node]
    if depth <= _MAX_DEPTH and (content := _content(node, tag, children, depth)) is not None:
        return content
    if tag in ("mi", "mn", "mo", "mtext", "ms") or not children or depth > _MAX_DEPTH:
        return _token(node, tag)
    parts = [_tex(child, depth + 1) for child in children]
    match tag, parts:
        case "mfrac", [above, below]:
            if re.fullmatch(r"0[a-z]*", node.attrs.sget("linethickness")):
                return f"{{{above} \\atop {below}}}"
            return f"\\frac{{{above}}}{{{below}}}"
        case "msqrt", _:
            return f"\\sqrt{{{''.join(parts)}}}"
        case "menclose", _:
            kind = node.attrs.sget("notation", "longdiv")
            command = _ENCLOSURES.get(kind, f"enclose{{{kind}}}")
            return f"\\{command}{{{''.join(parts)}}}"
        case "mroot", [base, index]:
            return f"\\sqrt[{index}]{{{base}}}"
        case (("mover" | "munder"), [base, mark]) if not _TAKES_LIMITS.fullmatch(base):
            if accent := (_OVER if tag == "mover" else _UNDER).get(children[1].text(strip=True)):
                return f"\\{accent}{{{base}}}"
            return f"\\{tag[1:]}set{{{mark}}}{{{base}}}"
        case (("msup" | "mover"), [base, above]):
            return _base(base) + _scripts("", above)
        case (("msub" | "munder"), [base, below]):
            return _base(base) + _scripts(below, "")
        case (("msubsup" | "munderover"), [base, below, above]):
            return _base(base) + _scripts(below, above)
        case "mmultiscripts", [base, *rest]:
            split = next((at for at, child in enumerate(children[1:]) if child.tag == "mprescripts"), len(rest))
            after, before = (
                "{}".join(map(_scripts, side[::2], side[1::2])) for side in (rest[:split], rest[split + 1 :])
            )
            return (before and "{}" + before) + _base(base) + after
        case "mfenced", _:
            opening, closing = node.attrs.sget("open", "("), node.attrs.sget("close", ")")
            inside = node.attrs.sget("separators", ",").strip()[:1].join(parts)
            return opening.translate(_SYMBOLS) + inside + closing.translate(_SYMBOLS)
        case "mtable", _:
            return "\\begin{matrix}" + " \\\\ ".join(parts) + "\\end{matrix}"
        case (("mtr" | "mlabeledtr"), _):
            return " & ".join(parts)
        case (("semantics" | "maction"), _):
            return parts[0]
    return "".join(parts)


def _content(node: LexborNode, tag: str, children: list[LexborNode], depth: int) -> str | None:
    """Content MathML, which names operations. One without a usual sign is written as a function of that name."""
    if tag == "cn" and children:
        between = {"rational": "/", "e-notation": "e"}.get(node.attrs.sget("type"), ",")
        return between.join(node.text(separator=" ").split())
    if tag in ("pi", "infinity", "exponentiale", "imaginaryi"):
        return {"pi": "\\pi ", "infinity": "\\infty ", "exponentiale": "e", "imaginaryi": "i"}[tag]
    if tag in ("set", "list", "vector", "interval", "matrix", "matrixrow", "piecewise", "piece", "lambda"):
        return f"\\operatorname{{{tag}}}({','.join(_tex(child, depth + 1) for child in children)})"
    if tag not in ("apply", "reln") or not children:
        return None
    head, *operands = children
    name = (head.tag or "").rpartition(":")[2]
    if name in ("ci", "csymbol", "apply", "fn"):
        name = _tex(head, depth + 1)
    parts = [_tex(each, depth + 1) for each in operands]
    grouped = [
        f"({part})" if part[:1] == "-" or (each.tag == tag and name not in _RELATIONS) else part
        for each, part in zip(operands, parts, strict=True)
    ]
    match name, parts:
        case "minus", [_]:
            return f"-{grouped[0]}"
        case "divide", [above, below]:
            return f"\\frac{{{above}}}{{{below}}}"
        case "power", [_, above]:
            return _base(grouped[0]) + _scripts("", above)
        case "root", [*index, base]:
            return "\\sqrt" + "".join(f"[{each}]" for each in index) + f"{{{base}}}"
    if name in _INFIX:
        return _INFIX[name].join(grouped)
    return (f"\\operatorname{{{name}}}" if name.isalpha() and name[1:] else name) + f"({','.join(parts)})"


def _token(node: LexborNode, tag: str) -> str:
    text = node.text()
    if tag in ("mtext", "ms") and text.strip():
        return f"\\text{{{text.translate(_ESCAPES)}}}"
    if tag in ("mspace", "mtext"):
        return "\\, "
    text = text.strip()
    if text in _FUNCTIONS:
        return f"\\{text} "
    font = _FONTS.get(node.attrs.sget("mathvariant"), "mathrm" if len(text) > 1 and text.isalpha() else "")
    text = text.translate(_SYMBOLS)
    return f"\\{font}{{{text}}}" if font else text


def _base(tex: str) -> str:
    return tex if not tex or _ATOM.fullmatch(tex) else f"{{{tex}}}"


def _scripts(below: str, above: str) -> str:
    return "".join(sign + (tex if len(tex) == 1 else f"{{{tex}}}") for sign, tex in (("_", below), ("^", above)) if tex)
