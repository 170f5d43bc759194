"""What goes with an export's shards for people to read: the dataset card and the attribution file."""

import shutil
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from cas.audit.rows import Label, Piece
from cas.audit.shards import SUFFIXES, Form, Shape, Shard, asks_for_credit
from cas.audit.snapshots import Snapshot
from cas.core.encoding import Object
from cas.core.sets import Members
from cas.rights.gate import source_name
from cas.store.files import Location, sync_file, write_new
from cas.store.view import View

CARD, ATTRIBUTION = "README.md", "ATTRIBUTION.txt"


def _feature(name: str, shape: Shape) -> Object:
    if isinstance(shape, tuple):
        return {"name": name, "list": [_feature(key, "string") for key in shape]}
    return {"name": name, "dtype": shape}


def _literal(text: str) -> str:
    """Users' text in a Markdown table, where it must stay text."""
    return "".join(each if each.isalnum() or each in " .,-" else f"&#{ord(each)};" for each in text)


def _card(view: View, frozen: Snapshot, form: Form, counts: Mapping[Label, int], credited: bool) -> Iterator[str]:
    import yaml

    front: Object = {"pretty_name": frozen.name, "tags": ["prov"]}
    if form.format != "warc":
        shapes = {
            name: "string" if (of, form.format) == ("binary", "jsonl") else of for name, of in form.columns.items()
        }
        files = [{"split": "train", "path": f"train-*{SUFFIXES[form.format]}"}]
        front["configs"] = [{"config_name": "default", "data_files": files}]
        front["dataset_info"] = {"features": [_feature(name, shape) for name, shape in shapes.items()]}
    policy = view.object(frozen.content["policy"])["name"]
    yield f"---\n{yaml.safe_dump(front, sort_keys=False)}---\n\n# {_literal(frozen.name)}\n"
    yield f"{sum(counts.values()):,} of the {len(frozen.members):,} documents of the snapshot `{frozen.id.hex()}`,"
    yield f"admitted by the {policy} policy for {_literal(frozen.content['purpose'])}.\n"
    if frozen.is_raw(view):
        yield "**These documents were not required to pass `pii`, and may hold personal data.**\n"
    yield "| Source | Licence | Documents |\n|---|---|--:|"
    for (source, license), count in sorted(counts.items(), key=lambda item: (-item[1], repr(item[0]))):
        yield f"| {_literal(source)} | {_literal(license or 'none stated')} | {count:,} |"
    yield "\nEach document keeps its own licence." + (f" {ATTRIBUTION} holds the credits." if credited else "")
    yield "To check these files against their signed manifest: `prov check --export FOLDER --trust FINGERPRINT`."


def _credited_datasets(view: View, members: Members) -> Iterator[str]:
    for license, of in view.values("dataset_license").items():
        for source, held in view.values("source").items() if asks_for_credit(license) else ():
            if held.intersect(of & members):
                yield f"Holds data from the dataset {source_name(view, source)!r}, under {license}.\n"


def _write_attribution(path: Location, datasets: Iterable[str], shards: Iterable[Shard]) -> None:
    with path.open("xb") as file:
        file.write("".join(datasets).encode())
        file.write(b"These documents may have been changed by cleaning. Fields: id, licence, source, URL, credits.\n\n")
        for shard in shards:
            with shard.credits.open("rb") as lines:
                shutil.copyfileobj(lines, file)
        sync_file(file)


def write_companions(
    view: View,
    frozen: Snapshot,
    members: Members,
    form: Form,
    shards: Mapping[str, tuple[Piece, Shard]],
    folder: Location,
) -> dict[str, Location]:
    """The card and, if a licence asks for credit, the attribution file."""
    counts = Counter[Label]()
    for piece, _ in shards.values():
        counts.update({label: len(of) for label, of in piece.labels.items()})
    datasets = list(_credited_datasets(view, members))
    credited = bool(datasets) or any(asks_for_credit(label.license) for label in counts)
    write_new(folder / CARD, "".join(f"{line}\n" for line in _card(view, frozen, form, counts, credited)).encode())
    if credited:
        _write_attribution(folder / ATTRIBUTION, datasets, (shard for _, shard in shards.values()))
    return {name: folder / name for name in (CARD, *([ATTRIBUTION] if credited else []))}
