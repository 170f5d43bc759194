"""Reads the index cache that Megatron-Core wrote for a run, as the stream of a plan.

Sample i of a `GPTDataset` is sequence `shuffle_index[i]` of the tokens that `document_index` strings together. A
`BlendedDataset` names a dataset and one of its samples for each of its own. The run takes them in order.
"""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypedDict

from cas.core.encoding import Object
from cas.core.errors import InputError
from cas.core.schema import check
from cas.rights.forms import read_limited
from cas.store.store import PathLike

_ENDING = "description.txt"
_DEFAULT_FOLDER = "GPTDataset_indices"  # beside a token file, when the run was given no folder for its cache
_LARGEST, _SAMPLES_AT_ONCE = 64 << 20, 1 << 18


class _Dataset(TypedDict):
    dataset_path: Annotated[str, lambda path, _: "\0" not in path and os.fsencode(path)]
    sequence_length: Annotated[int, lambda length, _: 0 < length < 2**31]


class Described(NamedTuple):
    path: Path
    fields: Object

    def array(self, name: str, columns: tuple[int, ...] = ()) -> Any:
        import numpy as np

        path = self.path.with_name(f"{self.path.name.removesuffix(_ENDING)}{name}.npy")
        try:
            values = np.lib.format.open_memmap(path, "r")
        except Exception as error:  # NumPy parses the header as Python, and lets that parser's errors through
            raise InputError(
                f"cannot read {path} ({error}): give the whole cache, once the run has built it"
            ) from error
        is_whole = values.offset + values.nbytes == path.stat().st_size and values.shape[1:] == columns and values.ndim
        if not is_whole or values.dtype.kind not in "iu" or values.min(initial=0) < 0 or values.max(initial=0) >= 2**62:
            raise InputError(f"{path} is not an index of Megatron's: give the cache as the run wrote it")
        return values


class Cache(NamedTuple):
    top: Described  # what the run's sampler reads
    parts: list[Described]  # the GPTDatasets; `top` itself if it is no blend

    @property
    def may_lack_blend(self) -> bool:
        return self.top.path.parent.name == _DEFAULT_FOLDER


def _described(path: Path) -> Described:
    try:
        fields = json.loads(read_limited(path, _LARGEST, "the description"))
        for part in [*fields["datasets"]] if fields["class"] == "BlendedDataset" else [fields]:
            if part["class"] != "GPTDataset":
                raise InputError(f"{path} describes a {part['class']}, and only a GPTDataset's order is known")
            check(part, _Dataset)
            if "datasets" in part:
                raise ValueError("only a blend has datasets")
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise InputError(f"{path} is not a description of Megatron's ({error!r}): give the run's own cache") from error
    return Described(path, fields)


def read_cache(given: PathLike) -> Cache:
    """From the cache's folder or, if several runs share that, from the description of this run's training set."""
    path = Path(given).absolute()
    folder = path.parent if path.is_file() else path
    found = [_described(each) for each in sorted(folder.glob(f"*-train-{_ENDING}"))]
    blended = [part for each in found for part in each.fields.get("datasets", ())]
    tops = [each for each in found if (each.path == path if path.is_file() else each.fields not in blended)]
    if not tops:
        raise InputError(f"{given} has no *-train-{_ENDING}: give the run's --data-cache-path")
    if len(tops) > 1:
        lines = "".join(f"\n  {each.path}: {_summary(each.fields)}" for each in tops)
        raise InputError(f"{given} holds {len(tops)} training sets: give the description of this run's{lines}")
    parts = []
    for fields in tops[0].fields.get("datasets", [tops[0].fields]):
        if not (same := [each for each in found if each.fields == fields]):
            raise InputError(f"{folder} lacks the indexes of {fields['dataset_path']}: give the whole cache")
        parts.append(same[0])
    if len({part.fields["sequence_length"] for part in parts}) != 1:
        raise InputError(f"{tops[0].path} blends no datasets, or several sequence lengths: give the run's own cache")
    return Cache(tops[0], parts)


def _summary(fields: Object) -> str:
    first, *others = fields.get("datasets") or [fields]
    samples = fields.get("size") or fields.get("num_samples") or "all"
    more = f" and {len(others)} more" if others else ""
    return f"{first.get('dataset_path')}{more}, seed {first.get('random_seed')}, {samples} samples"


