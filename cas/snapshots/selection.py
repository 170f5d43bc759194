"""SQL over the table `documents`: a query gives a table, and an expression gives a set.

DuckDB is handed Arrow columns in memory, and can reach nothing else: no file, extension, network or Python variable.
"""

import json
import re
from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import duckdb
import pyarrow as pa

from cas.core.errors import InputError
from cas.core.names import COLUMNS
from cas.core.sets import Members
from cas.parallel.pool import Jobs
from cas.recipes.links import addresses_of
from cas.rights.settings import DEFAULT_PURPOSE
from cas.snapshots.table import META, Path, Table, documents_table, fold
from cas.store.view import View

_SEALED: dict[str, Any] = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "temp_directory": "",  # rows that spilled to a disk would be out of an erasure's reach
}
_SETTINGS = "SET TimeZone = 'UTC'; SET enable_progress_bar = false; SET lock_configuration = true"
_ADDRESS = "#address"
# These use columns without naming them.
_IMPLICIT = ("STAR", "POSITIONAL_REFERENCE", "SHOW_REF", "PIVOT", "TABLE_FUNCTION", "NATURAL")
_LISTED_KEYS = 100
_CHANGING = r"(?:random|\w*uuid\w*|now|today)\s*\(|current_(?:date|time\w*)\b|using\s+sample\b|tablesample\b"

_Node = dict[str, Any]


def _nodes(tree: Any, parent: _Node) -> Iterator[tuple[_Node, _Node]]:
    """Each node of DuckDB's parse tree, with its parent."""
    if isinstance(tree, dict):
        yield tree, parent
        tree, parent = list(tree.values()), tree
    for branch in tree if isinstance(tree, list) else ():
        yield from _nodes(branch, parent)


def _uses(tree: _Node) -> tuple[set[Path], set[Path]]:
    """The columns that a query may read, and those that it names without a cast."""
    nodes = list(_nodes(tree, {}))
    tables = fold(node["alias"] or node["table_name"] for node, _ in nodes if node.get("type") == "BASE_TABLE")
    wanted, uncast = set[Path](), set[Path]()
    for node, parent in nodes:
        if any(node.get(key) in _IMPLICIT for key in ("type", "ref_type")) or node.get("column_name_alias"):
            wanted.add(())
        wanted.update((name,) for name in fold(node.get("using_columns", ())))
        if node.get("type") == "COLUMN_REF":
            names = fold(node["column_names"])
            # The table's name may come before a column's, and alone it means the whole row.
            paths = {names[start:] for start in range(len(names) + (names[-1] in tables and META not in names[:-1]))}
            paths = {path for path in paths if META not in names[: len(names) - len(path)]}
            wanted |= paths
            uncast |= set() if parent.get("class") == "CAST" else paths
        elif node.get("type") == "ARRAY_EXTRACT" and parent.get("class") != "CAST":
            uncast.add(_bracketed(node))
    return wanted, uncast


def _bracketed(node: _Node) -> Path:
    """The column that `meta['a']['b']` names."""
    if node.get("type") != "ARRAY_EXTRACT":
        names = fold(node.get("column_names", ()))
        return names[names.index(META) :] if META in names else ()
    whole, key = node["children"]
    texts = [
        value for part, _ in _nodes(key, {}) for name in ("value", "text") if isinstance(value := part.get(name), str)
    ]
    return (*_bracketed(whole), *fold(texts[-1:]))


def _written(path: Path) -> str:
    return ".".join(name if name.isidentifier() else '"' + name.replace('"', '""') + '"' for name in path)


def _known(table: Table) -> str:
    names = [name for name in COLUMNS if name != META] + [_written((name,)) for name in table.scores]
    names += map(_written, table.keys[:_LISTED_KEYS])
    more = len(table.keys) - _LISTED_KEYS
    return f"The columns are {', '.join(names)}" + (f" and {more:,} more" if more > 0 else "")


def _refuse_mixed(table: Table, uncast: set[Path], what: str) -> None:
    for path, counts in table.mixed.items():
        if any(each[: len(path)] == path for each in uncast):
            name, kinds = _written(path), ", ".join(f"{kind} in {count:,}" for kind, count in sorted(counts.items()))
            raise InputError(
                f"{what}: {name} has values of mixed types ({kinds}). Say which you mean, as in"
                f" TRY_CAST({name} AS DOUBLE) or CAST({name} AS TEXT)"
            )


