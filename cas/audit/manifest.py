"""What goes with an export's shards: the dataset card, the attribution file and the signed manifest."""

import json
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from cas.audit.chains import open_statement, sign_statement
from cas.audit.rows import Label, Piece
from cas.audit.shards import SUFFIXES, Form, Shape, Shard, asks_for_credit, digest_of
from cas.audit.snapshots import Snapshot, find_snapshot
from cas.core.encoding import Object, blob_id
from cas.core.errors import DamagedError
from cas.core.sets import Members
from cas.rights.forms import read_limited
from cas.rights.gate import source_name
from cas.store.files import Location, locate, sync_file, write_new
from cas.store.pool import Jobs, mapper_for
from cas.store.store import PathLike
from cas.store.view import View

CARD, ATTRIBUTION, MANIFEST, SIGNED = "README.md", "ATTRIBUTION.txt", "manifest.json", "manifest.cose"
_LARGEST = 256 << 20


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


def write_manifest(
    view: View, export: str, companions: Mapping[str, Location], folder: Location
) -> dict[str, Location]:
    """The manifest of the export that the head entered."""
    entry = view.ref(f"export/{export}") or {}
    stated = ("snapshot", "purpose", "run", "policy", "format", "documents", "withheld", "redistributable")
    manifest = {
        "export": export,
        "store": view.commits[0].hex(),
        "commit": view.head.hex(),
        "snapshot_id": find_snapshot(view, entry["snapshot"]).id.hex(),
        **{key: entry[key] for key in stated},
        "shards": [{"name": each["name"], "documents": each["documents"]} for each in entry["shards"]],
        "blake3": {each["name"]: each["digest"].hex() for each in entry["shards"]}
        | {name: digest_of(path).hex() for name, path in companions.items()},
    }
    write_new(folder / MANIFEST, _as_json(manifest))
    write_new(folder / SIGNED, sign_statement(view, "manifest", {"manifest": _as_json(manifest)}))
    return {name: folder / name for name in (MANIFEST, SIGNED)}


def _as_json(manifest: Object) -> bytes:
    return json.dumps(manifest, indent=2).encode() + b"\n"


@dataclass
class ExportChecked:
    ok: bool
    signer: str
    manifest: Object
    problems: list[str]


def check_export(folder: PathLike, *, trust: str | None = None, jobs: Jobs = None) -> ExportChecked:
    """Hold a folder against its signed manifest, with no store. Without `trust`, the user's trusted roots count."""
    root = locate(folder)
    statement = open_statement("manifest", read_limited(root / SIGNED, _LARGEST, "the manifest"), trust, "writer")
    try:
        manifest = json.loads(statement.content["manifest"])
        digests = {**manifest["blake3"], MANIFEST: blob_id(statement.content["manifest"]).hex()}
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        raise DamagedError(f"{root / SIGNED} does not hold a manifest: get it again from the exporter") from error
    present = {each.name for each in root.iterdir()} - {SIGNED}
    # Only names that the folder lists are opened, so a manifest cannot point outside it.
    listed = sorted(name for name in present if name in digests and (root / name).is_file())
    actual = dict(zip(listed, mapper_for(jobs)(digest_of, [root / name for name in listed]), strict=True))
    problems = [
        *(f"{name} is missing" for name in digests if name not in actual),
        *(f"{name} has changed" for name, digest in actual.items() if digest.hex() != digests[name]),
        *(f"{name} is not in the manifest" for name in sorted(present - digests.keys()) if not name.startswith(".")),
    ]
    return ExportChecked(not problems, statement.name, manifest, problems)