def _copies(numbers: Any) -> int:
    """How often each number comes, from the least to the greatest; 0 if they differ in that."""
    import numpy as np

    counts = np.bincount(numbers.astype(np.intp))
    return int(counts[-1]) if len(counts) and (counts[int(numbers.min()) :] == counts[-1]).all() else 0


class Samples:
    """The samples of one GPTDataset, over a token file whose documents have these lengths."""

    def __init__(self, part: Described, lengths: Any) -> None:
        import numpy as np

        self.length, self.documents = part.fields["sequence_length"], part.array("document_index")
        self.shuffle, cuts = part.array("shuffle_index"), part.array("sample_index", (2,))
        self.fits = self.documents.max(initial=0) < len(lengths) and 0 < len(cuts) > self.shuffle.max(initial=0) + 1
        # The shuffle takes each sample once, and every epoch each document of the split.
        self.fits = self.fits and len(self.shuffle) == len(cuts) - 1 and _copies(self.shuffle) == 1
        self.fits = self.fits and _copies(self.documents)
        if self.fits and (fits := cuts[:, 0].max() < len(self.documents)):
            sizes = lengths[self.documents].astype(np.int64)
            self.ends = np.cumsum(sizes)
            left = sizes[cuts[:, 0]] - cuts[:, 1].astype(np.int64)
            fits = np.array_equal(self.ends[cuts[:, 0]] - left, np.arange(len(cuts)) * self.length) and left.min() >= 0
            # A sample has one more token for its labels, unless a cut lies at a document's very end. If none does,
            # that token is in the same document as the one before it, and so changes nothing.
            self.extra = int(left.min() > 0)
        self.fits = bool(self.fits and fits)

    def pieces(self, samples: Any, length: int) -> tuple[Any, Any, Any]:
        """For each document's part of these samples: which of them it is in, the document, and its tokens."""
        import numpy as np

        starts = self.shuffle[samples].astype(np.int64) * self.length
        first, last = (np.searchsorted(self.ends, at, "right") for at in (starts, starts + length - 1))
        counts = last - first + 1
        which = np.repeat(np.arange(len(starts)), counts)
        entries = first[which] + np.arange(len(which)) - np.repeat(np.cumsum(counts) - counts, counts)
        begins = np.maximum(np.where(entries > 0, self.ends[entries - 1], 0), starts[which])
        return which, self.documents[entries], np.minimum(self.ends[entries], starts[which] + length) - begins


def sample_length(parts: list[Samples]) -> int:
    return int(parts[0].length) + min(part.extra for part in parts)


def entries(cache: Cache, parts: list[Samples], numbers: list[Any], consumed: int) -> Iterator[tuple[Any, Any]]:
    """Documents and lengths, from the sample after `consumed`. `numbers` has each token file's documents."""
    import numpy as np

    if "datasets" in cache.top.fields:
        datasets, samples = cache.top.array("dataset_index"), cache.top.array("dataset_sample_index")
    else:
        samples = np.arange(len(parts[0].shuffle))
        datasets = np.zeros(len(samples), np.int16)
    try:
        taken = np.bincount(datasets[:consumed].clip(max=len(parts)).astype(np.intp), minlength=len(parts))
        for start in range(consumed, max(len(samples), len(datasets)), _SAMPLES_AT_ONCE):
            chosen, wanted = (each[start : start + _SAMPLES_AT_ONCE] for each in (datasets, samples))
            columns = []
            for dataset in np.unique(chosen).tolist():
                own = wanted[chosen == dataset]
                if not np.array_equal(own, np.arange(len(own)) + taken[dataset]):
                    raise ValueError("a blend takes each dataset's samples in turn")
                taken[dataset] += len(own)
                which, documents, lengths = parts[dataset].pieces(own, sample_length(parts))
                columns.append((np.flatnonzero(chosen == dataset)[which], numbers[dataset][documents], lengths))
            places, documents, lengths = map(np.concatenate, zip(*columns, strict=True))
            order = np.argsort(places, kind="stable")
            yield documents[order], lengths[order]
    except (IndexError, ValueError) as error:
        raise InputError(f"the indexes of {cache.top.path} disagree: give the cache as the run wrote it") from error
