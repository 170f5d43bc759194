"""Finds duplicates among signatures that come from no store."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from pyroaring import BitMap

from cas.core.sets import POSITION_BITS, POSITION_MASK, Members, address
from cas.steps.dedup.candidates import Sizes
from cas.steps.dedup.clusters import Earlier, find_duplicates
from cas.steps.dedup.files import Signed, pack
from cas.steps.dedup.minhash import SIZE


def duplicates_among(signatures, scratch, per_file=1 << 16, *, settled=0, earlier=None, mapper=map, sizes=None):
    """(duplicate, survivor, similarity) by number. `earlier` gives the survivor, or None, of each settled duplicate."""

    def at(number):
        return address(*divmod(number, per_file))

    rows = np.frombuffer(signatures, np.uint8).reshape(-1, SIZE)
    files = [rows[start : start + per_file] for start in range(0, len(rows), per_file)]
    survivors = {at(copy): at(of) for copy, of in (earlier or {}).items() if of is not None}
    decided = Earlier(settled, Members(map(at, earlier or ())), lambda _: survivors)
    with TemporaryDirectory(dir=scratch) as folder:
        signed = Signed(Path(folder))
        for number, some in enumerate(files):
            Path(folder, str(number)).write_bytes(pack(b"", BitMap(range(len(some))), some))
        signed.set_order(np.arange(len(some), dtype=np.uint64) + address(n) for n, some in enumerate(files))
        found = []
        for block in find_duplicates(signed, len(rows), decided, mapper, sizes or Sizes()):
            for side in (block["duplicate"], block["survivor"]):
                side[:] = (side >> POSITION_BITS) * per_file + (side & POSITION_MASK)
            found += block.tolist()
        return found
