"""An export's signed manifest, and checking a folder against it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NotRequired, TypedDict

from cas.core import refs
from cas.core.encoding import Object, blob_id
from cas.core.errors import DamagedError
from cas.core.schema import check
from cas.delivery.contents import Contents
from cas.delivery.export_folder import is_half_refreshed
from cas.parallel.pool import Jobs, mapper_for
from cas.rights.forms import read_limited
from cas.snapshots.snapshot import find_snapshot
from cas.store.keys.statements import open_statement, sign_statement
from cas.store.storage import Location, digest_of, listing, locate, write_new
from cas.store.store import PathLike
from cas.store.view import View

MANIFEST, SIGNED = "manifest.json", "manifest.cose"
_LARGEST = 256 << 20


class _Needed(TypedDict):
    """What is read of a manifest. The rest is for people."""

    export: str
    store: str
    blake3: dict[str, str]
    columns: NotRequired[dict[str, Literal["string", "json", "binary"] | list[str]]]


def files_of(shard: refs.ShardEntry) -> dict[str, bytes]:
    """The names and digests of a shard and the files that go with it."""
    return {shard["name"]: shard["digest"], **shard.get("beside", {})}


def _listed(shard: refs.ShardEntry) -> Object:
    listed: Object = {"name": shard["name"], "documents": shard["documents"], "slots": shard["slots"]}
    if blocks := shard.get("lengths"):
        return listed | {"tokens": sum(tokens for _, tokens in blocks), "lengths": [each.hex() for each, _ in blocks]}
    return listed


def write_manifest(view: View, export: str, contents: Contents, companions: Mapping[str, bytes]) -> dict[str, Location]:
    """Write and sign the manifest of an export, which the head commit must have recorded. `companions` are digests."""
    entry, folder = view[refs.EXPORT / export], contents.layout.folder
    stated = ("snapshot", "purpose", "run", "policy", "format", "documents", "withheld", "redistributable")
    manifest: Object = {
        "export": export,
        "store": view.commits[0].hex(),
        "commit": view.head.hex(),
        "snapshot_id": find_snapshot(view, entry["snapshot"]).id.hex(),
        **{key: entry.get(key) for key in stated},
        **{key: entry.get(key) for key in ("held_out", "tokenizer", "tokens", "replaces") if key in entry},
        "orders": {
            name: {"id": each.hex(), "seed": view.object(each)["seed"]} for name, each in entry["orders"].items()
        },
        "columns": contents.layout.columns,
        "shards": list(map(_listed, entry["shards"])),
        "blake3": {name: digest.hex() for each in entry["shards"] for name, digest in files_of(each).items()}
        | {name: digest.hex() for name, digest in companions.items()},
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


def read_manifest(root: Location, trust: str | None) -> tuple[str, Object, dict[str, str]]:
    """The signer, the manifest, and the digests of the files."""
    statement = open_statement("manifest", read_limited(root / SIGNED, _LARGEST, "the manifest"), trust, "writer")
    try:
        manifest = json.loads(statement.content["manifest"])
        check(manifest, _Needed)
        digests = {**manifest["blake3"], MANIFEST: blob_id(statement.content["manifest"]).hex()}
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        raise DamagedError(f"{root / SIGNED} does not hold a manifest: get it again from the exporter") from error
    return statement.name, manifest, digests


def check_export(folder: PathLike, *, trust: str | None = None, jobs: Jobs = None) -> ExportChecked:
    """Check a folder against its signed manifest, with no store. Without `trust`, the user's trusted roots count."""
    root = locate(folder)
    if is_half_refreshed(root):
        raise DamagedError(f"a refresh of {root} was cut short: run `prov export --refresh` there again")
    signer, manifest, digests = read_manifest(root, trust)
    present = {name for name, _ in listing(root)} - {SIGNED}
    # Only names that the folder lists are opened, so a manifest cannot point outside it.
    listed = sorted(name for name in present if name in digests and (root / name).is_file())
    actual = dict(zip(listed, mapper_for(jobs)(digest_of, [root / name for name in listed]), strict=True))
    problems = [
        *(f"{name} is missing" for name in digests if name not in actual),
        *(f"{name} has changed" for name, digest in actual.items() if digest.hex() != digests[name]),
        *(f"{name} is not in the manifest" for name in sorted(present - digests.keys()) if not name.startswith(".")),
    ]
    return ExportChecked(not problems, signer, manifest, problems)
