"""A Hugging Face dataset's name, revision and card. The card's licence is a claim about the dataset as a whole."""

import os
import re
from typing import Any

_CARD = "README.md"
_MAX_CARD = 4 << 20
_HUB_CACHE = r"(.*/datasets--([^/]+)/snapshots/([^/]+))(?:/|$)"
_CARD_KEYS = {"license", "licenses", "pretty_name", "dataset_info", "configs", "task_categories", "size_categories"}
_BESIDE_CARD = {_CARD, "dataset_infos.json", "dataset_info.json", "LICENSE", "LICENSE.md", "LICENSE.txt"}


def is_card(name: str, dataset: dict[str, Any] | None) -> bool:
    """Does this file describe the dataset, rather than belong to it?"""
    return dataset is not None and name in _BESIDE_CARD


def current_snapshot(folder: str) -> str | None:
    """In the hub's cache, a dataset's folder also holds every file's blob and older revisions."""
    if not os.path.basename(folder).startswith("datasets--") or not os.path.isfile(ref := f"{folder}/refs/main"):
        return None
    with open(ref, "rb") as stream:
        return f"{folder}/snapshots/{os.path.basename(os.fsdecode(stream.read(100).strip()))}"


def in_folder(folder: str) -> dict[str, Any] | None:
    """The dataset whose top folder this is."""
    card = b""
    if os.path.isfile(path := os.path.join(folder, _CARD)):
        with open(path, "rb") as stream:
            card = stream.read(_MAX_CARD)
    cached = re.match(_HUB_CACHE, folder) if "/datasets--" in folder else None
    if cached and cached[1] == folder:
        return _describe(cached[2].replace("--", "/"), cached[3], card)
    return _describe(os.path.basename(folder), None, card) if _CARD_KEYS & _front_matter(card).keys() else None


def enclosing(folder: str) -> dict[str, Any] | None:
    """The dataset of the files in a folder. Only the hub's cache is searched upwards: there the layout is known."""
    cached = re.match(_HUB_CACHE, folder)
    return in_folder(cached[1] if cached else folder)


def remote(system: Any, folder: str, on_hub: bool) -> dict[str, Any] | None:
    name, revision = os.path.basename(folder), None
    if on_hub:
        from importlib import import_module

        found = system.resolve_path(folder)
        api = import_module("huggingface_hub").HfApi(endpoint=system.endpoint, token=system.token)
        name = found.repo_id
        revision = api.repo_info(name, repo_type=found.repo_type, revision=found.revision).sha
        folder = folder.removesuffix(found.path_in_repo).rstrip("/")
    path = f"{folder}/{_CARD}"
    card = system.cat_file(path)[:_MAX_CARD] if system.isfile(path) else b""
    return _describe(name, revision, card) if on_hub or _CARD_KEYS & _front_matter(card).keys() else None


def _describe(name: str, revision: str | None, card: bytes) -> dict[str, Any]:
    matter = _front_matter(card)
    stated = matter.get("license") or matter.get("licenses")
    names = [name for name in (stated if isinstance(stated, list) else [stated]) if isinstance(name, str)]
    return {
        "name": name.encode(errors="replace").decode(),
        "revision": revision,
        "card": card.decode(errors="replace") or None,
        "license": " AND ".join(names).encode(errors="replace").decode() or None,  # the card does not say which applies
    }


def _front_matter(card: bytes) -> dict[str, Any]:
    found = re.match(rb"(?:\xef\xbb\xbf)?---\r?\n(.*?)\n---", card, re.DOTALL)
    if not found:
        return {}
    import yaml

    try:
        matter = yaml.load(found[1], yaml.BaseLoader)  # builds only strings, lists and dicts
    except (yaml.YAMLError, RecursionError):
        return {}
    return matter if isinstance(matter, dict) else {}
