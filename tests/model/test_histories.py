"""Random histories against a model in plain sets. For a long run, see `python -m model.test_histories --help`."""

import argparse
import os
import tempfile
import warnings
from collections import Counter
from pprint import pformat

import pytest
from model.machine import WEIGHTS, Machine

OPERATIONS = 40


def play(folder, seed, operations=OPERATIONS):
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        machine = Machine(folder, seed)
        try:
            for _ in range(operations):
                machine.step()
        except Exception as error:
            error.add_note(f"seed {seed}:\n{pformat(machine.history, width=150)}")
            raise
    return machine.done


@pytest.mark.parametrize("seed", [0, 69, 186, 1200, 249, 2230, 2438, 2739, 3013, 3536])  # most found a fault
def test_random_histories(tmp_path, seed):
    assert play(tmp_path, seed)["remove"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=f"Play {OPERATIONS} operations for each seed. Run it in tests/.")
    parser.add_argument("first", type=int)
    parser.add_argument("last", type=int)
    arguments, done, failed = parser.parse_args(), Counter(), []
    for seed in range(arguments.first, arguments.last + 1):
        with tempfile.TemporaryDirectory() as folder:
            os.environ["PROV_HOME"] = os.path.join(folder, "home")
            try:
                done += play(folder, seed)
            except Exception as error:
                failed.append(seed)
                print(f"seed {seed}: {error!r:.300}", flush=True)
        if seed % 25 == 0 or seed == arguments.last:
            passed = sum(done[operation] for operation in WEIGHTS)
            print(f"to seed {seed}, {passed:,} operations passed: {dict(done)}; failed: {failed}", flush=True)
    raise SystemExit(bool(failed))
