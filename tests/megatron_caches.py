"""An index cache in Megatron-Core's layout, made without it. tests/delivery compares with the real one."""

import json
from pathlib import Path

import numpy as np


def write_cache(folder, token_file, length):
    """One epoch over the documents in reverse, with the samples in reverse too. Returns each sample's documents."""
    index = Path(token_file).with_suffix(".idx").read_bytes()
    sizes = np.frombuffer(index, "<i4", int.from_bytes(index[18:26], "little"), 34)
    documents = np.arange(len(sizes), dtype=np.int32)[::-1]
    ends = np.cumsum(sizes[documents])
    starts = np.arange(0, ends[-1], length)
    holding = np.searchsorted(ends, starts, "right")
    cuts = np.stack([holding, starts - (ends - sizes[documents])[holding]], 1)
    shuffle = np.arange(len(cuts) - 1, dtype=np.uint32)[::-1]
    Path(folder).mkdir()
    for name, values in (("document", documents), ("sample", cuts), ("shuffle", shuffle)):
        np.save(f"{folder}/0-GPTDataset-train-{name}_index.npy", values)
    described = {"class": "GPTDataset", "dataset_path": str(token_file).removesuffix(".bin"), "sequence_length": length}
    Path(folder, "0-GPTDataset-train-description.txt").write_text(json.dumps(described))
    return [documents[holding[sample] : holding[sample + 1] + 1].tolist() for sample in shuffle]