def _said(error: Exception) -> str:
    """DuckDB's words, without its guesses among the few columns that it was given, or its copy of the query."""
    return re.split(r"\n+(?:Candidate (?:bindings|Entries)|LINE \d+:)", str(error))[0].strip()


@contextmanager
def _explained(what: str) -> Iterator[None]:
    try:
        yield
    except duckdb.PermissionException:
        raise InputError(f"{what} can read only the table documents, and no file, extension or URL") from None
    except (duckdb.Error, pa.ArrowException) as error:
        raise InputError(f"{what}: {_said(error)}") from None
    except RecursionError:
        raise InputError(f"{what} is nested too deeply: simplify it") from None


def _require_text(text: str, what: str) -> None:
    if not text.strip():
        raise InputError(f"{what} is empty: write SQL, over columns such as {', '.join(COLUMNS[:5])}")
    if re.search("[\0\ud800-\udfff]", text):
        raise InputError(f"{what} has a null character or bytes that are not UTF-8: take them out")


def _answer(view: View, members: Members, query: str, what: str, purpose: str, jobs: Jobs) -> Any:
    with _explained(what), duckdb.connect(config=_SEALED) as connection:
        connection.execute(_SETTINGS)
        if [each.type for each in connection.extract_statements(query)] != [duckdb.StatementType.SELECT]:
            raise InputError(f"{what} must be one SELECT, such as SELECT count(*) FROM documents")
        # A parameter would make DuckDB import pandas, so the query is quoted.
        quoted = query.replace("'", "''")
        ((tree,),) = connection.execute(f"SELECT json_serialize_sql('{quoted}')").fetchall()
        wanted, uncast = _uses(json.loads(tree))
        table = documents_table(view, members, wanted or {("size",)}, purpose, jobs)
        _refuse_mixed(table, uncast, what)
        addresses = pa.Array.from_buffers(pa.uint64(), len(members), [None, pa.py_buffer(addresses_of(members))])
        connection.register("documents", pa.table(table.columns or {_ADDRESS: addresses}))
        connection.register(_ADDRESS, pa.table({**table.columns, _ADDRESS: addresses}))
        try:
            return connection.sql(query).to_arrow_table()
        except duckdb.BinderException as error:
            said = _said(error)
            if unknown := [path for path in wanted if path[:1] == (META,) and path[1:] and path not in table.keys]:
                said = f"there is no column {_written(min(unknown))}"
            raise InputError(f"{what}: {said}\n{_known(table)}") from None


def run_query(view: View, members: Members, query: str) -> Any:
    """The answer, as an Arrow table, when `documents` has a row for each of these records."""
    _require_text(query, "the query")
    return _answer(view, members - view.erased, query, "the query", DEFAULT_PURPOSE, None)


def check_expression(where: str, what: str) -> None:
    _require_text(where, what)
    with _explained(what):
        duckdb.SQLExpression(where)  # refuses anything but one expression


def check_repeatable(where: str) -> None:
    """A recipe's expression is evaluated again at every run, so it must give the same answer."""
    check_expression(where, "--where")
    if "[erased]" in where:
        raise InputError(
            "--where holds [erased], which an erasure left: write what should stand there, or leave it out"
        )
    code = re.sub(r"'[^']*'|\"[^\"]*\"", "", where)
    if found := re.search(rf"(?i)(?<![\w.])(?:{_CHANGING})", code):
        raise InputError(
            f"--where: {found[0].strip('( ')} would give another answer at each run. For a sample write"
            " hash(id) % 100 < 10, and for a date write the date"
        )


def matching(
    view: View, members: Members, where: str, purpose: str = DEFAULT_PURPOSE, jobs: Jobs = None, what: str = "--where"
) -> Members:
    """Those of these records for which an expression is true. `what` names the expression in an error."""
    check_expression(where, what)
    query = f'SELECT "{_ADDRESS}" FROM "{_ADDRESS}" AS documents WHERE (\n{where}\n)'
    found = array("Q")
    for chunk in _answer(view, members - view.erased, query, what, purpose, jobs).column(0).chunks:
        found.frombytes(chunk.buffers()[1][8 * chunk.offset : 8 * (chunk.offset + len(chunk))])
    return Members(found) & members
