"""Deterministic CBOR (RFC 8949 §4.2) and the ids computed over it."""

from collections.abc import Callable, Iterable
from functools import lru_cache, partial
from typing import Any, Generic, TypeVar, cast

import cbor2
from blake3 import blake3

from cas.core.errors import DamagedError
from cas.core.ids import BlobId, CommitId, ObjectId, RecordId

FORMAT_VERSION = 2
MAX_DEPTH = 64

Id = TypeVar("Id", bound=bytes)
Object = dict[str, Any]  # free-form JSON or CBOR; what has fixed fields is declared in records.py and refs.py
# What using a decoded value raises, if it has another shape than its signer should have given it.
MALFORMED = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RuntimeError)


def _as_it_is(tag: int, value: object, _immutable: bool) -> cbor2.CBORTag:
    return cbor2.CBORTag(tag, value)


# cbor2 would otherwise expand string references, compute huge numbers, compile patterns and parse mail.
_INERT = {tag: partial(_as_it_is, tag) for tag in (4, 5, 25, 30, 35, 36, 256)}


def encode(value: object) -> bytes:
    return cbor2.dumps(value, canonical=True)


def in_key_order(value: Object) -> Object:
    """With ASCII keys in this order, and no float or other map inside, the plain encoder gives what `encode` does."""
    return {key: value[key] for key in _key_order(*value)}


@lru_cache(maxsize=256)
def _key_order(*keys: str) -> list[str]:
    return sorted(sorted(keys), key=len)


def decode(data: bytes, what: str, max_depth: int = MAX_DEPTH) -> Any:
    """Decode bytes that may come from a stranger; `what` names them in the error."""
    try:
        return cbor2.loads(
            data,
            max_depth=max_depth,
            allow_indefinite=False,
            allow_duplicate_keys=False,
            value_sharing=False,
            strict_hashable_types=True,  # numbers as keys can be chosen to share one hash
            semantic_decoders=_INERT,
        )
    except (cbor2.CBORError, *MALFORMED) as error:
        raise DamagedError(f"{what} is not valid CBOR ({error})") from error


def blob_id(data: bytes | memoryview) -> BlobId:
    return cast(BlobId, blake3(data).digest())


def _digests(hasher: Any, pieces: Iterable[bytes | memoryview]) -> list[Any]:
    """Resetting one hasher costs a tenth of making another, which takes as long as hashing a short piece."""
    reset, update, digests = hasher.reset, hasher.update, []
    for data in pieces:
        digests.append(update(data).digest())
        reset()
    return digests


def blob_ids(pieces: Iterable[bytes | memoryview]) -> list[BlobId]:
    return _digests(blake3(), pieces)


class Hasher(Generic[Id]):
    """BLAKE3 in `derive_key` mode: one context per type, so that no bytes can pass for another type."""

    def __init__(self, kind: str) -> None:
        self._fresh: Callable[[], Any] = blake3(derive_key_context=f"prov 2027-01-01 {kind}").copy

    def __call__(self, data: bytes) -> Id:
        identity: Id = self._fresh().update(data).digest()
        return identity

    def each(self, pieces: Iterable[bytes]) -> list[Id]:
        return _digests(self._fresh(), pieces)


record_id = Hasher[RecordId]("record")
node_id = Hasher[bytes]("tree node")
object_id = Hasher[ObjectId[Any]]("object")
commit_id = Hasher[CommitId]("commit")
bucket_id = Hasher[bytes]("trie bucket")
name_id = Hasher[bytes]("trie key")
key_id = Hasher[bytes]("key")
secret_id = Hasher[bytes]("secret")
