"""Tokenizers of our own making, and token files read without the product."""

import json
import struct
from pathlib import Path

import numpy as np

EOS = "<|end|>"


def _added(identity, content):
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    return {"id": identity, "content": content, "special": True, **flags}


def byte_tokenizer(path, eos_id=256, **settings):
    """Each byte of a text is the token of that number."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [byte for byte in range(256) if byte not in printable]
    vocab = {chr(byte): byte for byte in printable} | {chr(256 + n): byte for n, byte in enumerate(others)}
    vocab |= {f"unused{n}": n for n in range(256, eos_id)} | {EOS: eos_id}
    level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": True}
    model = {"type": "BPE", "vocab": vocab, "merges": []}
    definition = {"version": "1.0", "added_tokens": [_added(eos_id, EOS)], "pre_tokenizer": level, "model": model}
    Path(path).write_text(json.dumps(definition | settings))
    return Path(path)


def word_tokenizer(path, model):
    """`model` has the end token as its token 1."""
    split = {"type": "WhitespaceSplit"}
    definition = {"version": "1.0", "added_tokens": [_added(1, EOS)], "pre_tokenizer": split, "model": model}
    Path(path).write_text(json.dumps(definition))
    return Path(path)


def token_texts(files):
    """The (file, start, end, text) of each document in 2-byte files of `byte_tokenizer`."""
    for file in (each for each in files if each.endswith((".bin", ".ds"))):
        tokens, start = np.fromfile(file, "<u2"), 0
        for end in np.flatnonzero(tokens == 256).tolist():
            yield file, start, end + 1, struct.pack(f"{end - start}B", *tokens[start:end]).decode()
            start = end + 1
        assert start == len(tokens)
