"""`ls`: the records of a dataset or a snapshot, one by one or as a Parquet file."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from cas.core.errors import InputError
from cas.core.sets import Members
from cas.query.show import Shown, describe
from cas.rights.settings import DEFAULT_PURPOSE
from cas.rights.stand_ins import membership
from cas.snapshots.snapshot import find_snapshot
from cas.store import graph
from cas.store.erased_meanwhile import in_order
from cas.store.output_files import check_output
from cas.store.storage.disk import unique_name
from cas.store.store import PathLike, Store, outliving_erasures
from cas.store.view import View, members_of

_ROW_GROUP = 1 << 17


@dataclass
class Listing:
    file: str
    records: int


def listed(
    view: View,
    snapshot: str | None = None,
    dataset: str = "main",
    *,
    everything: bool = False,
    where: str | None = None,
    group: str | None = None,
) -> tuple[View, Members]:
    """The records, and the view that has their dataset's or snapshot's labels."""
    if group is not None:
        from cas.query.groups import named  # a plain listing needs none of what this loads

        if everything:
            raise InputError("give --all or --group, not both")
        owner = dataset if snapshot is None else find_snapshot(view, snapshot)
        members, view = named(view, owner, group), view.within(owner) if isinstance(owner, str) else owner.within(view)
    elif snapshot is None:
        members = view.everything() if everything else membership(view, dataset, DEFAULT_PURPOSE).members
        view = view.within(dataset)
    else:
        frozen = find_snapshot(view, snapshot)
        members, view = (
            graph.with_ancestors(view, frozen.members) if everything else frozen.members,
            frozen.within(view),
        )
    if where is None:
        return view, members - view.erased
    from cas.snapshots.selection import matching  # loads DuckDB

    return view, matching(view, members - view.erased, where)


@outliving_erasures
def ls(
    store: Store,
    snapshot: str | None = None,
    *,
    dataset: str = "main",
    all: bool = False,
    where: str | None = None,
    group: str | None = None,
) -> Iterator[Shown]:
    """The members of a dataset or snapshot. With `all`, every record, or every record behind the snapshot.

    `where` is an SQL expression that they must meet. `group` names the documents behind a count instead of the
    members, such as `step/2/dropped`.
    """
    view, members = listed(store.view(), snapshot, dataset, everything=all, where=where, group=group)
    return in_order(view, members - view.erased, partial(describe, view))


@contextmanager
def new_parquet(path: PathLike) -> Iterator[Path]:
    """A draft that only its owner can read, which takes the name `path` if the block succeeds."""
    if Path(path).suffix != ".parquet":
        raise InputError(f"cannot write {path}: give a name that ends in .parquet")
    target = check_output(path)
    draft = target.with_name(f".{unique_name()}")
    try:
        draft.touch(0o600)
        yield draft
        draft.rename(target)
    finally:
        draft.unlink(missing_ok=True)


@outliving_erasures
def write_listing(
    store: Store,
    path: PathLike,
    snapshot: str | None = None,
    *,
    dataset: str = "main",
    all: bool = False,
    where: str | None = None,
    group: str | None = None,
) -> Listing:
    """One row a record, as `ls` gives them, in a new file that only its owner can read."""
    import pyarrow.parquet as pq

    from cas.query.listing_rows import SCHEMA, table_of  # loads Arrow

    with new_parquet(path) as draft:
        view, members = listed(store.view(), snapshot, dataset, everything=all, where=where, group=group)
        with pq.ParquetWriter(draft, SCHEMA, compression="zstd") as writer:
            for parts in view.parts(members, _ROW_GROUP):
                writer.write_table(table_of(view, members_of(parts)))
    return Listing(str(Path(path)), len(members))
