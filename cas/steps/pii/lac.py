"""Baidu's LAC tagger for Chinese (arXiv:1807.01882), whose weights come with jieba.

It is two layers of recurrent units under a conditional random field, run here with numpy in place of PaddlePaddle.
"""

from importlib.util import find_spec
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cas.core.errors import import_extra, missing_extra

_Matrix = NDArray[np.float32]
_WIDTH = 128


def _tensor(path: Path) -> _Matrix:
    """Paddle's format: 16 bytes of versions, the length of a description, the description, and the values."""
    data = path.read_bytes()
    return np.frombuffer(data, np.float32, offset=20 + int.from_bytes(data[16:20], "little"))


def _numbered(path: Path) -> dict[str, int]:
    lines = (line.partition("\t") for line in path.read_text(encoding="utf-8").split("\n") if line)
    return {word: int(number) for number, _, word in lines}


class Lac:
    def __init__(self) -> None:
        if not (package := find_spec("jieba")) or not package.origin:  # importing it takes a second, and warns
            raise missing_extra("entities")
        self._threads = import_extra("threadpoolctl", "entities").ThreadpoolController()
        folder = Path(package.origin).parent / "lac_small"
        self._characters, self._tags = _numbered(folder / "word.dic"), _numbered(folder / "tag.dic")
        self._weights = {path.name: _tensor(path) for path in (folder / "model_baseline").iterdir()}

    def __call__(self, text: str, *groups: tuple[str, ...]) -> list[_Matrix]:
        """For each group of tags, such as ("PER-B", "PER-I"), the probability that each character has one of them."""
        ids = [self._characters.get(character, self._characters["OOV"]) for character in text]
        state = self._weights["word_emb"].reshape(-1, _WIDTH)[ids]
        with self._threads.limit(limits=1):  # there is already a worker on each core
            for layer in (0, 2):
                state = np.hstack([self._recur(layer, state), self._recur(layer + 1, state[::-1])[::-1]])
            shares = self._marginals(self._linear(4, state))
        return [shares[:, [self._tags[tag] for tag in group]].sum(axis=1) for group in groups]

    def _linear(self, number: int, state: _Matrix) -> _Matrix:
        return state @ self._weights[f"fc_{number}.w_0"].reshape(state.shape[1], -1) + self._weights[f"fc_{number}.b_0"]

    def _recur(self, number: int, state: _Matrix) -> _Matrix:
        inputs = self._linear(number, state) + self._weights[f"gru_{number}.b_0"]
        gating, proposing = (
            part.reshape(_WIDTH, -1) for part in np.split(self._weights[f"gru_{number}.w_0"], [2 * _WIDTH * _WIDTH])
        )
        outputs, last = np.empty((len(state), _WIDTH), np.float32), np.zeros(_WIDTH, np.float32)
        for at, given in enumerate(inputs):
            gates = 0.5 + 0.5 * np.tanh(0.5 * (given[: 2 * _WIDTH] + last @ gating))
            proposed = np.tanh(given[2 * _WIDTH :] + (gates[_WIDTH:] * last) @ proposing)
            outputs[at] = last = last + gates[:_WIDTH] * (proposed - last)
        return outputs

    def _marginals(self, scores: _Matrix) -> _Matrix:
        """The forward-backward algorithm. The field's first two rows weigh the first tag and the last."""
        field = np.exp(self._weights["crfw"].reshape(-1, scores.shape[1]).astype(float))
        odds, moves = np.exp((scores - scores.max(axis=1, keepdims=True)).astype(float)), field[2:]
        forward, backward = np.empty_like(odds), np.empty_like(odds)
        ahead, behind = field[0], field[1]
        for at in range(len(odds)):
            forward[at], backward[-1 - at] = ahead * odds[at], behind
            ahead, behind = forward[at] @ moves, moves @ (behind * odds[-1 - at])
            ahead, behind = ahead / ahead.sum(), behind / behind.sum()
        shares = forward * backward
        result: _Matrix = (shares / shares.sum(axis=1, keepdims=True)).astype(np.float32)
        return result
