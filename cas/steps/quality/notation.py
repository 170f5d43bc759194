"""Code, formulas and tables, which the tests of prose would misjudge."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

_SUFFIXES = frozenset(
    "py pyi pyx js mjs cjs jsx ts tsx java kt scala groovy c h cc cpp cxx hpp cu cs go rs rb php swift m mm pl"
    " pm lua r jl hs ml ex exs erl clj lisp el scm dart zig nim f f90 asm s v sv vhd sol sh bash zsh ps1 bat sql"
    " ipynb lean css scss less vue json yaml yml toml ini cfg xml proto tf cmake mk gradle makefile dockerfile".split()
)
_STATEMENT = re.compile(
    r"""(?x)
      (?:def|fn|func|function|fun|sub)\ [\w.$(].*[({]
    | (?:class|struct|enum|interface|impl|trait|module|namespace)\ [\w.]+(?:\ ?[(<:{].*)?$
    | import\ [\w.]+(?:,\ [\w.]+)*(?:\ as\ \w+)?;?$ | from\ [\w.]+\ import\  | import\ [({"'*] | package\ [\w.]+;?$
    | \#(?:include|define|ifn?def|pragma|!) | <\?(?:php|xml) | </?\w[^<>]*>$ | @[\w.]+\(
    | (?:(?:const|let|var|val|local|export|static)\ )*[$A-Za-z_][\w.$\[\]'"]+(?::\ [^=]+)?\ ?(?:[-+*|:]?=|<-)\ ?[^\s=]
    | (?:if|elif|for|while|with|else|try|except)\b(?:.*[=(_\[.].*)?:$
    | [\w.$:>-]+\(.*[(),]$ | "[^"]+":\ ?[\["{\dtfn]
    | (?:SELECT|FROM|WHERE|INSERT\ INTO|CREATE\ \w+|(?:GROUP|ORDER)\ BY|(?:LEFT\ |INNER\ )?JOIN)\ .*[a-z*]
    | (?:const|let|var|my|our|export|use|using|extern|typedef)\ .*(?:\ =\ |;$) | \#\s+(?:include\ [<"]|define\ [A-Z_])
    | (?:FROM|RUN|COPY|ADD|WORKDIR|EXPOSE|ENV|ARG|CMD|ENTRYPOINT|USER)\ [^A-Z\s]
    | [a-z]{2,7}\s+[%$]?(?:[er]?[a-d]x|[er][sd]i|[er][sb]p|[rxwtav]\d\d?)(?:,.*)?$ | \.(?:text|data|globa?l|section)\b
    | section\ \.\w | module\ [A-Z][\w.]*\ .*where$ | import\ (?:qualified\ )?[A-Z][\w.]*\ (?:\(|as\ )
    | [a-z]\w*(?:\ (?:\w{1,3}|\([^()]*\)|\[\]))+\ =\  | (?:theorem|lemma)\ \w+\ .*:=
    | select\ .*[,*(] | (?:group|order)\ by\ \w | where\ \S+\ [=<>]
    | \((?:def\w*|let\*?|if|cond|ns)\ .*[(\[] | \w+\ ::\ \w
    | [a-z]\w*(?:\ \w{1,3})+\ =\  | (?:end|fi|done|esac|[)\]}]+[;,]?)$ | return\b[^.]*$
    | .*(?:[{\[(]|(?:[=_]|\w\().*;|[^a-z]\);|:\ \S+;)$
    """
).match
OPENINGS = (
    "/*",
    "//",
    "#",
    '"""',
    "'''",
    "<?",
    "{",
    "(",
    "--",
    "SELECT ",
    "FROM ",
    "module ",
    "section .",
    ".text",
    ".glob",
    ".section",
    "select ",
    "CREATE ",
    "def ",
    "import ",
    "from ",
    "package ",
    "use ",
    "'use ",
    '"use ',
)
_SETTING = re.compile(r" {2,}(?:- )?[a-z][\w-]*:(?: \S+| [^A-Z].{0,30})?$").match  # as in YAML
_PLAIN_WORDS = re.compile(r"(?:[^\W\d_]+[,.;]? ){6}").match
_COMMENTS = ("#", "//", "*", "--", ";", "%")
_OPENS = re.compile(r"\"\"\"|'''|/\*(?![\w./])|=(?<!.=)(?:head\d|pod|item|over|encoding)\b").search
_CLOSINGS = {'"""': '"""', "'''": "'''", "/*": "*/"}
_TEX = re.compile(
    r"(?s)\$\$.{1,2000}?\$\$|\\\[.{1,2000}?\\\]|\\\(.{1,500}?\\\)|\\begin\{(equation|align|gather|\w?matrix)\*?\}.{1,4000}?\\end\{\1\*?\}"
    r"|\$(?![\s\d.,]+[a-z ]{4})[^$\n]{1,300}(?<! )\$(?!\d)"
).subn
_RELATION = re.compile(r"[\w)\]}|!'] ?[=<>≤≥≠≈≡∈⊂⊆→⇒] ?[-−\w(\[{\\|√∑∫±]").search
_LONG_WORDS = re.compile(r"(?<![\\\w])[^\W\d_]{4,}").findall
MARKS = "={}<>_$\\^"
_MARK_BYTES = MARKS.encode()
_READ = 20_000  # characters
_INTRODUCTION = 300  # characters of prose before any statement, which no program has
_ENOUGH = 12  # statements before any prose


class Parts(NamedTuple):
    prose: str
    notation: str  # code and formulas; the rows of tables are in neither


def may_be_in(sample: str) -> bool:
    """Whether a sample has the marks of code or formulas, which most prose has not."""
    data = sample.encode("utf-8", "replace")
    marks = len(data) - len(data.translate(None, _MARK_BYTES))
    return 150 * marks > len(sample) or ("`" in sample and "```" in sample) or "\n    " in sample


def named_as_code(metadata: Mapping[str, Any]) -> bool:
    """Whether a whole file, or a row from a repository, has a name like a program's. Other paths may be a shard's."""
    path = metadata.get("path") or metadata.get("max_stars_repo_path")
    if type(path) is not str or _suffix(path) not in _SUFFIXES:
        return False
    return len(metadata) == 1 or any("repo" in name for name in metadata)


def _suffix(path: str) -> str:
    name = path.rpartition("/")[2].lower()
    return name.rpartition(".")[2] if "." in name or name.endswith("file") else ""


def is_code(text: str) -> bool:
    """Whether a text is a program, and not prose that quotes one. Its comments do not count either way."""
    if text.startswith("#!/"):
        return True
    statements = lines = prose = size = 0
    for line in _without_long_comments(text):
        if not (bare := line.strip()):
            continue
        if bare.startswith("```"):
            return False
        if len(bare) < 300 and (_STATEMENT(bare) or _SETTING(line)):
            statements += 1
        elif bare.startswith(_COMMENTS):
            continue
        elif len(bare) >= 300 and 30 * (bare.count(";") + bare.count("{") + bare.count("=")) > len(bare):
            statements += 2  # minified
        elif _is_prose(line, bare):
            prose += len(bare)
            if prose > (0.15 * min(len(text), _READ) if statements else _INTRODUCTION):
                return False
        lines, size = lines + 1, size + len(bare)
        if statements >= _ENOUGH and not prose:
            return True
    return statements >= max(2 if lines > 1 else 1, 0.1 * lines) and prose < 0.15 * size


def _is_prose(line: str, bare: str) -> bool:
    if line[0].isspace():
        return _PLAIN_WORDS(bare) is not None
    return not bare.endswith("\\") and (bare.count(" ") > 3 or not bare.isascii())


def _without_long_comments(text: str) -> Iterator[str]:
    """The first lines of a text, but for those inside a docstring or a block comment."""
    closing = ""
    for line in text[:_READ].split("\n"):
        if closing:
            closing = "" if closing in line else closing
        elif opened := _OPENS(line):
            closing = _CLOSINGS.get(opened[0], "=cut")
            closing = "" if closing in line[opened.end() :] else closing
            yield line[: opened.start()]
        else:
            yield line


def parts_of(text: str, enough: int | None = None) -> Parts:
    """It stops once it has `enough` characters of prose."""
    room = enough or len(text)
    prose: list[str] = []
    notation: list[str] = []

    def set_aside(formula: re.Match[str]) -> str:
        notation.append(formula[0])
        return ""

    fenced = in_code = False
    for line in (_TEX(set_aside, text)[0] if "$" in text or "\\" in text else text).split("\n"):
        bare = line.strip()
        if bare.startswith("```"):
            fenced = not fenced
        elif not fenced and (bare[:1] == bare[-1:] == "|" or "│" in bare or "───" in bare):
            continue
        elif bare:
            in_code = fenced or (len(bare) < 200 and ((in_code and line[0].isspace()) or _is_notation(bare)))
            (notation if in_code else prose).append(line)
            if not in_code and (room := room - len(line)) < 0:
                break
    return Parts("\n".join(prose), "\n".join(notation))


def _is_notation(line: str) -> bool:
    if line.endswith(".") and "=" not in line:
        return False
    return bool(_STATEMENT(line) or (_RELATION(line) and 3 * sum(map(len, _LONG_WORDS(line))) < len(line)))
