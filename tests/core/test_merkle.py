import pytest

from cas.core import merkle
from cas.core.encoding import blob_id, node_id, record_id

LEAVES = [record_id(bytes([number])) for number in range(100)]


def split_of(leaves):
    return max(1 << power for power in range(8) if 1 << power < len(leaves))


def rfc_root(leaves):
    """RFC 9162 §2.1.1."""
    if len(leaves) == 1:
        return leaves[0]
    split = split_of(leaves)
    return node_id(rfc_root(leaves[:split]) + rfc_root(leaves[split:]))


def rfc_path(leaves, position):
    """RFC 9162 §2.1.3.1."""
    if len(leaves) == 1:
        return []
    split = split_of(leaves)
    if position < split:
        return [*rfc_path(leaves[:split], position), rfc_root(leaves[split:])]
    return [*rfc_path(leaves[split:], position - split), rfc_root(leaves[:split])]


def test_every_proof_up_to_100_leaves_has_the_rfc_shape_and_fails_when_corrupted():
    for count in range(1, 101):
        leaves = LEAVES[:count]
        root = merkle.root(leaves)
        assert root == rfc_root(leaves)
        for position, leaf in enumerate(leaves):
            path = merkle.prove_inclusion(leaves, position)
            assert path == rfc_path(leaves, position)
            assert merkle.check_inclusion(leaf, position, count, path, root)
            forged = [[*path[:at], bytes([each[0] ^ 1]) + each[1:], *path[at + 1 :]] for at, each in enumerate(path)]
            for wrong in (*forged, [*path, root], *([path[:-1], path[1:]] if path else [])):
                assert not merkle.check_inclusion(leaf, position, count, wrong, root)
            assert not merkle.check_inclusion(record_id(b"another"), position, count, path, root)
            for elsewhere in (position - 1, position + 1, position + count):
                assert not merkle.check_inclusion(leaf, elsewhere, count, path, root)


def test_bytes_cannot_be_moved_between_a_leaf_and_its_sibling():
    left, right = LEAVES[:2]
    assert not merkle.check_inclusion(left[:31], 0, 2, [left[31:] + right], merkle.root([left, right]))


def test_no_record_or_blob_passes_for_a_node():
    joined = LEAVES[0] + LEAVES[1]
    assert len({merkle.root(LEAVES[:2]), record_id(joined), blob_id(joined)}) == 3


# From test_vectors.json of the BLAKE3 team's reference implementation.
@pytest.mark.parametrize(
    ("length", "digest"),
    [
        (0, "af1349b9f5f9a1a6a0404dea36dcc9499bcb25c9adc112b7cc9a93cae41f3262"),
        (1, "2d3adedff11b61f14c886e35afa036736dcd87a74d27b5c1510225d0f592e213"),
        (8193, "bab6c09cb8ce8cf459261398d2e7aef35700bf488116ceb94a36d0f5f1b7bc3b"),
        (102400, "bc3e3d41a1146b069abffad3c0d44860cf664390afce4d9661f7902e7943e085"),
    ],
)
def test_blob_ids_are_the_published_blake3_digests(length, digest):
    assert blob_id(bytes(at % 251 for at in range(length))).hex() == digest
