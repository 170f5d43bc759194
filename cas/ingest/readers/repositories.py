"""Folders of code: each file's repository and revision, and the nearest licence file above it."""

import os
import re
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from cas.core.errors import InputError
from cas.core.wording import count
from cas.ingest.readers.inputs import Code, Input, file_system, is_url, printable
from cas.ingest.readers.metadata import UNREAD
from cas.ingest.readers.whole_files import uncompressed_name
from cas.rights import licenses
from cas.rights.detect.license_files import (
    MANIFESTS,
    header_license,
    holders_in,
    is_license_file,
    manifest_license,
    only_points,
    read_license_file,
)

_COLLECTIONS = (".warc", ".arc", ".wet", ".wacz", ".parquet")  # never one document, so no licence file applies
_TABLES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv")
_PROSE = (".md", ".txt", ".rst", ".pdf", ".png", ".jpg")
_PROGRAMS = tuple(
    f".{suffix}"
    for suffix in "py js jsx ts tsx go rs rb php java kt cs c h cc cpp swift sh sql yaml yml toml tf".split()
)
# Folders of other people's code, which the licence above them does not cover.
_FOREIGN = re.compile(
    r"(?i)node_modules|bower_components|site-packages|_?vendor(?:ed)?|(?:third|3rd)[-_]?party"
).fullmatch
_LARGEST = 1 << 20  # bytes of a licence file
_NAMED = 3


class _Checkout:
    """A git working tree, and the commit that is checked out in it."""

    def __init__(self, root: str) -> None:
        from dulwich.object_store import iter_tree_contents
        from dulwich.repo import Repo

        self.root, self.name = root, os.path.basename(root)
        self.revision: str | None = None
        self.blobs: dict[str, str] = {}
        try:
            with Repo(root) as repository:
                settings = repository.get_config()
                if settings.has_section((b"remote", b"origin")):
                    self.name = _remote_name(os.fsdecode(settings.get((b"remote", b"origin"), b"url"))) or self.name
                if head := repository.refs.follow(b"HEAD")[1]:  # type: ignore[arg-type]
                    commit: Any = repository[head]
                    entries = iter_tree_contents(repository.object_store, commit.tree)
                    self.blobs = {f"{root}/{os.fsdecode(entry.path)}": entry.sha.decode() for entry in entries}
                    self.revision = head.decode()
        except Exception:  # the library has many errors; without its history, the folder is read like any other
            self.blobs = {}


def _remote_name(url: str) -> str | None:
    """HOST/PATH, without the credentials that a remote's address may hold. None for a folder."""
    if "://" not in url and ":" in url.partition("/")[0]:
        url = "ssh://" + url.replace(":", "/", 1)
    parts = urlsplit(url)
    return parts.hostname and f"{parts.hostname}/{parts.path.strip('/').removesuffix('.git')}"


class _Terms(NamedTuple):
    files: tuple[str, ...]
    license: str | None
    holders: tuple[str, ...]


