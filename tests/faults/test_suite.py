"""A short seeded run of every fault, and the mutants that must turn the suite red."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.faults.faults import FAULTS

pytestmark = pytest.mark.timeout(400)

RUNS = {
    "whole": f"--faults {len(FAULTS)}",
    "early-ack": "--faults 1 --only postgres-crashed --mutant early-ack",
    "no-fence": "--faults 1 --only worker-frozen --mutant no-fence",
    "async-standby": "--faults 1 --only postgres-failed-over --mutant async-standby",
}


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    """The runs mostly wait for leases to lapse, so they go side by side."""
    command = [sys.executable, "-m", "tests.faults", "--brief", "--events=1", "--rate=100"]
    runs = {
        name: subprocess.Popen(
            [*command, *options.split()],
            cwd=Path(__file__).parents[2],
            env=os.environ | {"TMPDIR": str(tmp_path_factory.mktemp("faults"))},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        for name, options in RUNS.items()
    }
    yield lambda name: (runs[name].communicate()[0], runs[name].returncode)
    for run in runs.values():
        run.terminate()
        run.wait()


def test_no_fault_breaks_a_promise(outcome):
    output, status = outcome("whole")

    assert status == 0, output
    assert [name for name in FAULTS if name not in output] == []


@pytest.mark.parametrize(
    ("mutant", "finding"),
    [
        ("early-ack", "acknowledged but missing"),
        ("no-fence", "delivery did not"),
        ("async-standby", "acknowledged but missing"),
    ],
)
def test_a_mutant_is_caught(outcome, mutant, finding):
    output, status = outcome(mutant)

    assert status == 1, output
    assert f"FAILED: {finding}" in output
