"""A short run of `benchmarks/kills.py`, whose processes are really killed, run out of disk, and write all at once."""

import json
import subprocess
import sys

from support import ROOT


def test_an_interrupted_write_leaves_the_store_before_or_after():
    verbs = ["dataset append", "erase", "upgrade"]
    command = [sys.executable, ROOT / "benchmarks/kills.py", "--kills=9", "--full-disks=3", "--writers=3", *verbs]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    outcomes = json.loads(done.stdout)
    assert [sum(outcomes[trial].values()) for trial in ("kills", "full disks")] == [9, 3]
    assert outcomes["simultaneous writes"] == {"landed": 6}
