"""A Hugging Face dataset's name, revision and card. The card's licence is a claim about the dataset as a whole."""

import os
import posixpath
import re
from collections.abc import Callable
from fnmatch import fnmatchcase
from functools import cache, lru_cache
from importlib import import_module
from typing import Any, NamedTuple

from cas.rights import licenses

_CARDS = ("README.md", "readme.md", "Readme.md", "ReadMe.md", "README.MD")
_MAX_CARD = 4 << 20
_USUAL_FOLDERS = ("data", "train", "test", "validation")
_LEVELS = 4  # folders above the files in which a card is looked for
_HUB_CACHE = r"(.*/datasets--([^/]+)/snapshots/([^/]+))(?:/|$)"
_CARD_KEYS = {"license", "licenses", "pretty_name", "dataset_info", "configs", "task_categories", "size_categories"}
_BESIDE_CARD = {*_CARDS, "dataset_infos.json", "dataset_info.json", "LICENSE", "LICENSE.md", "LICENSE.txt"}
_CRAWL = r"(?i)common[ -]?crawl|web[ -]?(?:crawl|scrap|text)|(?:crawled|scraped) from the (?:web|internet)"
_UNKNOWN_TERMS = "LicenseRef-Other"


def is_card(name: str, dataset: dict[str, Any] | None) -> bool:
    """Does this file describe the dataset, rather than belong to it?"""
    return dataset is not None and name in _BESIDE_CARD


def current_snapshot(folder: str) -> str | None:
    """In the hub's cache, a dataset's folder also holds every file's blob and older revisions."""
    if not os.path.basename(folder).startswith("datasets--") or not os.path.isfile(ref := f"{folder}/refs/main"):
        return None
    with open(ref, "rb") as stream:
        return f"{folder}/snapshots/{os.path.basename(os.fsdecode(stream.read(100).strip()))}"


def _card_in(folder: str, is_file: Callable[[str], bool]) -> str | None:
    return next(filter(is_file, (f"{folder}/{name}" for name in _CARDS)), None)


def in_folder(folder: str) -> dict[str, Any] | None:
    """The dataset whose top folder this is."""
    card = b""
    if path := _card_in(folder, os.path.isfile):
        with open(path, "rb") as stream:
            card = stream.read(_MAX_CARD)
    cached = re.match(_HUB_CACHE, folder) if "/datasets--" in folder else None
    if cached and cached[1] == folder:
        return _describe(cached[2].replace("--", "/"), cached[3], card)
    return _describe(os.path.basename(folder), None, card) if _CARD_KEYS & _front_matter(card).keys() else None


def enclosing(folder: str) -> tuple[dict[str, Any] | None, str | None]:
    """The dataset of the files in a folder, and its top folder.

    A card further up counts in the hub's cache, and over `data` or another folder that it is known to use.
    """
    top = cached[1] if (cached := re.match(_HUB_CACHE, folder)) else folder
    if dataset := in_folder(top):
        return dataset, top
    for _ in range(_LEVELS):
        top = os.path.dirname(top)
        inside = os.path.relpath(folder, top) + "/"
        if os.access(top, os.R_OK) and (dataset := in_folder(top)):
            starts = (each.pattern.split("/")[0] for each in configs_of(dataset))
            listed = any(
                fnmatchcase(inside.partition("/")[0], start) and start != "*" for start in (*_USUAL_FOLDERS, *starts)
            )
            return (dataset, top) if listed else (None, None)
    return None, None


class Files(NamedTuple):
    """One pattern of a config's files."""

    name: str
    split: str | None
    pattern: str

    def covers(self, path: str) -> bool:
        return path.startswith(_fixed_start(self.pattern)) and _matcher(self.pattern)(path) is not None


@cache
def _fixed_start(pattern: str) -> str:
    return re.split(r"[*?\[]", pattern)[0]


@cache
def _matcher(pattern: str) -> Callable[[str], object]:
    from fsspec.utils import glob_translate

    return re.compile(glob_translate(re.sub(r"\*\*(?=[^/])", "**/*", re.sub(r"(?<=[^/])\*\*", "*/**", pattern)))).match


