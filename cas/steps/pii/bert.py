"""Token classification with a BERT or DistilBERT checkpoint.

The forward pass is a few lines of numpy, which spares users a deep-learning framework and is safe to fork.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unicodedata import combining, normalize

import numpy as np
import orjson
from numpy.typing import NDArray

from cas.core.errors import InputError, import_extra

_Matrix = NDArray[np.float32]
_FILES = ["config.json", "model.safetensors", "tokenizer_config.json", "vocab.txt"]
_WINDOW = 224  # tokens labelled at a time
_MARGIN = 16  # tokens of context on each side of them
_WORD = re.compile(r"[^\W_\u3400-\u9fff]{1,100}|\S")  # each Chinese character and each mark is a word
# DistilBERT has the same layers under other names.
_BERT_NAMES = {
    "distilbert.": "bert.",
    "transformer.": "encoder.",
    "q_lin": "self.query",
    "k_lin": "self.key",
    "v_lin": "self.value",
    "out_lin": "output.dense",
    "sa_layer_norm": "attention.output.LayerNorm",
    "ffn.lin1": "intermediate.dense",
    "ffn.lin2": "output.dense",
    "output_layer_norm": "output.LayerNorm",
}


def _locate(model: str) -> Path:
    """The folder itself, else the cached copy of a hub model, else a new download."""
    if Path(model).is_dir():
        return Path(model)
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    hub = import_extra("huggingface_hub", "entities")
    cached = [hub.try_to_load_from_cache(model, name) for name in _FILES]
    paths = [
        path if isinstance(path, str) else hub.hf_hub_download(model, name)
        for name, path in zip(_FILES, cached, strict=True)
    ]
    return Path(paths[0]).parent


def _bert_name(name: str) -> str:
    for old, new in _BERT_NAMES.items():
        name = name.replace(old, new)
    return name


class Tagger:
    def __init__(self, model: str) -> None:
        safetensors = import_extra("safetensors.numpy", "entities")
        self._threads = import_extra("threadpoolctl", "entities").ThreadpoolController()
        try:
            folder = _locate(model)
            config = orjson.loads((folder / "config.json").read_bytes())
            self._lower = orjson.loads((folder / "tokenizer_config.json").read_bytes()).get("do_lower_case", True)
            words = (folder / "vocab.txt").read_text(encoding="utf-8").split("\n")
            weights = safetensors.load_file(folder / "model.safetensors")
            self._heads: int = config[{"bert": "num_attention_heads", "distilbert": "n_heads"}[config["model_type"]]]
            self._layers: int = config.get("num_hidden_layers") or config["n_layers"]
            self._labels: list[str] = [config["id2label"][str(n)] for n in range(len(weights["classifier.bias"]))]
        except InputError:
            raise
        except Exception as error:  # the hub client and the weights reader have no common base
            raise InputError(
                f"cannot load the entity model '{model}' ({type(error).__name__}: {error}): "
                f"give the hub name or the folder of a BERT token classifier with {', '.join(_FILES)}"
            ) from error
        self._weights: dict[str, _Matrix] = {
            _bert_name(name): array.astype(np.float32, copy=False) for name, array in weights.items()
        }
        self.vocabulary = {word: number for number, word in enumerate(words)}

    def __call__(self, text: str, *groups: tuple[str, ...]) -> list[_Matrix]:
        """For each group of labels, such as PER and PERSON, the probability that each character's word has one."""
        words = [(word.span(), self._pieces(word[0])) for word in _WORD.finditer(text)]
        kinds = [label.rpartition("-")[2].upper() for label in self._labels]
        chosen = np.array([[kind in group for group in groups] for kind in kinds], np.float32)
        windows = [shares @ chosen for shares in self._shares([piece for _, pieces in words for piece in pieces])]
        tokens, first_piece = np.concatenate([np.zeros((0, len(groups)), np.float32), *windows]), 0
        characters = np.zeros((len(text), len(groups)), np.float32)
        for (start, end), pieces in words:
            characters[start:end] = tokens[first_piece]
            first_piece += len(pieces)
        return list(characters.T)

    def _pieces(self, word: str) -> list[int]:
        """WordPiece: the longest known prefix, again and again. The `tokenizers` library no longer gives offsets."""
        if self._lower:
            word = "".join(part for part in normalize("NFD", word.lower()) if not combining(part))
        pieces: list[int] = []
        while word:
            mark = "##" if pieces else ""
            length = next((n for n in range(len(word), 0, -1) if mark + word[:n] in self.vocabulary), 0)
            if not length:
                return [self.vocabulary["[UNK]"]]
            pieces.append(self.vocabulary[mark + word[:length]])
            word = word[length:]
        return pieces or [self.vocabulary["[UNK]"]]

    def _shares(self, ids: list[int]) -> Iterator[_Matrix]:
        for start in range(0, len(ids), _WINDOW):
            first = max(0, start - _MARGIN)
            window = [self.vocabulary["[CLS]"], *ids[first : start + _WINDOW + _MARGIN], self.vocabulary["[SEP]"]]
            with self._threads.limit(limits=1):  # there is already a worker on each core
                scores = self._scores(window)[1:-1][start - first :][:_WINDOW]
            odds = np.exp(scores - scores.max(axis=1, keepdims=True))
            yield odds / odds.sum(axis=1, keepdims=True)

    def _scores(self, ids: list[int]) -> _Matrix:
        weights = self._weights
        state = weights["bert.embeddings.word_embeddings.weight"][ids]
        state += weights["bert.embeddings.position_embeddings.weight"][: len(ids)]
        if (types := weights.get("bert.embeddings.token_type_embeddings.weight")) is not None:
            state += types[0]
        state = self._normalise("bert.embeddings", state)
        for number in range(self._layers):
            layer = f"bert.encoder.layer.{number}"
            state = self._add(f"{layer}.attention.output", self._attend(f"{layer}.attention.self", state), state)
            wide = self._linear(f"{layer}.intermediate.dense", state)
            wide *= 0.5 + 0.5 * np.tanh(0.7978845608 * (wide + 0.044715 * wide * wide * wide))  # GELU
            state = self._add(f"{layer}.output", wide, state)
        return self._linear("classifier", state)

    def _attend(self, name: str, state: _Matrix) -> Any:
        query, key, value = (
            self._linear(f"{name}.{part}", state).reshape(len(state), self._heads, -1).transpose(1, 0, 2)
            for part in ("query", "key", "value")
        )
        scores = query @ key.transpose(0, 2, 1) / query.shape[2] ** 0.5
        shares = np.exp(scores - scores.max(axis=2, keepdims=True))
        shares /= shares.sum(axis=2, keepdims=True)
        return (shares @ value).transpose(1, 0, 2).reshape(state.shape)

    def _add(self, name: str, update: _Matrix, state: _Matrix) -> _Matrix:
        return self._normalise(name, self._linear(f"{name}.dense", update) + state)

    def _linear(self, name: str, state: _Matrix) -> _Matrix:
        return (self._weights[f"{name}.weight"] @ state.T).T + self._weights[f"{name}.bias"]

    def _normalise(self, name: str, state: _Matrix) -> _Matrix:
        scaled: _Matrix = (state - state.mean(axis=1, keepdims=True)) / np.sqrt(
            state.var(axis=1, keepdims=True) + 1e-12
        )
        return scaled * self._weights[f"{name}.LayerNorm.weight"] + self._weights[f"{name}.LayerNorm.bias"]
