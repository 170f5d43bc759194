"""The rows of `ls -o`, from the cached columns and the sets."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from cas.core.encoding import Object
from cas.core.ids import ObjectId
from cas.core.records import Origin
from cas.core.sets import Members, address, by_segment, lift
from cas.query.show import Describer
from cas.recipes.links import addresses_of
from cas.snapshots.table import spread
from cas.store.columns import FIXED, Column, read_columns, whole
from cas.store.naming import Name, names_of
from cas.store.view import View

_TEXT = "id kind url path row body type source vantage collector robots tdm license commit role reason survivor".split()


_STEP = pa.struct([(name, pa.string()) for name in ("name", "version")])
_FINDING = pa.struct([(name, pa.string()) for name in ("signal", "value", "basis")])
SCHEMA = pa.schema(
    {
        **dict.fromkeys(_TEXT, pa.string()),
        "fetched_at": pa.timestamp("us", "UTC"),
        **dict.fromkeys(("status", "size"), pa.int64()),
        "eligible": pa.bool_(),
        **dict.fromkeys(("reasons", "parents", "snapshots", "failed"), pa.list_(pa.string())),
        "step": _STEP,
        "findings": pa.list_(_FINDING),
    }
)
_CACHED = {Column((name,)) for name in FIXED if name in (*SCHEMA.names, "origin")}


def _shared(view: View, members: Members) -> Iterator[tuple[Object, Members]]:
    """The values that do not come from the records themselves, each with the records that have them."""
    evidence = view.found("role")
    for common, group in Describer(view, members).groups():
        values = common._asdict() | {name: common.origin.get(name) for name in ("vantage", "collector")}
        for reasons, of in ((common.reasons, group - evidence), ([*common.reasons, "evidence"], group & evidence)):
            yield values | {"reasons": reasons, "eligible": not reasons}, of


def _steps(view: View, origins: Any) -> Any:
    distinct = origins.unique()
    stated = (view.object(ObjectId[Origin].fromhex(each)) for each in distinct.to_pylist())
    steps = [{"name": each["step"], "version": each["version"]} if "step" in each else None for each in stated]
    return pa.array(steps, _STEP).take(pc.index_in(origins, distinct))


def table_of(view: View, members: Members) -> Any:
    reads, addresses = read_columns(view, members, _CACHED.__contains__, Members()), addresses_of(members)
    columns = {column.path[0]: whole(reads, column) for column in _CACHED}
    columns["step"] = _steps(view, columns.pop("origin"))
    commits = ((view.commit_of(address(number)).hex(), lift(number, of)) for number, of in by_segment(members))
    columns["commit"] = spread(addresses, pa.string(), commits)
    if names := names_of(view, members):
        for key, values in zip(Name._fields, zip(*(names.get(at, Name()) for at in members), strict=True), strict=True):
            columns[key] = pa.array(values, pa.string())
    else:
        columns |= dict.fromkeys(Name._fields, pa.nulls(len(members), pa.string()))
    shared = list(_shared(view, members))
    for field in SCHEMA:
        if field.name not in columns:
            columns[field.name] = spread(addresses, field.type, ((each[field.name], of) for each, of in shared))
    return pa.table(columns, SCHEMA)
