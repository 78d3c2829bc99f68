"""Users' SQL, run in a process of its own that can only read the store, and that is stopped at its limits."""

import subprocess
import sys
from pathlib import Path

import pandas as pd
import pyarrow as pa

from cellbasis.core.errors import InputError
from cellbasis.core.messages import Option
from cellbasis.registry.store.database import Database

WORKER = Path(__file__).with_name("user_sql_worker.py")


def query(database: Database, sql: str, seconds: float) -> pd.DataFrame:
    if seconds <= 0:
        raise InputError("The time limit must be above zero.")
    with database.read():
        pass
    command = [sys.executable, "-P", "-X", "utf8", str(WORKER), str(database.path), str(seconds)]
    try:
        with database.locked(shared=True):
            done = subprocess.run(
                command, input=sql.encode(errors="replace"), capture_output=True, timeout=seconds, check=False
            )
    except subprocess.TimeoutExpired:
        raise InputError(
            f"The query was stopped after {seconds:g} s. Narrow it, or raise ", Option("timeout"), "."
        ) from None
    if done.returncode:
        raise InputError(done.stderr.decode(errors="replace").strip() or "The query was stopped. Narrow it.")
    return pa.ipc.open_stream(done.stdout).read_all().to_pandas(integer_object_nulls=True)
