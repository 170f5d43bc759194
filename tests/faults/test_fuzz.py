"""The fuzz targets on seeded mutations, with no fuzzer installed."""

import random

import cbor2
import pytest
from faults.forging import mutated
from faults.fuzz_targets import NAMES, Targets
from faults.rig import SEED, count

from cas.core.encoding import decode
from cas.core.errors import DamagedError


def test_mutations_give_only_clear_errors(scene):
    targets, chooser = Targets(scene), random.Random(SEED)
    for name in NAMES:
        for _ in range(count(400, 3000)):
            targets.run(name, mutated(chooser.choice(targets.seeds[name]), chooser))


@pytest.mark.parametrize("tag", [cbor2.CBORTag(35, "(a*)*b"), cbor2.CBORTag(36, "a: b"), cbor2.CBORTag(4, [2**62, 1])])
def test_tags_start_no_other_parser(tag):
    assert decode(cbor2.dumps(tag), "a value").tag == tag.tag


def test_keys_that_share_a_hash_are_refused():
    with pytest.raises(DamagedError):
        decode(cbor2.dumps({number * (2**61 - 1): 0 for number in range(9)}), "a value")
