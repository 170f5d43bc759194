"""`ls` as a Parquet file, for SQL."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from cas.core.errors import InputError
from cas.query.show import listed
from cas.store.output_files import check_output
from cas.store.storage.disk import unique_name
from cas.store.store import PathLike, Store
from cas.store.view import members_of

_ROW_GROUP = 1 << 17


@dataclass
class Listing:
    file: str
    records: int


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


def write_listing(
    store: Store,
    path: PathLike,
    snapshot: str | None = None,
    *,
    dataset: str = "main",
    all: bool = False,
    where: str | None = None,
) -> Listing:
    """One row a record, as `ls` gives them, in a new file that only its owner can read."""
    import pyarrow.parquet as pq

    from cas.query.listing_rows import SCHEMA, table_of  # loads Arrow

    with new_parquet(path) as draft:
        view, members = listed(store.view(), snapshot, dataset, everything=all, where=where)
        with pq.ParquetWriter(draft, SCHEMA, compression="zstd") as writer:
            for parts in view.parts(members, _ROW_GROUP):
                writer.write_table(table_of(view, members_of(parts)))
    return Listing(str(Path(path)), len(members))
