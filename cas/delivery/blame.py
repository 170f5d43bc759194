"""`blame`: the documents behind a range of a token file."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from cas.core import refs
from cas.core.encoding import MALFORMED
from cas.core.errors import InputError
from cas.core.sets import Members
from cas.query.places import Place, Places, tokens_in
from cas.query.show import Describer
from cas.rights.forms import read_limited
from cas.store.storage import Location, digest_of, locate
from cas.store.store import PathLike, Store, outliving_erasures
from cas.store.view import View

_LARGEST_MANIFEST = 256 << 20
_INDEXES = {".idx": ".bin", ".ds.index": ".ds", ".ds.metadata": ".ds"}


@dataclass
class BlamedDocument:
    """Of an erased one, only the id and the place are known."""

    id: str
    url: str | None
    source: str | None
    license: str | None
    file: str
    start: int  # its whole range in the file, in tokens
    end: int
    erased: bool
    reasons: list[str]  # why it is withheld today


@dataclass
class Blamed:
    export: str
    snapshot: str
    documents: list[BlamedDocument]


def blamed_documents(view: View, places: Iterable[Place]) -> list[BlamedDocument]:
    places = list(places)
    members = Members(place.at for place in places)
    erased, records = members & view.erased, dict(view.records(members))
    ids = dict(zip(erased, view.ids(erased), strict=True))
    groups = Describer(view, members - erased).groups() if records else ()
    common, found = {at: shared for shared, group in groups for at in group}, []
    for at, file, start, end in places:
        if entry := records.get(at):
            said = entry.id.hex(), entry.record.get("url"), common[at].source, common[at].license
            found.append(BlamedDocument(*said, file, start, end, False, [*common[at].reasons]))
        else:
            found.append(BlamedDocument(ids[at].hex(), None, None, None, file, start, end, True, ["erased"]))
    return found


def _token_shards(view: View, names: Iterable[str]) -> Iterator[tuple[str, refs.ShardEntry, int]]:
    """Each token file of these exports, with its size in bytes."""
    for name in names:
        if (entry := view.ref(refs.EXPORT / name)) and "tokenizer" in entry:
            yield from ((name, shard, tokens_in(shard) * entry["tokenizer"]["width"]) for shard in entry["shards"])


def _base_name(name: str) -> str:
    return name.rpartition("/")[2]


def _beside(path: Location) -> Iterator[str]:
    """The exports that the manifests in a file's folder, and in the one above, name."""
    for up in (1, 2):
        with suppress(OSError, InputError, *MALFORMED):
            beside = locate(f"{str(path).rsplit('/', up)[0]}/manifest.json")
            yield (
                str(json.loads(read_limited(beside, _LARGEST_MANIFEST, "the manifest"))["export"])
                if beside.is_file()
                else ""
            )


def find_token_file(view: View, file: PathLike, export: str | None = None) -> tuple[str, str]:
    """The export that wrote a token file, and the file's name there. Its index, or Megatron's prefix, names it too.

    It is known by its digest. If several exports have that file, the manifest beside it says which.
    """
    given = str(locate(file))
    given = next((given.removesuffix(end) + own for end, own in _INDEXES.items() if given.endswith(end)), given)
    names = [_base_name(given), _base_name(given) + ".bin"]
    if export is not None:
        for name, shard, _ in _token_shards(view, [export]):
            if _base_name(shard["name"]) in names:
                return name, shard["name"]
        raise InputError(f"no export {export} has a token file {names[0]}: `prov log` lists the exports")
    path = next((each for each in map(locate, (given, given + ".bin")) if each.is_file()), None)
    if path is None:
        raise InputError(f"there is no file {file}: give a token file, or its name with --export ID")
    size = path.stat().st_size
    exports = [*_beside(path), *reversed(view.ref_names(refs.EXPORT))]
    alike = [each for each in _token_shards(view, exports) if each[2] == size]
    alike.sort(key=lambda each: _base_name(each[1]["name"]) != path.name)
    digest = digest_of(path) if alike else None
    for name, shard, _ in alike:
        if shard["digest"] == digest:
            return name, shard["name"]
    raise InputError(
        f"{file} is not a token file that this store exported, or it has changed: give an unchanged .bin or .ds file,"
        " or run `prov pull` if another clone exported it"
    )


def _range_of(tokens: str | tuple[int, int] | None, total: int, file: PathLike) -> tuple[int, int]:
    try:
        if isinstance(tokens, str):
            first, colon, last = (each.replace(",", "") for each in tokens.partition(":"))
            tokens = (int(first or 0), int(last or total)) if colon else (int(first), int(first) + 1)
        start, end = map(int, (0, total) if tokens is None else tokens)
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"--tokens is {tokens!r}: give a range such as 4096:8192, whose end is left out") from None
    if not 0 <= start < end <= total:
        raise InputError(
            f"{file} has {total:,} tokens, and {start}:{end} is no range of them: give one within 0:{total}"
        )
    return start, end


@outliving_erasures
def blame(
    store: Store, file: PathLike, tokens: str | tuple[int, int] | None = None, *, export: str | None = None
) -> Blamed:
    """The documents that a range of a token file holds, in order. The range is "A:B" or (A, B), without B.

    With `export`, the id of one, the file need not be at hand.
    """
    view = store.view()
    export, name = find_token_file(view, file, export)
    places = Places(view, export)
    start, end = _range_of(tokens, tokens_in(places.shards[name]), file)
    return Blamed(export, places.entry["snapshot"], blamed_documents(view, places.within(name, start, end)))
