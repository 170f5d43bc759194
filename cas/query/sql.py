"""`query`: SQL over the documents of a dataset or a snapshot."""

from itertools import count
from typing import TYPE_CHECKING

from cas.core.errors import InputError
from cas.query.listing import Listing, listed, new_parquet
from cas.snapshots.selection import run_query
from cas.store.store import PathLike, Store, outliving_erasures

if TYPE_CHECKING:
    from pyarrow import Table


@outliving_erasures
def sql(store: Store, query: str, snapshot: str | None = None, *, dataset: str = "main") -> "Table":
    """Answer one SELECT over the table `documents`. A column's name that repeats gets a number."""
    table, names = run_query(*listed(store.view(), snapshot, dataset), query), list[str]()
    for name in table.column_names:
        names.append(next(each for n in count() if (each := f"{name}_{n}" if n else name) not in names))
    return table.rename_columns(names)


@outliving_erasures
def write_sql(
    store: Store, query: str, path: PathLike, snapshot: str | None = None, *, dataset: str = "main"
) -> Listing:
    """Write the answer to a new Parquet file that only its owner can read."""
    import pyarrow.parquet as pq

    with new_parquet(path) as draft:
        table = sql(store, query, snapshot, dataset=dataset)
        try:
            pq.write_table(table, draft, compression="zstd")
        except NotImplementedError as error:
            raise InputError(f"cannot write {path}: cast to TEXT the column that Parquet lacks ({error})") from None
    return Listing(str(path), table.num_rows)
