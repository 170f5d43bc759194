"""A Hugging Face tokenizer.json, loaded so that it gives all of a text's tokens, always the same, and no others."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple

import orjson

from cas.core.encoding import Object, blob_id
from cas.core.errors import InputError, import_extra
from cas.rights import forms
from cas.store.storage import Location
from cas.store.store import PathLike

_LARGEST = 256 << 20
UNKNOWN = "\U00010300\u07d2\u1681\ua66e"  # letters that few vocabularies have


class TokenizerFile(NamedTuple):
    """It pickles, and each process compiles it once."""

    definition: bytes  # the file's bytes
    name: str  # blake3:HEX, of those
    reserved: str | None  # a token that no text may yield, besides the special ones

    @classmethod
    def read(cls, path: PathLike | Location, reserved: str | None = None) -> "TokenizerFile":
        import_extra("tokenizers", "tokens")
        definition = forms.read_limited(path, _LARGEST, "the tokenizer")
        loaded = cls(definition, f"blake3:{blob_id(definition).hex()}", reserved)
        try:
            loaded.count(UNKNOWN)  # a missing unknown token shows only when it is needed
        except Exception as error:  # the library raises plain exceptions
            raise InputError(f"{path} is not a tokenizer ({str(error)[:200]}): give a tokenizer.json") from error
        return loaded

    def __hash__(self) -> int:
        return hash(self.name)

    def __eq__(self, other: object) -> bool:
        """By digest, since every look-up of the compiled tokenizer would otherwise compare megabytes."""
        return isinstance(other, TokenizerFile) and self[1:] == other[1:]

    @property
    def special(self) -> dict[str, int]:
        """The ids of the special tokens, and of the reserved one if the vocabulary has it."""
        return _compiled(self)[1]

    @property
    def vocabulary(self) -> int:
        """One more than the highest id."""
        return _compiled(self)[2]

    def encoding(self) -> Callable[[str], Any]:
        """The function from a text to its `tokenizers.Encoding`."""
        return partial(_compiled(self)[0].encode, add_special_tokens=False, encode_special_tokens=True)

    def count(self, text: str) -> int:
        return len(self.encoding()(text))


def _rename(parsed: Object, names: dict[str, str]) -> None:
    """Give tokens names that no text holds. T5's model, for one, would itself read "</s>" as its end token."""
    model = parsed["model"]
    for added in parsed.get("added_tokens") or ():
        added["content"] = names.get(added["content"], added["content"])
    if isinstance(vocab := model["vocab"], dict):
        vocab.update({names[token]: vocab.pop(token) for token in names if token in vocab})
    else:
        model["vocab"] = [[names.get(token, token), score] for token, score in vocab]
    if model.get("merges"):
        pairs = (each.split(" ") if isinstance(each, str) else each for each in model["merges"])
        model["merges"] = [[a, b] for a, b in pairs if not (a in names or b in names or a + b in names)]


@lru_cache(maxsize=2)
def _compiled(file: TokenizerFile) -> tuple[Any, dict[str, int], int]:
    parsed = orjson.loads(file.definition.removeprefix(b"\xef\xbb\xbf"))
    parsed |= dict.fromkeys(("padding", "truncation", "post_processor"))
    if "dropout" in (model := parsed["model"]):
        model["dropout"] = None
    added = parsed.get("added_tokens") or ()
    special = [*(each["content"] for each in added if each.get("special")), *filter(None, [file.reserved])]
    # One letter cannot be spelt in another way, and the model looks its unknown token up by name.
    hidden = {token for token in special if len(token) > 1 and token != model.get("unk_token")}
    names = {token: f"{file.name[-32:]}{number}" for number, token in enumerate(sorted(hidden))}
    _rename(parsed, names)
    compiled = import_extra("tokenizers", "tokens").Tokenizer.from_str(orjson.dumps(parsed).decode()).compile()
    vocab = compiled.get_vocab()
    ids = {token: vocab[name] for token in special if (name := names.get(token, token)) in vocab}
    return compiled, ids, max(vocab.values()) + 1