class _Survey:
    def __init__(self) -> None:
        self.checkout, self.terms, self._read = cache(self._checkout), cache(self._terms), cache(read_license_file)
        self.names, self.license_files = cache(_names), cache(self._license_files)
        self.may_be_code = cache(self._may_be_code)
        self.unrecognised: dict[str, None] = {}

    def _license_files(self, folder: str) -> tuple[str, ...]:
        files, folders = self.names(folder)
        names = sorted(filter(is_license_file, files))
        if "LICENSES" in folders:
            names += (f"LICENSES/{name}" for name in sorted(self.names(f"{folder}/LICENSES")[0]) if name[0] != ".")
        return tuple(f"{folder}/{name}" for name in names)

    def _may_be_code(self, folder: str, top: str | None) -> bool:
        """Whether there is a checkout or a licence file above a folder, without reading either."""
        if not folder or folder.startswith(("http://", "https://")):
            return False
        within = top is not None and len(folder) >= len(top)
        if (within and self.license_files(folder)) or (not is_url(folder) and os.path.lexists(f"{folder}/.git")):
            return True
        return (within or not is_url(folder)) and self.may_be_code(folder.rpartition("/")[0], top)

    def _checkout(self, folder: str) -> _Checkout | None:
        if is_url(folder) or folder == "/":
            return None
        return _Checkout(folder) if os.path.lexists(f"{folder}/.git") else self.checkout(os.path.dirname(folder))

    def _terms(self, folder: str) -> _Terms | None:
        """What the licence files and manifests in a folder state. All of them bind."""
        terms = self._of_files(files) if (files := self.license_files(folder)) else None
        for name in MANIFESTS:
            path = f"{folder}/{name}"
            stated = manifest_license(name, _text_of(path)) if name in self.names(folder)[0] else None
            if not stated or (terms and (not terms.license or stated.upper().startswith("SEE LICEN"))):
                continue
            if not (spdx := licenses.normalize(stated) or self._read(stated).license):
                self.unrecognised[path] = None
                return _Terms((path,), None, ())
            if not terms or not terms.license:
                terms = _Terms((path,), spdx, ())
            elif licenses.terms(spdx) != licenses.terms(terms.license):
                terms = _Terms((*terms.files, path), licenses.all_of([terms.license, spdx]), terms.holders)
        return terms

    def _of_files(self, files: tuple[str, ...]) -> _Terms:
        texts = {file: _text_of(file) for file in files}
        stated = {file: self._read(text) for file, text in texts.items()}
        known = [os.path.basename(file) for file in files if stated[file].license]
        unread = [file for file in files if not (stated[file].license or (known and only_points(texts[file], known)))]
        self.unrecognised |= dict.fromkeys(unread)
        named = (each.license for each in stated.values() if each.license)
        parts = (part for each in named for part in ([each] if " OR " in each else each.split(" AND ")))
        spdx = None if unread else licenses.all_of(sorted(parts))
        holders = dict.fromkeys(name for each in stated.values() for name in each.holders)
        return _Terms(tuple(unread) or files, spdx, tuple(holders))

    def _beside(self, path: str) -> _Terms | None:
        """What FILE.license says of a file that can have no header."""
        folder, name = os.path.split(sidecar := f"{path}.license")
        if name not in self.names(folder)[0]:
            return None
        if not (spdx := header_license(text := _text_of(sidecar), notices=True, prose=False)):
            self.unrecognised[sidecar] = None
        return _Terms((sidecar,), spdx or None, tuple(holders_in(text)))

    def code(self, file: Input) -> Code | None:
        folder = os.path.dirname(file.path)
        checkout = self.checkout(folder)
        blob = checkout.blobs.get(file.path) if checkout else None
        top = checkout.root if checkout and blob else file.top
        # Git's licence files do not cover what only lies in the working tree, such as an ignored folder of data.
        tracked = checkout.blobs if checkout and not blob else {}
        nearest = outermost = None
        foreign = False
        while top and len(folder) >= len(top) and not (checkout and len(folder) < len(checkout.root)):
            if (terms := self.terms(folder)) and terms.files[0] not in tracked:
                nearest, outermost = nearest or (None if foreign else terms), folder
            foreign = foreign or bool(_FOREIGN(os.path.basename(folder)))
            folder = folder.rpartition("/")[0]
        if checkout and (blob or not checkout.blobs) and top and len(checkout.root) >= len(top):
            root, name = checkout.root, checkout.name
        elif outermost:
            root, name = outermost, os.path.basename(outermost)
        else:
            return None
        path, revision = printable(file.path[len(root) + 1 :]), checkout.revision if checkout and blob else None
        nearest = self._beside(file.path) or nearest
        if nearest is None:
            return Code(printable(name), path, revision, blob)
        named = ", ".join(printable(each[len(root) + 1 :]) for each in nearest.files)
        return Code(printable(name), path, revision, blob, nearest.license or UNREAD + named, named, nearest.holders)


def _names(folder: str) -> tuple[set[str], set[str]]:
    """Of the files in a folder, and of all else in it."""
    if is_url(folder):
        system, path = file_system(folder)
        found = [(os.path.basename(each["name"]), each["type"] == "file") for each in system.ls(path, detail=True)]
    else:
        found = [(entry.name, entry.is_file()) for entry in os.scandir(folder)]
    return {name for name, is_file in found if is_file}, {name for name, is_file in found if not is_file}


def _text_of(path: str) -> str:
    if is_url(path):
        system, inside = file_system(path)
        return bytes(system.cat_file(inside, 0, _LARGEST)).decode("utf-8-sig", "replace")
    with open(path, "rb") as stream:
        return stream.read(_LARGEST).decode("utf-8-sig", "replace")


def describe(files: Sequence[Input]) -> tuple[list[Input], Iterator[str]]:
    """The files, with `code` for those of a repository, and notices of licence files that were not recognised."""
    survey, described = _Survey(), list(files)
    try:
        names = {
            number: uncompressed_name(os.path.basename(file.path)).lower()
            for number, file in enumerate(files)
            if file.dataset is None
            and file.size is not None
            and "::" not in file.path
            and survey.may_be_code(file.path.rpartition("/")[0], file.top)
            and not uncompressed_name(file.name).lower().endswith(_COLLECTIONS)
        }
        # Beside source code, a JSON or CSV file may hold settings. Beside only a README, it is data.
        has_source = any("." in name and not name.endswith((*_PROSE, *_TABLES)) for name in names.values())
        for number, name in names.items():
            if has_source or not name.endswith(_TABLES):
                described[number] = files[number]._replace(code=survey.code(files[number]))
        tables = [number for number, file in enumerate(files) if file.name.lower().endswith(_TABLES)]
        if tables and sum(file.name.endswith(_PROGRAMS) for file in files) > len(tables):
            for number in (number for number in tables if files[number].dataset is None):
                described[number] = described[number]._replace(among_source=True)
    except OSError as error:
        name = printable(str(error.filename or "a folder"))
        raise InputError(f"cannot read {name} for its licence: {error.strerror}; check the path") from error
    return described, _notices([Input(path, 0).label for path in survey.unrecognised])


def _notices(unrecognised: list[str]) -> Iterator[str]:
    if unrecognised:
        names = ", ".join(unrecognised[:_NAMED]) + " and more" * (len(unrecognised) > _NAMED)
        yield (
            f"the terms in {count(len(unrecognised), 'licence file')} were not recognised, so the files below are"
            f" withheld: {names}. Once you have read them, add those files to a new --source with --field license="
            " and --license SPDX"
        )
