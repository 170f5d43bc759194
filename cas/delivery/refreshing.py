"""The export that a refresh starts from, as its folder's signed manifest and the store describe it."""

from itertools import chain

from cas.core import refs
from cas.core.errors import DamagedError, InputError, RefusedError
from cas.core.sets import Members
from cas.delivery.columns import columns_for
from cas.delivery.dataset_card import ATTRIBUTION
from cas.delivery.drafts import Drafts, Span
from cas.delivery.export_folder import is_half_refreshed
from cas.delivery.formats import FORMATS, Layout
from cas.delivery.manifest import SIGNED, files_of, read_manifest
from cas.delivery.request import TOKENIZER, Request
from cas.parallel.pool import Jobs, mapper_for
from cas.query.exposure import replaced_by
from cas.query.places import Places
from cas.snapshots.snapshot import Snapshot
from cas.snapshots.tokenizer_file import TokenizerFile
from cas.store.storage import Location, digest_of, listing
from cas.store.view import View


class Earlier:
    @staticmethod
    def require(folder: Location) -> None:
        if not ((folder / SIGNED).is_file() or is_half_refreshed(folder)):
            raise InputError(f"{folder} holds no export to refresh: give an export's folder, or leave out --refresh")

    def __init__(self, view: View, frozen: Snapshot, folder: Location) -> None:
        self._view, self._frozen, self._folder = view, frozen, folder
        _, self._manifest, self.digests = read_manifest(folder, None)
        name = str(self._manifest.get("export"))
        if self._manifest.get("store") != view.commits[0].hex() or not view.ref(refs.EXPORT / name):
            raise RefusedError(
                f"this store has no record of the export in {folder}: use its own store, or run `prov pull`"
            )
        self.places, self.members = Places(view, name), view.members("export", name)
        self.entry = self.places.entry
        if self.entry["snapshot"] != frozen.name:
            raise InputError(
                f"{folder} holds an export of {self.entry['snapshot']}: export {frozen.name} to a new folder"
            )
        if self.entry["format"] not in FORMATS or not self.digests.keys() >= set(
            chain(*map(files_of, self.entry["shards"]))
        ):
            raise DamagedError(f"{folder / SIGNED} does not match the export that it names: export to a new folder")
        self.shards = {Span(*shard["slots"]): shard for shard in self.places.shards.values()}
        self.strays, self._is_whole = set[str](), False  # `drafts` finds these out

    def checked(self, name: str) -> Location:
        """One of its files, which must be as it was signed."""
        if not (path := self._folder / name).is_file() or digest_of(path).hex() != self.digests.get(name):
            raise DamagedError(f"{path} is missing or has changed: restore it, or export to a new folder")
        return path

    def request(self, given: Request) -> Request:
        """Its own options. Those that are given again must be the same."""
        entry, used = self.entry, self.entry.get("tokenizer")
        own = given._replace(
            format=entry["format"],
            eos=used["eos"] if used else None,
            shuffle=next(iter(self.places.stored.values()))["seed"],
            split=entry.get("held_out"),
            redistributable=entry.get("redistributable", False),
            run=given.run or entry["run"],
            tokenizer=given.tokenizer or (self.checked(TOKENIZER) if used else None),
        )
        for name in ("format", "eos", "shuffle", "split", "redistributable"):
            stated, kept = getattr(given, name), getattr(own, name)
            if stated is not None and stated is not False and stated != kept and stated != {}:
                had = "none" if kept is None or kept is False else repr(kept)
                raise InputError(f"a refresh cannot change --{name}, of which the export had {had}: use a new folder")
        if used and given.tokenizer and TokenizerFile.read(given.tokenizer, own.eos).name != used["digest"]:
            raise InputError(f"{given.tokenizer} is not the export's tokenizer: leave it out, or use a new folder")
        return own

    def drafts(self, layout: Layout, jobs: Jobs) -> Drafts:
        """Drafts that hold its shards, less any with a file that is missing or has changed."""
        view, plain = self._view, columns_for((), binary=not self._frozen.policy(self._view).text_only)
        listed = self._manifest.get("columns", plain if FORMATS[layout.format].columns is None else {})
        layout = layout._replace(
            columns={name: shape if isinstance(shape, str) else tuple(shape) for name, shape in listed.items()},
            twins=layout.format == "jsonl" and any("beside" in shard for shard in self.shards.values()),
            tokenizer=view.note(self.entry["note"]).get("tokenizer", TOKENIZER),
        )
        drafts = Drafts(view, self._frozen, layout, self.places.orders, list(self.shards), jobs)
        present = {name for name, _ in listing(self._folder)}
        names = sorted(present & self.digests.keys())
        found = zip(names, mapper_for(jobs)(digest_of, [self._folder / name for name in names]), strict=True)
        sound = {name for name, digest in found if digest.hex() == self.digests[name]}
        drafts.keep(view, [span for span, of in self.shards.items() if sound >= files_of(of).keys()], self.members)
        self.strays = (present & self._deleted_before()) - self.digests.keys()
        self._is_whole = sound == self.digests.keys() and not self.strays
        return drafts

    def _deleted_before(self) -> set[str]:
        """The files of the exports that it replaced. A backup may have brought back one that a refresh deleted."""
        entries = [self._view.ref(refs.EXPORT / name) for name in replaced_by(self._view, self.places.export)]
        names = (name for entry in entries if entry for shard in entry["shards"] for name in files_of(shard))
        return {*names, ATTRIBUTION} if entries else set()

    def is_current(self, members: Members, drafts: Drafts, run: str | None) -> bool:
        same = members == self.members and run == self.entry["run"]
        return same and self._is_whole and not any(drafts.shards.values())