def configs_of(dataset: dict[str, Any]) -> list[Files]:
    """The files that a card's `configs` list, in each of the forms that the hub accepts."""

    def listed(value: Any) -> list[Any]:
        return value if isinstance(value, list) else [value]

    found = []
    for config in listed(_front_matter((dataset["card"] or "").encode()).get("configs")):
        if not isinstance(config, dict):
            continue
        for entry in listed(config.get("data_files") or "**"):
            if isinstance(entry, dict) and "path" in entry:
                entry = {entry.get("split"): entry["path"]}
            for split, patterns in entry.items() if isinstance(entry, dict) else [(None, entry)]:
                for pattern in listed(patterns):
                    path = posixpath.normpath(posixpath.join(str(config.get("data_dir", "")), str(pattern))).lstrip("/")
                    found.append(Files(str(config.get("config_name", "default")), split and str(split), path))
    return found


def pinned(system: Any, path: str) -> str:
    """A path on the hub, at the commit that its branch or tag names now. So all reads see the same revision."""

    found = system.resolve_path(path)
    api = import_module("huggingface_hub").HfApi(endpoint=system.endpoint, token=system.token)
    commit = api.repo_info(found.repo_id, repo_type=found.repo_type, revision=found.revision).sha
    return f"{found.root.partition('@')[0]}@{commit}/{found.path_in_repo}".rstrip("/")


def remote(system: Any, folder: str, on_hub: bool) -> tuple[dict[str, Any] | None, str]:
    """The dataset of the files in a remote folder, and its top folder."""
    name, revision = os.path.basename(folder), None
    if on_hub:
        found = system.resolve_path(folder)
        name, revision, folder = found.repo_id, found.revision, found.root
    card = system.cat_file(path)[:_MAX_CARD] if (path := _card_in(folder, system.isfile)) else b""
    return _describe(name, revision, card) if on_hub or _CARD_KEYS & _front_matter(card).keys() else None, folder


def licenses_of(dataset: dict[str, Any] | None) -> tuple[str, ...]:
    """The SPDX id of each licence on a dataset's card."""
    names = ((dataset or {}).get("license") or "").split(" AND ")
    stated = (name for name in names if name.strip().lower() not in licenses.NO_LICENSE)
    return tuple(dict.fromkeys(licenses.normalize(name) or _UNKNOWN_TERMS for name in stated))


def is_crawled(dataset: dict[str, Any] | None) -> bool:
    """Whether a dataset's card speaks of a web crawl."""
    return _mentions_crawl((dataset or {}).get("card") or "")


@lru_cache(maxsize=8)
def _mentions_crawl(card: str) -> bool:
    return re.search(_CRAWL, card) is not None


def _describe(name: str, revision: str | None, card: bytes) -> dict[str, Any]:
    matter = _front_matter(card)
    stated = matter.get("license") or matter.get("licenses")
    own = matter.get("license_name")  # the hub's way to name a licence that its list lacks
    listed = (own or name if name == "other" else name for name in (stated if isinstance(stated, list) else [stated]))
    names = [name if isinstance(name, str) else "other" for name in listed if name]
    return {
        "name": name.encode(errors="replace").decode(),
        "revision": revision,
        "card": card.decode(errors="replace") or None,
        "license": " AND ".join(names).encode(errors="replace").decode() or None,  # the card does not say which applies
    }


@lru_cache(maxsize=4)  # a card with thousands of configs takes seconds
def _front_matter(card: bytes) -> dict[str, Any]:
    found = re.match(rb"(?:\xef\xbb\xbf)?(?:\s|<!--.*?-->)*+---[ \t\r]*\n(.*?)\n---", card, re.DOTALL)
    if not found:
        return {}
    import yaml

    try:
        matter = yaml.load(found[1], yaml.BaseLoader)  # builds only strings, lists and dicts
    except (yaml.YAMLError, RecursionError):
        return {"license": "other"} if re.search(rb"(?im)^licen[cs]es?:", found[1]) else {}  # terms that cannot be read
    items = matter.items() if isinstance(matter, dict) else ()
    return {key.lower().replace("licence", "license"): value for key, value in items}
