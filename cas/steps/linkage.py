"""`link`: the linkage test on a dataset or snapshot, and the record that it was made."""

import csv
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import orjson

from cas.core import refs
from cas.core.errors import InputError
from cas.parallel.pool import Jobs
from cas.rights.gate import decide
from cas.rights.settings import DEFAULT_PURPOSE
from cas.rights.stand_ins import membership
from cas.steps.engine.passes import open_to_steps
from cas.steps.engine.tasks import as_document
from cas.steps.pii import reidentify
from cas.store.erased_meanwhile import map_parts
from cas.store.store import PathLike, Store
from cas.store.view import Part, read_parts


@dataclass
class Linked:
    ok: bool  # nobody was singled out
    commit: str
    documents: int
    rows: int
    singled_out: int
    matches: list[dict[str, Any]]  # each with `document`, `row` and `fields`; never stored


def link(
    store: Store,
    table: PathLike,
    *,
    snapshot: str | None = None,
    dataset: str = "main",
    purpose: str = DEFAULT_PURPOSE,
    jobs: Jobs = None,
) -> Linked:
    """Find the texts whose quasi-identifiers fit exactly one row of a table, and commit the counts."""
    view = store.writable_view()
    if snapshot is None:
        view = view.within(dataset)
        members = open_to_steps(view, decide(view, membership(view, dataset, purpose).members, purpose=purpose))
    elif snapshot in view.ref_names(refs.SNAPSHOT):
        members = view.members("snapshot", snapshot) - view.members("store", "removed") - view.erased
    else:
        raise InputError(f"there is no snapshot {snapshot!r}: `prov status` lists them")
    members &= view.found("format", "text")
    if not members:
        raise InputError(f"{snapshot or dataset} has no eligible text to test: `prov status` says what to do next")
    view.folder.require_bodies()
    rows = 0

    def people() -> Iterator[dict[str, Any]]:
        nonlocal rows
        for row in _rows(Path(table)):
            rows += 1
            yield row

    found = map_parts(view, partial(_matches, reidentify.people_in(people())), members, jobs)
    matches = [match for some in found for match in some]
    of = "snapshot" if snapshot else "dataset"
    tested = refs.Linkage(of=of, head=view.head, documents=len(members), rows=rows, singled_out=len(matches))
    with store.transaction() as transaction:
        transaction.set_ref(refs.LINKAGE / (snapshot or dataset), tested)
        commit = transaction.commit("link", f"Test {snapshot or dataset} for linkage: {len(matches):,} singled out")
    return Linked(not matches, commit.hex(), len(members), rows, len(matches), [match._asdict() for match in matches])


def _matches(people: reidentify.People, parts: list[Part]) -> list[reidentify.Match]:
    return reidentify.link((as_document(segment, entry) for _, entry, segment in read_parts(parts)), people)


def _rows(path: Path) -> Iterator[dict[str, Any]]:
    """Text formats are read as text: a guessed type would cost a postcode its leading zero."""

    suffix = path.suffix.lower()
    try:
        if suffix == ".parquet":
            from pyarrow.parquet import ParquetFile

            with ParquetFile(path) as parquet:
                for batch in parquet.iter_batches():
                    yield from batch.to_pylist()
        elif suffix in (".csv", ".tsv", ".jsonl"):
            with path.open(encoding="utf-8-sig", newline="") as file:
                if suffix == ".jsonl":
                    yield from ({**orjson.loads(line)} for line in file if line.strip())
                else:
                    yield from csv.DictReader(file, dialect="excel" if suffix == ".csv" else "excel-tab")
        else:
            raise ValueError("its name has an unknown ending")
    except (OSError, ValueError, TypeError, csv.Error) as error:
        raise InputError(f"cannot read {path} ({error}): give a .parquet, or a UTF-8 .csv, .tsv or .jsonl") from error
