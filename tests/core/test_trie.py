from array import array

import pytest

from cas.core import trie
from cas.core.encoding import encode, object_id
from cas.core.errors import DamagedError
from cas.store import layers, tries
from cas.store.folder import Folder

KEYS = [trie.name_key("url", f"example.org/{number}/") for number in range(600)]
EDGES = [bytes(16), b"\xff" * 16]


def built(folder, depth, *batches, on=tries.EMPTY, sign=1):
    change = [layers.spool(folder, b"".join(batch)).times(sign) for batch in batches]
    return tries.extended(on, change, depth, folder, folder, 1)


def stored(folder, made):
    for name in ("tries", "objects"):
        (folder / name).mkdir(exist_ok=True)
    for layer in made.layers:
        (folder / "tries" / layer.id.hex()).write_bytes(layer.path.read_bytes())
    data = encode({"layers": [layer.id for layer in made.layers], "groups": b"".join(made.groups)})
    (folder / "objects" / object_id(data).hex()).write_bytes(data)
    return {"root": made.root, "depth": made.depth, "layers": object_id(data)}


def trie_path(folder, made, key):
    return tries.trie_path(Folder(folder), stored(folder, made), key)


@pytest.mark.parametrize("depth", [0, 1, 8, 9, 13])
def test_one_path_settles_presence_or_absence(tmp_path, depth):
    held = [*KEYS[:500], *EDGES]
    made = built(tmp_path, depth, KEYS[500:], on=built(tmp_path, depth, held, KEYS[500:]), sign=-1)
    for key in (*KEYS[::15], *EDGES):
        bucket, path = trie_path(tmp_path, made, key)
        assert len(path) == depth
        assert trie.check_path(key, bucket, path, depth, made.root) is (key in held)


def test_the_root_does_not_depend_on_how_the_work_was_shared(tmp_path, monkeypatch):
    whole = built(tmp_path, 11, KEYS).root
    assert whole == built(tmp_path, 11, KEYS[300:], [], KEYS[:400]).root
    monkeypatch.setattr(layers, "KEYS_PER_TASK", 64)
    monkeypatch.setattr(layers, "_KEYS_PER_BLOCK", 16)
    assert whole == built(tmp_path, 11, *([key] for key in KEYS)).root
    assert whole == built(tmp_path, 11, KEYS[:2], on=built(tmp_path, 11, KEYS[2:])).root  # which spares most groups
    assert whole == built(tmp_path, 11, KEYS[:2], on=built(tmp_path, 10, KEYS[2:])).root


@pytest.mark.parametrize("spools", [5, 17, 70])
def test_no_task_opens_more_than_a_few_spools(tmp_path, spools):
    def mapper(function, batches):
        assert max(map(len, batches)) <= 4
        return map(function, batches)

    left = layers.fewer([layers.spool(tmp_path, key) for key in KEYS[:spools]], tmp_path, mapper, most=4)
    assert len(left) <= 4 and trie.split(layers.sum_of(left, range(2**32)).keys) == sorted(KEYS[:spools])


def test_a_long_chain_keeps_few_layers_and_rewrites_little(tmp_path):
    made, written = built(tmp_path, 0, KEYS[:300]), {}
    for key in KEYS[300:]:
        made = built(tmp_path, 0, [key], on=made)
        written |= {layer.id: layer.size for layer in made.layers}
        assert len(made.layers) <= 20
    assert made.root == built(tmp_path, 0, KEYS).root and sum(written.values()) < 3 * len(KEYS)


@pytest.mark.parametrize("alike", [[], [KEYS[0][:8] + bytes([byte] * 8) for byte in (9, 0, 255)]])
def test_many_keys_add_up_as_few_do(alike):
    keys = [*KEYS, *EDGES, *alike, *KEYS[:50]]
    runs = [(layers.Run(b"".join(some), array("q", [1] * len(some))), n) for some, n in ((keys, 1), (KEYS[40:60], -1))]
    assert layers.summed(runs, bulk=1) == layers.summed(runs)
    assert trie.split(layers.summed(runs).keys) == sorted(set(keys) - set(KEYS[50:60]))


def test_a_present_key_cannot_be_shown_absent(tmp_path):
    made, key = built(tmp_path, 4, KEYS), KEYS[0]
    bucket, path = trie_path(tmp_path, made, key)
    assert trie.check_path(key, bucket.replace(key, b""), path, 4, made.root) is None
    assert trie.check_path(key, bucket, path[1:], 3, made.root) is None
    other = next(each for each in KEYS if trie.bucket_of(each, 4) != trie.bucket_of(key, 4))
    assert trie.check_path(key, *trie_path(tmp_path, made, other), 4, made.root) is None


def test_bytes_that_straddle_two_keys_are_not_a_key(tmp_path):
    made = built(tmp_path, 0, KEYS[:2])
    bucket, path = trie_path(tmp_path, made, KEYS[0])
    assert trie.check_path(bucket[8:24], bucket, path, 0, made.root) is False


def test_every_changed_byte_of_a_layer_is_noticed(tmp_path):
    layer = layers.spool(tmp_path, b"".join(KEYS[:3]))
    data = layer.path.read_bytes()
    changed = (data[:at] + bytes([byte ^ 1]) + data[at + 1 :] for at, byte in enumerate(data))
    for wrong in (*changed, data[1:], b"\0" + data, data[:-45] + b"\0" + data[-45:], b""):
        layer.path.write_bytes(wrong)
        with pytest.raises(DamagedError, match="does not match"):
            layers.check_layer(layers.open_layer(layer.path, layer.id), map)


@pytest.mark.parametrize(("keys", "counts"), [(EDGES[::-1], [1, 1]), (EDGES[:1] * 2, [1, 1]), (EDGES, [1, 2**62])])
def test_a_strangers_layer_must_be_in_order(tmp_path, keys, counts):
    with pytest.raises(DamagedError, match="malformed"):
        layers.check_layer(layers.write_run(tmp_path, layers.Run(b"".join(keys), array("q", counts))), map)
