"""A hub dataset's configs and splits: which files are data, and which are held out from training.

The card's `configs` say so. Where they do not, file names do, much as the `datasets` library reads them.
"""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cas.core.errors import InputError
from cas.core.wording import count
from cas.ingest.readers import cards
from cas.ingest.readers.inputs import Input
from cas.ingest.readers.whole_files import uncompressed_name

_ALL = "all"
_WORDS = {
    "test": r"(?:dev)?test(?:ing|mini)?|eval(?:uation)?|h[eo]ld[-_]?out",
    "validation": r"val(?:id|idation)?|dev",
    "train": r"train(?:ing)?",
}
_ENDING = r"(?:sets?|data(?:set)?|split)?(?![a-z])"
_HUMP = r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])"
_TOPIC = r"unit[-_ ]?test|test[-_ ]?(?:cases?|generation|driven|prep)|dev[-_ ]?(?:ops|tools)"
_SHARDED = r"(?:^|/)([^/]+)-\d{5}-of-\d{5}[^/]*$"
_TABLES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet", ".arrow")
_SCRIPTS = (".py", ".pyc", ".sh", ".ipynb", ".yaml", ".yml", ".cff")
_BOOKKEEPING = ("config.json", "dataset_dict.json", "state.json", "dummy_data.zip")
_NAMED = 3


class _Part(NamedTuple):
    config: str | None
    split: str | None


def _kind(name: str) -> str | None:
    """Whether a name speaks of "test", "validation" or "train", in that order."""
    name = re.sub(_HUMP, "_", name).lower()
    if re.search(rf"(?<![a-z]){_WORDS['train']}{_ENDING}", name):  # then these words tell what it is about
        name = re.sub(_TOPIC, "", name)
    return next((kind for kind, words in _WORDS.items() if re.search(rf"(?<![a-z])(?:{words}){_ENDING}", name)), None)


def _held_out(split: str | None) -> bool:
    return split is not None and _kind(split) in ("test", "validation")


def _split_by_name(path: str) -> str | None:
    sharded = re.search(_SHARDED, path)
    return sharded[1] if sharded and _kind(sharded[1]) == _kind(path) is not None else _kind(path)


def _inside(file: Input) -> str:
    """The path from the dataset's top folder."""
    return file.path.partition("::")[0].removeprefix(f"{file.top}/") if file.top else file.name


def _is_table(file: Input) -> bool:
    return uncompressed_name(file.name).lower().endswith(_TABLES)


def _is_fixture(file: Input) -> bool:
    return file.code is not None and re.search(r"(?:^|/)tests?/", file.code.path) is not None


def _parts(files: Sequence[Input]) -> Iterator[list[_Part]]:
    """The parts to which each of one dataset's files belongs: none if it is not data."""
    dataset, has_tables = files[0].dataset, any(map(_is_table, files))
    if dataset is None:  # a name counts only if it has the hub's own form, or stands beside a training split
        shared = len(os.path.commonprefix([file.path.split("/")[:-1] for file in files]))  # noqa: RUF071  (of lists)
        paths = (max(file.name, file.path.split("/", shared)[-1], key=len) if _is_table(file) else "" for file in files)
        splits = [
            _split_by_name(path) if path and not _is_fixture(file) else None
            for file, path in zip(files, paths, strict=True)
        ]
        beside = any(split and not _held_out(split) for split in splits)
        for file, split in zip(files, splits, strict=True):
            yield [_Part(None, split if split and (beside or re.search(_SHARDED, file.name)) else None)]
        return
    configs = cards.configs_of(dataset)
    for file in files:
        path = _inside(file)
        if (path.endswith(_SCRIPTS) and (has_tables or "/" not in path)) or path.endswith(_BOOKKEEPING):
            yield []
        elif configs:
            named = _split_by_name(path) or "train"
            yield [_Part(each.name, each.split or named) for each in configs if each.covers(path)]
        else:
            yield [_Part(None, _split_by_name(path) or "train")]


def choose(files: Sequence[Input], splits: Sequence[str], configs: Sequence[str]) -> tuple[list[Input], list[str]]:
    """The files to add, each with its config and split, and notices of those that were left out."""
    if not (splits or configs or any(file.dataset or _is_table(file) for file in files)):
        return list(files), []
    by_dataset: defaultdict[str | None, list[Input]] = defaultdict(list)
    for file in files:
        by_dataset[file.dataset["name"] if file.dataset else None].append(file)
    parts = {file.path: found for some in by_dataset.values() for file, found in zip(some, _parts(some), strict=True)}
    every = [part for found in parts.values() for part in found]
    _check("split", [name for name in splits if name != _ALL], [part.split for part in every])
    _check("config", configs, [part.config for part in every])
    if not every:  # the user named only files that the card does not list
        parts = {file.path: [_Part(None, _split_by_name(_inside(file)))] for file in files}
    chosen, held_out, others = [], Counter[str](), []
    for file in files:
        found = parts[file.path]
        wanted = [part for part in found if not configs or part.config in configs]
        if splits and _ALL not in splits:
            wanted = [part for part in wanted if part.split in splits]
        # A file that any config holds out is held out, even if another lists it for training.
        tested = [part for part in found if _held_out(part.split)]
        if not found:
            others.append(file.name)
        elif wanted and tested and _ALL not in splits and not any(part.split in splits for part in tested):
            held_out[tested[0].split or ""] += 1
        elif wanted:
            part = next((each for each in wanted if each in tested), wanted[0])
            chosen.append(file._replace(config=part.config, split=part.split) if any(part) else file)
    notices = list(_notices(held_out, others))
    if not chosen:
        raise InputError(f"there is nothing to add: {notices[0] if held_out else 'no file has that config and split'}")
    return chosen, notices


def _check(option: str, asked: Sequence[str], found: Sequence[str | None]) -> None:
    known = dict.fromkeys(filter(None, found))
    if unknown := [name for name in asked if name not in known]:
        remedy = f"choose from {', '.join(list(known)[:40])}" if known else f"they have none, so leave out --{option}"
        raise InputError(f"these files have no {option} {unknown[0]!r}; {remedy}")


def _notices(held_out: Counter[str], others: list[str]) -> Iterator[str]:
    if held_out:
        names = " and ".join(f"{name!r} ({count(files, 'file')})" for name, files in held_out.items())
        yield (
            f"left out the {'splits' if len(held_out) > 1 else 'split'} {names}, which a model should not be trained"
            f" on. To add {'one' if len(held_out) > 1 else 'it'} anyway, give --split {next(iter(held_out))}"
        )
    if others:
        names = ", ".join(map(repr, others[:_NAMED])) + " and more" * (len(others) > _NAMED)
        yield f"left out {count(len(others), 'file')} that the dataset does not have as data: {names}"
